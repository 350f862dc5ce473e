"""Every problem that a session can report, with its wording.

A code's name is stored in manifests, so a released code keeps its name and its values. Its
template may change. In a template:

- `{name}` is a value, or a nested problem. A name that ends in `_ns` or `_bytes` gets its unit.
- `{count:host}` gives "1 host" or "2 hosts".
- `{--flag}` is a flag, or its name in DAEMON_TERMS. A flag without braces is the agent's own.
- `[a part with {name}]` is left out if that value is absent.
"""

from enum import Enum, unique

DAEMON_TERMS = {
    "xbaton gather": "xbaton sessions gather",
    "--cap": "cap_ms",
    "--job-budget": "job_budget_bytes",
    "--memory-budget": "agents.memory_budget",
    "--merge-only": "merge_only",
    "--min-hosts": "min_hosts",
    "--tls-ca": "agents.ca_file",
    "--tls-cert": "agents.cert_file",
    "--tls-key": "agents.key_file",
    "--tls-server-name": "agents.server_name",
    "--token-file": "agents.token_file",
    "--trust-clocks": "trust_clocks",
    "--wait": "wait_ms",
}


@unique
class Code(Enum):
    RELAYED = "{text}"

    # The session as a whole.
    NO_DATA = "no host gave any data"
    NO_STEPS = (
        "no process counts steps; run the job with `xbaton run`, and have it use a PyTorch "
        "optimizer, Keras's fit, JAX's StepTraceAnnotation or xbaton_agent.step(); or capture for "
        "a duration"
    )
    TOO_FEW_READY = "only {count} of {asked:host} could record, and {--min-hosts} is {minimum}"
    TOO_FEW_CAPTURED = "only {count} of {asked:host} gave data, and {--min-hosts} is {minimum}"
    TOO_FEW_SOURCES = (
        "{expected:traced process} expected, but only {count} arrived; check that every process "
        "runs under `xbaton run`, or is an agent's --target"
    )
    RANKS_NOT_ATTACHED = (
        "{host} runs {expected} ranks, but only {count} attached to its agent (absent in all: "
        "{ranks}); check whether they died, or use {--wait}"
    )
    RANKS_ELSEWHERE = "the job has further ranks, on hosts that were not asked for: {ranks}"
    START_POSTPONED = "the start was {late_ns} after start_timestamp_ns, to reach the hosts"
    BUDGET_REACHED = (
        "recording ended early, after [{steps:,} of the {asked_steps:,} steps, in ]{recorded_ns}"
        "[ of the {asked_ns}][ (step {step})][ (steps {first_step} to {last_step})], as {source} "
        "reached its {--job-budget} of {budget_bytes}; a larger one records more and stalls the "
        "job for longer, and 0 lifts it"
    )
    CAP_REACHED = "recording stopped by itself after {recorded_ns}, which is {--cap}"
    HALF_LIMIT_REACHED = (
        "recording stopped by itself after {recorded_ns}, which is half of "
        "max_session_duration_ms, to leave time for gathering"
    )
    NOT_MERGED = (
        "the traces were not merged ({cause}); each is stored, so `{xbaton gather}` can do it later"
    )
    NOTHING_TO_MERGE = "{--merge-only} matches no source that gave data"
    OVERVIEW_BLANK = (
        "XProf's overview page will find no steps in this run, since for a job without "
        "accelerators it shows only the steps that every file has, and some hold only counters, "
        "stacks or a dump"
    )

    # One host.
    NOT_CAPTURED = "not captured: {cause}"
    CANCELLED = "not captured, as the session was stopped before its start"
    OTHERS_NOT_READY = "not captured, as too few hosts were ready"
    NO_STEPS_TO_COUNT = "not captured, as there were no steps to count"
    NOT_READY_IN_TIME = "it was not ready in time for start_timestamp_ns; ask for a later start"
    DUPLICATE_ADDRESS = "{address} leads to this agent too; it is captured once"
    SOURCES_UNACCOUNTED = "it finished without accounting for its sources; see the agent's log"
    STILL_ON_AGENT = "its agent keeps what it recorded, so `{xbaton gather}` can still fetch it"
    ABANDONED = "the user did not wait for it[; {hint}]"
    DEADLINE_PASSED = (
        "it had not delivered within max_session_duration_ms ({limit_ns}); raise that[; {hint}]"
    )
    STALLED = (
        "it had not delivered, and no trace had arrived for {limit_ns}; "
        "max_session_duration_ms sets another deadline[; {hint}]"
    )
    STOP_UNCONFIRMED = "it did not confirm the stop, and may record until its window or lease ends"
    LOST_WITH_COORDINATOR = (
        "its trace was lost with the coordinator, since a bare server keeps nothing; "
        "put an agent beside it to survive that"
    )
    CLOCK_STEPPED = (
        "its clock stepped by about {step_ns} during the session, so events after the step are "
        "misplaced by that much; check its time service, and capture again"
    )
    TRUSTED_CLOCK_WRONG = (
        "its clock is trusted and left uncorrected, but it measured {offset_ns:+} ± {bound_ns} "
        "from the coordinator's; check its time service, or drop {--trust-clocks}"
    )

    # One source.
    OWN_CLOCK = "its clock is {offset_ns:+} ± {bound_ns} from its agent's; that is corrected too"
    COUNTS_NO_STEPS = "it counts no steps, so it recorded while others made theirs"
    STEPS_MISSING = "it recorded only {steps} of the {asked_steps} steps"
    STARTED_LATE = "it started {late_ns} late, and lacks that stretch"
    STARTED_AT_NEXT_STEP = "it started {late_ns} late, as PyTorch is recorded in whole steps"
    STOPPED_EARLY = "it stopped {early_ns} early, and lacks that stretch"
    NO_DEVICE_EVENTS = (
        "has no device events, though other sources do; "
        "check that its devices were busy and that its device tracer (CUPTI, ROCm or TPU) loads"
    )
