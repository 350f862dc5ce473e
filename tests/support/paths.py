"""Places in the repository that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"
"""Files that released versions stored. They are never regenerated."""
