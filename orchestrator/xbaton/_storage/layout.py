"""The layout of XProf's log folder, in which each capture is a folder called a run."""

from pathlib import Path

DEFAULT_OUT = "xbaton-traces"
DATABASE = "xbaton.sqlite"
# This file marks a daemon's data folder when the database is PostgreSQL.
DAEMON_MARKER = ".xbaton-daemon"
RUNS = Path("plugins/profile")
MANIFEST = "session.json"
REPORT = "report.json"
MERGED_RUN_SUFFIX = "-merged"


def is_daemon_folder(root: Path) -> bool:
    return (root / DATABASE).exists() or (root / DAEMON_MARKER).exists()


def runs_under(folder: Path) -> list[Path]:
    """List the runs in a log folder, or in its plugins/profile, sorted by name."""
    parent = folder if Path(*folder.resolve().parts[-2:]) == RUNS else folder / RUNS
    return sorted(run for run in parent.glob("*") if run.is_dir())


def log_folder_of(run: Path) -> Path | None:
    """Return the log folder that holds a run, if any. `run` must be absolute."""
    return run.parents[2] if Path(*run.parts[-3:-1]) == RUNS else None


def manifests_at(path: Path) -> list[Path]:
    """List the manifests in a run or a log folder, oldest first. A JSON file is taken as one."""
    if not path.is_dir():
        return [path] if path.suffix == ".json" else []
    run = path.resolve()
    unmerged = run.with_name(run.name.removesuffix(MERGED_RUN_SUFFIX)) if run.name else run
    runs = runs_under(path) or [path if unmerged == run else unmerged]
    return [each / MANIFEST for each in runs if (each / MANIFEST).is_file()]
