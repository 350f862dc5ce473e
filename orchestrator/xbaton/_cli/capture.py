"""`xbaton capture` and `xbaton gather`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing, say

if TYPE_CHECKING:
    from xbaton._links.link import Reach
    from xbaton._options.models import RemoteProfilerSessionManagerOptions

DEFAULT_OUT = "xbaton-traces"


@click.command(short_help="Capture hosts at one instant, onto one timeline.")
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@click.option(
    "--duration",
    "duration_ms",
    type=flags.TIME,
    help="How long to record; 0 until Ctrl-C.  [default: 2s]",
)
@click.option(
    "--options",
    "options_file",
    type=flags.PATH,
    metavar="FILE",
    help="YAML, JSON, TOML or proto. Flags win over it.",
)
@click.option(
    "--out", metavar="DIR", help=f"Where to save.  [default: repository_path, or {DEFAULT_OUT}]"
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
@flags.repeatable("--only", "only", "PATTERN", "Capture only such addresses, as in 'w[0-3]'.")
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
    default="10m",
    help="The longest that an open-ended capture records.",
)
@click.option(
    "--memory-budget",
    "budget_bytes",
    type=flags.SIZE,
    default="4GiB",
    help="How much of bare servers' traces to hold at once.",
)
@flags.reach
def capture(
    *,
    addresses: tuple[str, ...],
    duration_ms: int | None,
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
    cap_ms: int,
    budget_bytes: int,
    reach: "Reach",
) -> None:
    """Capture hosts at one instant, and merge them into one timeline.

    Each ADDRESS is the host:port of an agent, or of a JAX or TensorFlow profiler server.

    Ctrl-C ends the recording and keeps its data. A second Ctrl-C stops waiting for hosts.
    """
    from xbaton._cli.running import run_session
    from xbaton._coordinator import Coordinator
    from xbaton._manifest import Policy
    from xbaton._options.loading import OptionsError, read_options
    from xbaton_agent._status import SetupError

    given = {
        "service_addresses": addresses or None,
        "duration_ms": duration_ms,
        "delay_ms": delay_ms,
        "repository_path": out,
    }
    with refusing(OptionsError, SetupError):
        loaded = read_options(options_file, {k: v for k, v in given.items() if v is not None})
        options = _choose_hosts(loaded.options, only, loaded.warnings)
        if min_hosts and min_hosts > (asked := len(options.service_addresses)):
            fail(f"--min-hosts is {min_hosts}, more than the {asked} to be captured")
        if no_merge and merge_only:
            fail("--no-merge and --merge-only contradict each other; keep one")
        policy = Policy(
            wait_ms=wait_ms or 0,
            min_hosts=min_hosts or 0,
            expected_sources=expect_sources or 0,
            trust_clocks=trust_clocks,
            cap_ms=cap_ms,
            merge=not no_merge,
            merge_only=merge_only,
            verify=verify,
        )
        reach = replace(reach, memory_budget_bytes=budget_bytes)
        root = Path(options.profiler_options.repository_path or DEFAULT_OUT).expanduser()
        coordinator = Coordinator.begin(options, root, policy, reach, loaded.warnings)
        raise SystemExit(run_session(coordinator, as_json=as_json))


@click.command(short_help="Finish a session from what its agents still hold.")
@click.argument("path", type=flags.PATH)
@flags.as_json
@flags.reach
def gather(*, path: Path, as_json: bool, reach: "Reach") -> None:
    """Finish a session from what its agents still hold.

    Use it after the coordinator was killed, the disk filled up, or a host timed out.
    PATH is a session's folder, or a log folder for its newest session.
    """
    from xbaton._cli.running import run_session
    from xbaton._coordinator import Coordinator
    from xbaton._layout import manifests_at
    from xbaton_agent._status import SetupError

    if not (manifests := manifests_at(path)):
        fail(f"{path}: there is no session here; give the folder that holds its session.json")
    if manifests[1:]:
        say("note", f"{path} holds {len(manifests)} sessions; gathering the newest")
    with refusing(SetupError):
        coordinator = Coordinator.resume(manifests[-1], reach)
        if coordinator.session.timing.is_open_ended:
            coordinator.stop()
        raise SystemExit(run_session(coordinator, as_json=as_json))


def _choose_hosts(
    options: "RemoteProfilerSessionManagerOptions", patterns: tuple[str, ...], warnings: list[str]
) -> "RemoteProfilerSessionManagerOptions":
    from xbaton._selection import matches

    listed = options.service_addresses
    for pattern in patterns:
        if not any(matches([pattern], address) for address in listed):
            fail(f"--only: {pattern!r} matches none of the addresses, such as {listed[0]}")
    chosen = tuple(address for address in listed if matches(patterns, address))
    if len(chosen) < len(listed):
        warnings.append(
            f"only {len(chosen)} of the {len(listed)} listed hosts were asked, by --only"
        )
    return options.model_copy(update={"service_addresses": chosen})
