"""`xbaton capture`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail
from xbaton._storage.layout import DEFAULT_OUT

if TYPE_CHECKING:
    from xbaton._engine.links.link import ConnectionSettings


@click.command(
    short_help="Capture hosts at one instant, onto one timeline.", epilog=flags.ADDRESS_FORMS
)
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@click.option(
    "--duration",
    "duration_ms",
    type=flags.TIME,
    help="How long to record; 0 until Ctrl-C.  [default: 2s]",
)
@click.option(
    "--steps",
    type=click.IntRange(1, 2**32 - 1),
    metavar="N",
    help="Record the same N steps on every rank, instead.",
)
@click.option(
    "--options",
    "options_file",
    type=flags.PATH,
    metavar="FILE",
    help="YAML, JSON, TOML or proto. Flags win over it.",
)
@click.option(
    "--out",
    metavar="DIR",
    help=f"A folder, or s3:// or gs:// URL.  [default: repository_path, or {DEFAULT_OUT}]",
)
@flags.as_json
@click.option("--delay", "delay_ms", type=flags.TIME, help="Start this much later.")
@click.option(
    "--wait", "wait_ms", type=flags.TIME, help="Wait this long for hosts and their jobs to come up."
)
@click.option(
    "--min-hosts", type=click.IntRange(0), metavar="N", help="Fail with fewer hosts than this."
)
@click.option(
    "--expect-sources",
    type=click.IntRange(0),
    metavar="N",
    help="Be partial with fewer traced processes than this.",
)
@flags.repeatable("--only", "only", "PATTERN", "Capture only such hosts, as in 'w[0-3]'.")
@flags.repeatable(
    "--merge-only", "merge_only", "PATTERN", "Capture all, but merge only such hosts or sources."
)
@click.option("--no-merge", is_flag=True, help="Write only the file of each source.")
@flags.verify
@click.option(
    "--trust-clocks", is_flag=True, help="Measure the clocks, but leave them as they are (PTP)."
)
@click.option(
    "--cap",
    "cap_ms",
    type=flags.POSITIVE_TIME,
    help="The longest that an open-ended capture records.  [default: 10m]",
)
@click.option(
    "--job-budget",
    "job_budget_bytes",
    type=flags.SIZE_OR_ZERO,
    help="End early before recording costs a process more memory; 0 lifts it.  [default: 250MB]",
)
@click.option(
    "--memory-budget",
    "budget_bytes",
    type=flags.SIZE,
    default="4GiB",
    help="How much of bare servers' traces to hold at once.",
)
@flags.labels
@click.option(
    "--coordinator", metavar="URL", help="Have this daemon capture. --out then downloads."
)
@click.option("--group", metavar="NAME", help="One of the daemon's groups, instead of addresses.")
@flags.api_token_file
@flags.reach
def capture(
    *,
    addresses: tuple[str, ...],
    duration_ms: int | None,
    steps: int | None,
    options_file: Path | None,
    out: str | None,
    as_json: bool,
    delay_ms: int | None,
    wait_ms: int | None,
    min_hosts: int | None,
    expect_sources: int | None,
    only: tuple[str, ...],
    merge_only: tuple[str, ...],
    no_merge: bool,
    verify: bool,
    trust_clocks: bool,
    cap_ms: int | None,
    job_budget_bytes: int | None,
    budget_bytes: int,
    labels: dict[str, str],
    coordinator: str | None,
    group: str | None,
    api_token_file: Path | None,
    reach: "ConnectionSettings",
) -> None:
    """Capture hosts at one instant, and merge them into one timeline.

    Each host is an agent, or a JAX or TensorFlow profiler server.

    Ctrl-C ends the recording and keeps its data. A second Ctrl-C stops waiting for hosts.
    """
    from xbaton._cli.workflows.addresses import with_ports
    from xbaton._cli.workflows.capturing import (
        capture_here,
        capture_through_daemon,
        find_or_fail,
        read_capture_options,
    )
    from xbaton._model.manifest import Policy

    if no_merge and merge_only:
        fail("--no-merge and --merge-only contradict each other; keep one")
    if steps and duration_ms is not None:
        fail("--steps and --duration contradict each other; keep one")
    if group and (addresses or only):
        fail("--group names the hosts already; give no addresses and no --only")
    policy = Policy(
        wait_ms=wait_ms or 0,
        min_hosts=min_hosts or 0,
        expected_sources=expect_sources or 0,
        trust_clocks=trust_clocks,
        cap_ms=cap_ms or Policy().cap_ms,
        merge=not no_merge,
        merge_only=merge_only,
        verify=verify,
        steps=steps or 0,
        job_budget_bytes=job_budget_bytes,
    )
    is_local = not (coordinator or group)
    given = {
        "duration_ms": 0 if steps else duration_ms,
        "delay_ms": delay_ms,
        "repository_path": out if is_local else None,
    }
    loaded, wanted = read_capture_options(options_file, given, with_ports(addresses), group)
    found = find_or_fail(wanted, only, loaded, policy, as_json=as_json)
    if is_local:
        reach = replace(reach, memory_budget_bytes=budget_bytes)
        raise SystemExit(capture_here(loaded, found, policy, labels, reach, as_json=as_json))

    from xbaton._cli.workflows.remote import talking_to

    # What is not set is left out, so that an older daemon takes the request.
    extras = policy.model_dump(exclude_none=True)
    extras |= {"cap_ms": cap_ms or 0, "labels": labels, "group": group}
    with talking_to(coordinator, api_token_file, reach.security.ca) as remote:
        raise SystemExit(
            capture_through_daemon(remote, loaded, found, extras, out, as_json=as_json)
        )
