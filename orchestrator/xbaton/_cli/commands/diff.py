"""`xbaton diff`."""

import json
import re
from pathlib import Path

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, print_result, refusing


def _as_typed(context: click.Context, parameter: click.Parameter, value: str) -> str:
    """Check a path but keep its text, in which `./latest` differs from `latest`."""
    flags.PATH.convert(value, parameter, context)
    return value


@click.command(short_help="Say what became slower between two captures.")
@click.argument("before", callback=_as_typed)
@click.argument("after", callback=_as_typed)
@click.option(
    "--threshold",
    default="5%",
    metavar="PERCENT",
    help="Exit with 1 if a step, or a server's span, grew by more than this, beyond the noise.",
)
@flags.as_json
@flags.file(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the comparison's web page, as one file that needs no network.",
)
# Not `flags.remote`: two paths need no daemon, and a failure to reach one must not exit with 1.
@flags.url("--coordinator", help="[default: $XBATON_COORDINATOR, or http://127.0.0.1:8470]")
@flags.api_token_file
@flags.file("--tls-ca", help="The authority that signed its certificate.")
def diff(
    *,
    before: str,
    after: str,
    threshold: str,
    as_json: bool,
    html: Path | None,
    coordinator: str | None,
    api_token_file: Path | None,
    tls_ca: Path | None,
) -> None:
    """Say what became slower: steps, spans, ops, kernels, your own code and the device's time.

    BEFORE and AFTER are each anything that analyze reads, a report that it printed with --json, or
    the id of a daemon's session, which may be `latest`.
    """
    from dataclasses import asdict

    from xbaton._cli.render.diff import print_diff
    from xbaton._cli.workflows.diff_sides import read_sides
    from xbaton._traces.mismatches import capture_mismatches
    from xbaton._web.diff_file import diff_html
    from xbaton_core.files import write_whole
    from xbaton_xspace._analysis.diff.comparing import compare
    from xbaton_xspace._analysis.diff.pairs import IncomparableError

    if not (percent := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?%", threshold.strip())):
        fail(f"--threshold: write {threshold!r} as a percentage, like 5%")
    if html and html.suffix.lower() not in (".html", ".htm"):
        fail(f"--html: {html} must end in .html, for a browser to open it")
    if html and not html.parent.is_dir():
        fail(f"--html: there is no folder {html.parent}")
    old, new = read_sides([before, after], coordinator, api_token_file, tls_ca)
    with refusing(IncomparableError):
        warnings = capture_mismatches(old.manifest, new.manifest)
        changes = compare(old.report, new.report, float(percent[1]) / 100, warnings)
    if html:
        page = diff_html(changes, old.title, new.title, (old.manifest, new.manifest))
        try:
            write_whole(html, page.encode(), durable=False)
        except OSError as error:
            fail(f"--html: {html} cannot be written ({error.strerror})")
    if as_json:
        print_result(json.dumps(asdict(changes), indent=2))
    else:
        print_diff(changes)
        if html:
            print_result(f"\nPage: {html}")
    raise SystemExit(Exit.FAILED if changes.regressed else Exit.COMPLETE)
