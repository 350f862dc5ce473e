"""`xbaton analyze` and `xbaton diff`."""

import json
import re
from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, print_result, refusing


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


@click.command(short_help="Say what became slower between two captures.")
@click.argument("before", type=flags.PATH)
@click.argument("after", type=flags.PATH)
@click.option(
    "--threshold",
    default="5%",
    metavar="PERCENT",
    help="Exit with 1 if a step, or a server's span, grew by more than this, beyond the noise.",
)
@flags.as_json
def diff(*, before: Path, after: Path, threshold: str, as_json: bool) -> None:
    """Say what became slower: steps, spans, ops, kernels, your own code and the device's time.

    BEFORE and AFTER are each anything that analyze reads, or a report that it printed with --json.
    """
    from dataclasses import asdict

    from xbaton._cli.render.diff import print_diff
    from xbaton._traces.analysing import analyse_paths
    from xbaton_xspace._analysis.diff.comparing import compare
    from xbaton_xspace._analysis.diff.pairs import IncomparableError

    if not (percent := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?%", threshold.strip())):
        fail(f"--threshold: write {threshold!r} as a percentage, like 5%")
    with refusing(IncomparableError):
        old, new = (analyse_paths([path])[0] for path in (before, after))
        changes = compare(old, new, float(percent[1]) / 100)
    if as_json:
        print_result(json.dumps(asdict(changes), indent=2))
    else:
        print_diff(changes)
    raise SystemExit(Exit.FAILED if changes.regressed else Exit.COMPLETE)
