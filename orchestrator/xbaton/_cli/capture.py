"""`xbaton capture` and `xbaton gather`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing, say

if TYPE_CHECKING:
    from xbaton._options.models import RemoteProfilerSessionManagerOptions

DEFAULT_OUT = "xbaton-traces"

Patterns = list[str] | None
HostTimeout = Annotated[
    int, flags.duration("--host-timeout", "Give up on a host that is silent this long.", least_ms=1)
]
TlsServerName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The name in the agents' certificates, if not their address."
    ),
]
UseProxy = Annotated[
    bool,
    typer.Option("--use-proxy", help="Reach hosts through $https_proxy, which is else ignored."),
]


def capture(
    addresses: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ADDRESS]...", help="host:port of each agent or profiler server."),
    ] = None,
    duration_ms: Annotated[
        int | None,
        flags.duration("--duration", "How long to record; 0 until Ctrl-C.  [default: 2s]"),
    ] = None,
    options_file: Annotated[
        Path | None,
        typer.Option("--options", metavar="FILE", help="YAML, JSON, TOML or proto. Flags win."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help=f"Where to save.  [default: repository_path, or {DEFAULT_OUT}]"
        ),
    ] = None,
    as_json: flags.Json = False,
    delay_ms: Annotated[int | None, flags.duration("--delay", "Start this much later.")] = None,
    wait_ms: Annotated[
        int, flags.duration("--wait", "Wait this long for hosts and their jobs to come up.")
    ] = flags.default("0"),
    min_hosts: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, show_default=False, help="Fail with fewer hosts than this."
        ),
    ] = 0,
    expect_sources: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            show_default=False,
            help="Be partial with fewer traced processes than this.",
        ),
    ] = 0,
    only: Annotated[
        Patterns,
        typer.Option(metavar="PATTERN", help="Capture only such addresses, as in 'w[0-3]'."),
    ] = None,
    merge_only: Annotated[
        Patterns,
        typer.Option(metavar="PATTERN", help="Merge only such hosts or sources; keep all."),
    ] = None,
    no_merge: Annotated[
        bool, typer.Option("--no-merge", help="Write only the file of each source.")
    ] = False,
    verify: flags.Verify = False,
    trust_clocks: Annotated[
        bool,
        typer.Option("--trust-clocks", help="Measure the clocks but do not correct them (PTP)."),
    ] = False,
    cap_ms: Annotated[
        int, flags.duration("--cap", "The longest that an open-ended capture records.", least_ms=1)
    ] = flags.default("10m"),
    memory_budget_bytes: Annotated[
        int, flags.size("--memory-budget", "For the traces of bare servers, held in memory.")
    ] = flags.default("4GiB"),
    host_timeout_ms: HostTimeout = flags.default("10s"),
    token_file: flags.TokenFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
    tls_server_name: TlsServerName = None,
    use_proxy: UseProxy = False,
) -> None:
    """Capture hosts at one instant, and merge them into one timeline.

    Ctrl-C ends the recording and keeps its data. A second Ctrl-C stops waiting for hosts.
    """
    from xbaton._cli.running import run_session
    from xbaton._coordinator import Coordinator
    from xbaton._links.link import Reach
    from xbaton._manifest import Policy
    from xbaton._options.loading import OptionsError, read_options
    from xbaton_agent._security import Security, read_token
    from xbaton_agent._status import SetupError

    given = {
        "service_addresses": addresses or None,
        "duration_ms": duration_ms,
        "delay_ms": delay_ms,
        "repository_path": out,
    }
    with refusing(OptionsError, SetupError):
        loaded = read_options(options_file, {k: v for k, v in given.items() if v is not None})
        options = _choose_hosts(loaded.options, flags.split_commas(only), loaded.warnings)
        if min_hosts > (asked := len(options.service_addresses)):
            fail(f"--min-hosts is {min_hosts}, more than the {asked} to be captured")
        if no_merge and merge_only:
            fail("--no-merge and --merge-only contradict each other; keep one")
        policy = Policy(
            wait_ms=wait_ms,
            min_hosts=min_hosts,
            expected_sources=expect_sources,
            trust_clocks=trust_clocks,
            cap_ms=cap_ms,
            merge=not no_merge,
            merge_only=flags.split_commas(merge_only),
            verify=verify,
        )
        security = Security(read_token(token_file), tls_cert, tls_key, tls_ca)
        reach = Reach(
            security, tls_server_name, use_proxy, host_timeout_ms / 1000, memory_budget_bytes
        )
        root = Path(options.profiler_options.repository_path or DEFAULT_OUT).expanduser()
        coordinator = Coordinator.begin(options, root, policy, reach, loaded.warnings)
        raise typer.Exit(run_session(coordinator, as_json=as_json))


def gather(
    path: Annotated[
        Path,
        typer.Argument(metavar="PATH", help="A session's folder, or a log folder for its newest."),
    ],
    as_json: flags.Json = False,
    host_timeout_ms: HostTimeout = flags.default("10s"),
    token_file: flags.TokenFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
    tls_server_name: TlsServerName = None,
    use_proxy: UseProxy = False,
) -> None:
    """Finish a session from what its agents still hold.

    Use it after the coordinator was killed, the disk filled up, or a host timed out.
    """
    from xbaton._cli.running import run_session
    from xbaton._coordinator import Coordinator
    from xbaton._layout import manifests_at
    from xbaton._links.link import Reach
    from xbaton_agent._security import Security, read_token
    from xbaton_agent._status import SetupError

    if not (manifests := manifests_at(path)):
        fail(f"{path}: there is no session here; give the folder that holds its session.json")
    if manifests[1:]:
        say("note", f"{path} holds {len(manifests)} sessions; gathering the newest")
    with refusing(SetupError):
        security = Security(read_token(token_file), tls_cert, tls_key, tls_ca)
        reach = Reach(security, tls_server_name, use_proxy, host_timeout_ms / 1000)
        coordinator = Coordinator.resume(manifests[-1], reach)
        if coordinator.session.timing.is_open_ended:
            coordinator.stop()
        raise typer.Exit(run_session(coordinator, as_json=as_json))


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
