"""The names in a log folder, and finding a session among them."""

from pathlib import Path

DEFAULT_OUT = "xbaton-traces"
DATABASE = "xbaton.sqlite"
# Marks a data folder whose database is elsewhere.
DAEMONS_MARK = ".xbaton-daemon"
RUNS = Path("plugins/profile")
MANIFEST = "session.json"
MERGED_RUN_SUFFIX = "-merged"


def is_daemons(root: Path) -> bool:
    return (root / DATABASE).exists() or (root / DAEMONS_MARK).exists()


def runs_under(folder: Path) -> list[Path]:
    """The runs of a log folder or of its plugins/profile, oldest name first; none for a run."""
    parent = folder if Path(*folder.resolve().parts[-2:]) == RUNS else folder / RUNS
    return sorted(run for run in parent.glob("*") if run.is_dir())


def log_folder_of(run: Path) -> Path | None:
    """The log folder that holds a run, given as an absolute path, if it lies in one."""
    return run.parents[2] if Path(*run.parts[-3:-1]) == RUNS else None


def manifests_at(path: Path) -> list[Path]:
    """The manifests that a file, a run or a log folder stands for, oldest first."""
    if not path.is_dir():
        return [path] if path.suffix == ".json" else []
    run = path.resolve()
    unmerged = run.with_name(run.name.removesuffix(MERGED_RUN_SUFFIX)) if run.name else run
    runs = runs_under(path) or [path if unmerged == run else unmerged]
    return [each / MANIFEST for each in runs if (each / MANIFEST).is_file()]
