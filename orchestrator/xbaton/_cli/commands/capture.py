from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
@flags.time("--duration", "duration_ms", help="How long to record; 0 until Ctrl-C.  [default: 2s]")
@flags.count(
    "--steps",
    type=click.IntRange(1, 2**32 - 1),
    help="Record the same N steps on every rank, instead.",
)
@flags.count(
    "--first-step",
    type=click.IntRange(1, 2**53),
    help="Wait for the job to get to this step, and record --steps from there, or five.",
)
@flags.file("--options", "options_file", help="YAML, JSON, TOML or proto. Flags win over it.")
@click.option(
    "--out",
    metavar="DIR",
    help=f"A folder, or s3:// or gs:// URL.  [default: repository_path, or {DEFAULT_OUT}]",
)
@flags.as_json
@flags.time("--delay", "delay_ms", help="Start this much later.")
@flags.time("--wait", "wait_ms", help="Wait this long for hosts and their jobs to come up.")
@flags.count("--min-hosts", help="Fail with fewer hosts than this.")
@flags.count(
    "--expect-sources", "expected_sources", help="Be partial with fewer traced processes than this."
)
@flags.repeatable("--only", "only", "PATTERN", "Capture only such hosts, as in 'w[0-3]'.")
@flags.repeatable(
    "--merge-only", "merge_only", "PATTERN", "Capture all, but merge only such hosts or sources."
)
@flags.fetch
@flags.switch("--no-merge", help="Write only the file of each source.")
@flags.verify
@flags.switch("--trust-clocks", help="Measure the clocks, but leave them as they are (PTP).")
@flags.positive_time(
    "--cap", "cap_ms", help="The longest that an open-ended capture records.  [default: 10m]"
)
@flags.job_budget
@flags.switch("--no-stack-samples", help="Do not sample the job's Python stacks.")
@flags.positive_size(
    "--memory-budget", default="4GiB", help="How much of bare servers' traces to hold at once."
)
@flags.labels
@flags.url("--coordinator", help="Have this daemon capture. --out then downloads.")
@flags.named("--group", help="One of the daemon's groups, instead of addresses.")
@flags.api_token_file
@flags.connection
def capture(
    *,
    addresses: tuple[str, ...],
    duration_ms: int | None,
    options_file: Path | None,
    out: str | None,
    as_json: bool,
    delay_ms: int | None,
    only: tuple[str, ...],
    no_merge: bool,
    no_stack_samples: bool,
    memory_budget: int,
    labels: dict[str, str],
    coordinator: str | None,
    group: str | None,
    api_token_file: Path | None,
    connection: "ConnectionSettings",
    **policy_flags: Any,  # noqa: ANN401  The other flags are named after the fields of Policy.
) -> None:
    """Capture hosts at one instant, and merge them into one timeline.

    Each host is an agent, or a JAX or TensorFlow profiler server. With no ADDRESS here or in
    --options, it captures the agent on this machine.

    Ctrl-C ends the recording and keeps its data. A second Ctrl-C stops waiting for hosts.
    """
    from xbaton._cli.workflows.addresses import with_ports
    from xbaton._cli.workflows.capturing import (
        capture_here,
        capture_through_daemon,
        find_or_fail,
        read_capture_options,
    )
    from xbaton._library.arguments import STEPS_FROM_FIRST
    from xbaton._model.manifest import Policy

    chosen = {name: value for name, value in policy_flags.items() if value is not None}
    if "first_step" in chosen and duration_ms is None:
        chosen.setdefault("steps", STEPS_FROM_FIRST)
    policy = Policy(merge=not no_merge, stack_samples=not no_stack_samples, **chosen)
    if no_merge and policy.merge_only:
        fail("--no-merge and --merge-only contradict each other; keep one")
    if policy.fetch == "none" and policy.merge_only:
        fail("--fetch none leaves nothing for --merge-only; keep one")
    if policy.steps and duration_ms is not None:
        fail("--steps and --duration contradict each other; keep one")
    if policy.first_step and duration_ms is not None:
        fail("--first-step goes with --steps, not with --duration")
    if group and (addresses or only):
        fail("--group names the hosts already; give no addresses and no --only")
    is_local = not (coordinator or group)
    given = {
        "duration_ms": 0 if policy.steps else duration_ms,
        "delay_ms": delay_ms,
        "repository_path": out if is_local else None,
    }
    loaded, wanted = read_capture_options(options_file, given, with_ports(addresses), group)
    found = find_or_fail(wanted, only, loaded, policy, as_json=as_json)
    if is_local:
        connection = replace(connection, memory_budget_bytes=memory_budget)
        raise SystemExit(capture_here(loaded, found, policy, labels, connection, as_json=as_json))

    from xbaton._cli.workflows.remote import talking_to

    # Unset fields are left out, so that an older daemon accepts the request.
    newer = {"stack_samples", "fetch", "first_step"}
    unset = newer - policy.model_dump(exclude_defaults=True).keys()
    extras = policy.model_dump(exclude_none=True, exclude=unset)
    extras |= {"cap_ms": chosen.get("cap_ms", 0), "labels": labels, "group": group}
    with talking_to(coordinator, api_token_file, connection.security.ca) as remote:
        status = capture_through_daemon(remote, loaded, found, extras, out, as_json=as_json)
    raise SystemExit(status)
