"""What the analysis of a session hands back."""

from dataclasses import dataclass

from xbaton._model.manifest import Summary


@dataclass(frozen=True, slots=True)
class Analysis:
    summary: Summary | None = None
    report: bytes | None = None
    """Gzipped JSON."""
    absence: str | None = None
    """Why there is no report."""
    suspects: tuple[str, ...] = ()
    """The sources whose traces are worth a look: those that are named, and a few of their peers."""
