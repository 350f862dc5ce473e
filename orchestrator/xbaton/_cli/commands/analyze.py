"""`xbaton analyze`."""

from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, print_result


@click.command(short_help="Say what slows a job down, and where its time goes.")
@click.argument("paths", nargs=-1, required=True, type=flags.PATH, metavar="PATH...")
@flags.as_json
@flags.file(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the session's web page, as one file that needs no network.",
)
def analyze(*, paths: tuple[Path, ...], as_json: bool, html: Path | None) -> None:
    """Say what slows a job down, worst first, and where its time goes.

    PATH is a session, a run, a log folder for its newest session, any traces that merge reads, or a
    folder of dumps from PyTorch's flight recorder.
    """
    from xbaton._cli.render.analysis import print_report
    from xbaton._traces.analysing import analyse_paths
    from xbaton._traces.report_json import report_to_json
    from xbaton._web.report_file import report_html
    from xbaton_core.files import write_whole

    if html and html.suffix.lower() not in (".html", ".htm"):
        fail(f"--html: {html} must end in .html, for a browser to open it")
    if html and not html.parent.is_dir():
        fail(f"--html: there is no folder {html.parent}")
    report, manifest = analyse_paths(paths)
    if html:
        page = report_html(report, manifest, paths)
        try:
            write_whole(html, page.encode(), durable=False)
        except OSError as error:
            fail(f"--html: {html} cannot be written ({error.strerror})", Exit.FAILED)
    if as_json:
        print_result(report_to_json(report, indent=2))
    else:
        print_report(report)
        if html:
            print_result(f"Page: {html}")
