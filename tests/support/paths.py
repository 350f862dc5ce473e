"""Where tests find the repository's files, and system programs."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"
"""Files that released versions stored. They are never regenerated."""
_POSTGRES = Path("/usr/lib/postgresql")


def find_program(name):
    """Return a program's path, or None. `make test-all` installs some in .tools."""
    elsewhere = [*ROOT.glob(".tools/*/bin"), *sorted(_POSTGRES.glob("*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, elsewhere)]))
