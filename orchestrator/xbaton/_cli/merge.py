"""`xbaton merge`."""

from pathlib import Path
from urllib.parse import quote

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, refusing, say


@click.command()
@click.argument("paths", nargs=-1, required=True, type=flags.PATH, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="FILE", help="The merged file, *.xplane.pb.")
@flags.repeatable("--only", "only", "PATTERN", "Merge only such hosts or sources, as in 'w[0-3]'.")
@flags.verify
@click.option("--skip-bad", is_flag=True, help="Leave out unreadable files instead of refusing.")
def merge(
    *, paths: tuple[Path, ...], output: str, only: tuple[str, ...], verify: bool, skip_bad: bool
) -> None:
    """Merge traces into one timeline.

    Each PATH is an XSpace file, gzipped or not, a run, or a log folder for its newest capture.

    Files that xbaton did not capture are aligned by their recorded start times, which are only as
    good as their hosts' clocks. Past a limit of the format or of XProf, further parts are numbered.
    """
    from xbaton._cli.messages import grouped, view_command
    from xbaton._destinations import local_path_fault
    from xbaton._inputs import find_inputs
    from xbaton._layout import log_folder_of
    from xbaton_agent._status import SetupError
    from xbaton_xspace import _merge
    from xbaton_xspace._errors import MergeError
    from xbaton_xspace._formats import SUFFIX
    from xbaton_xspace._text import format_bytes, plural

    path = Path(output)
    if cause := local_path_fault(output):
        fail(f"-o: {cause}")
    if output.endswith("/") or path.is_dir():
        fail(f"-o: {output} is a folder; name a file, such as {path / f'merged{SUFFIX}'}")
    if path.suffix == ".gz":
        fail(f"-o: the merged file is not compressed; end its name in {SUFFIX}")
    try:
        with refusing(MergeError, SetupError):
            inputs = find_inputs(paths, path, only)
            for note in inputs.notes:
                say("note", note)
            path.parent.mkdir(parents=True, exist_ok=True)
            settings = _merge.Settings(verify=verify, skip_bad=skip_bad)
            merged = _merge.merge(inputs.sources, path, inputs.messages, settings)
    except OSError as error:
        fail(f"{path} was not written ({error.strerror}: {error.filename or path})", Exit.FAILED)
    say("error", "\n".join(grouped(merged.messages.errors)))
    say("warning", "\n".join(grouped(merged.messages.warnings) + merged.split_notes))
    for part, names in merged.parts.items():
        click.echo(f"{part}: {plural(len(names), 'source')}, {format_bytes(part.stat().st_size)}")
    run = path.resolve().parent
    if not path.name.endswith(SUFFIX):
        say("note", f"XProf opens only files whose names end in {SUFFIX}")
    elif root := log_folder_of(run):
        click.echo(f"View it: {view_command(root)}")
    else:
        # XProf lists only what lies under plugins/profile, but opens any folder that a URL names.
        click.echo(f"View it: {view_command(path.parent)}")
        click.echo(f"    and open http://localhost:8791/?session_path={quote(str(run))}")
    raise SystemExit(Exit.PARTIAL if merged.skipped or inputs.is_partial else Exit.COMPLETE)
