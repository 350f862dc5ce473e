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
    "--fetch suspects": "fetch: suspects",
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
    SESSION_ABANDONED = (
        "the session was abandoned: it stopped recording, and did not wait for {count} of "
        "{asked:host} to deliver"
    )
    NO_STEPS = (
        "no process counts steps; run the job with `xbaton run`, and have it use a PyTorch "
        "optimizer, Keras's fit, JAX's StepTraceAnnotation or xbaton_agent.step(); or capture for "
        "a duration"
    )
    STEP_PASSED = "the job is at step {step} already, so step {first_step} cannot be recorded"
    STEP_NOT_REACHED = (
        "the job got only to step {step} in {waited_ns}, and the capture was to begin with step "
        "{first_step}; give {--wait} to wait longer"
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
    RANKS_ELSEWHERE = (
        "the job has further ranks, which have not attached to their agent or are on hosts that "
        "were not asked for: {ranks}"
    )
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
    COORDINATOR_CLOCK_STEPPED = (
        "the coordinator's clock stepped by {step_ns}; the alignment is unaffected, and all times "
        "are on the clock as it ran before"
    )
    NOT_MERGED = (
        "the traces were not merged ({cause}); each is stored, so `{xbaton gather}` can do it later"
    )
    NOTHING_TO_MERGE = "{--merge-only} matches no source that gave data"
    MERGE_INCOMPLETE = "the merged file is incomplete: {source}: left out: {cause}"
    OVERVIEW_BLANK = (
        "XProf's overview page will find no steps in this run, since for a job without "
        "accelerators it shows only the steps that every file has, and some hold only counters, "
        "stacks or a dump"
    )

    # Finding hosts.
    LOOKUP_FAILED = "{query}: {cause}"
    JOB_NOT_RUNNING = "the job is {state}[ ({reason})]; give it time with {--wait}"
    JOB_WITHOUT_AGENTS = (
        "the job has started no agents; give it time with {--wait}, or start it by `xbaton slurm`"
    )
    JOB_SHARES_PORT = (
        "another job's agents have the port {port} on this node; "
        "give one job another with `xbaton slurm --port`"
    )
    SRV_WITHOUT_ADDRESS = "it has an SRV record but no address; add one"
    POD_TERMINATING = "the pod is terminating; capture again once it is gone or replaced"
    POD_FAILED = (
        "the pod has failed[ ({reason})], and none has replaced it; "
        "see `kubectl describe pod -n {namespace}`"
    )
    POD_PENDING = (
        "the pod is pending[ ({reason})]; give it time with {--wait}, or "
        "see `kubectl describe pod -n {namespace}`"
    )
    POD_WITHOUT_ADDRESS = "the pod has no IP address; see `kubectl describe pod -n {namespace}`"
    POD_WITHOUT_SIDECAR = (
        "the pod has no sidecar, unlike others of its job; see why with "
        "`kubectl events -n {namespace}`, and create the pod anew"
    )
    POD_SHARES_ADDRESS = "it shares {address} with the pod {pod}; give each a port"

    # One host.
    NOT_CAPTURED = "not captured: {cause}"
    CANCELLED = "not captured, as the session was stopped before its start"
    OTHERS_NOT_READY = "not captured, as too few hosts were ready"
    NO_STEPS_TO_COUNT = "not captured, as there were no steps to count"
    NOT_AT_THE_STEP = "not captured, as the job was not at the step that was asked for"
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

    # Reaching a host.
    CANNOT_CONNECT = (
        "cannot connect ({cause}); check the address and that an agent or a profiler server runs "
        "there, or have a capture give it time with {--wait}"
    )
    TOO_FEW_DESCRIPTORS = (
        "the coordinator may open only {limit} files, too few to connect to this host too; raise "
        "`ulimit -n`"
    )
    PLAIN_SERVER = "it is a bare profiler server, which has no TLS: its trace came in plain text"
    AGENT_WITHOUT_TLS = (
        "the agent runs without TLS; start it with --tls-cert and --tls-key, or drop {--tls-ca}"
    )
    TLS_NEEDED = (
        "it speaks TLS; give {--tls-ca}, and for mutual TLS also {--tls-cert} and {--tls-key}"
    )
    HANDSHAKE_REFUSED = (
        "the agent refused our side of the TLS handshake; give {--tls-cert} and {--tls-key} that "
        "its --tls-ca has signed and that have not expired"
    )
    CERTIFICATE_REJECTED = (
        "its certificate is not accepted ({cause}); check the certificate, {--tls-ca} and "
        "{--tls-server-name}"
    )
    TLS_PAIR_INCOMPLETE = "{--tls-cert} and {--tls-key} go together; give both"
    TLS_CA_NEEDED = "{--tls-cert} needs {--tls-ca} too, to check the agents' certificates"
    TOKEN_NEEDED = "the agent wants a token; give its own with {--token-file} or XBATON_TOKEN"
    TOKEN_REFUSED = "the agent refused our token; give its own with {--token-file} or XBATON_TOKEN"
    TOKEN_WITHHELD = (
        "the agent wants a token, and a daemon without `tokens` sends that only to configured "
        "hosts; put this address in a group, list it with its port in allowed_addresses, or add "
        "`tokens`"
    )

    # Talking to an agent.
    AGENT_FAILED = "the agent failed ({cause}); see its log"
    AGENT_SILENT = "the agent stopped answering ({cause}); check its host and log[; {hint}]"
    GATHER_LATER = "once it is back, `{xbaton gather}` fetches what it spooled"
    PROTOCOL_MISMATCH = (
        "the agent speaks protocol {theirs} and this coordinator {ours}; upgrade {older}"
    )
    UNPARSABLE_REPLY = "the agent's answer makes no sense; see its log"
    NO_CLOCK_READING = "the agent does not tell the time; see its log"
    CLOCK_NOT_SET = "its clock reads {reading} ns; set it"
    TOO_MANY_SOURCES = "the agent reports more than {limit} sources"
    REPORTS_GROW = "the agent reports ever more sources or warnings; see its log"
    BUG_WITH_HOST = "xbaton could not handle this host ({error}); please report that"

    # A process with the hook.
    JOB_GONE = (
        "its job is gone: {program} (pid {pid}[, rank {rank}]) ended at {utc} UTC, and no other "
        "has attached since; check the job's log, or use {--wait} if it is restarting"
    )
    PROCESS_ENDED = "the process ended; check the job's log"
    PROCESS_SILENT = (
        "the process has not answered for {silent_ns}: it is frozen, or in a call that holds "
        "Python's lock; `xbaton diagnose` shows where"
    )
    PROCESS_RECORDED_NOTHING = (
        "[{profiler_said}; ]the process recorded no events; check that it was working during the "
        "window, or capture for longer"
    )
    HOOK_WITHOUT_BUDGET = (
        "its hook is too old to keep {--job-budget}; restart the job under a newer xbaton"
    )
    STOPPED_BEFORE_START = "the capture was stopped before it began"

    # Histories.
    AGENT_WITHOUT_HISTORY = "the agent is too old to keep a history; upgrade it"
    SERVER_WITHOUT_HISTORY = (
        "it is a bare profiler server, which keeps no history; start the job with `xbaton run`, "
        "or use `xbaton diagnose --pid` on its host"
    )
    HISTORY_OFF = "the agent keeps no history, as it was started with --history 0"
    HOOK_WITHOUT_HISTORY = (
        "it has no history, as its hook is too old or XBATON_HISTORY is 0; restart the job under a "
        "newer xbaton, or use `xbaton diagnose --pid {pid}` on its host"
    )

    # A stock profiler server.
    TARGET_FAILED = "{target}: {cause}"
    SERVER_UNREACHABLE = (
        "cannot reach the profiler server ({cause}); check that the job is running and has called "
        "jax.profiler.start_server or tf.profiler.experimental.server.start"
    )
    SERVER_LOST = (
        "the process was lost during the capture ({cause}); check whether the job died or is frozen"
    )
    SERVER_CLOSED = (
        "the process closed its profiler server during the capture, as it does when it exits; the "
        "trace was given up so as not to hold it back"
    )
    SERVER_TOO_OLD = (
        "the profiler server is too old to send its trace back; upgrade JAX or TensorFlow"
    )
    SERVER_RECORDED_NOTHING = (
        "[{profiler_said}; ]the process recorded no events; check that it was working during the "
        "window, capture for longer, or raise host_tracer_level"
    )
    SERVER_TRACE_DAMAGED = "the profiler sent a damaged trace ({cause}); capture again"
    NOT_A_PROFILER = (
        "a gRPC server answers, but it is neither a profiler server nor an agent; check the port"
    )
    PROFILER_BUSY = (
        "another profiling session is active, perhaps the job's own; wait for it to end, then "
        "capture again"
    )
    PROFILER_FAILED = "the profiler failed: {cause}; see the job's log"
    WINDOW_MISSED = "the window was over before it could be started"
    WOULD_DEADLOCK = (
        "not captured, as it looks like the profiler server of JAX 0.7.2 to 0.8.3, which deadlocks "
        "its job for good unless TensorFlow is installed there; start the job with `xbaton run`, "
        "or upgrade to JAX 0.9. If the job can import tensorflow, set {variable}=1 for whichever "
        "calls the server: its agent, or else the coordinator"
    )
    OVER_MESSAGE_LIMIT = (
        "its trace is larger than {limit_bytes}, the most that a protobuf message can hold; "
        "capture for less time"
    )
    OVER_MEMORY_BUDGET = (
        "its trace is larger than {limit_bytes}, its share of the memory budget for bare servers; "
        "use agents, which spool to disk, or raise {--memory-budget}"
    )

    # Summaries, and traces that stay on their agents.
    NOT_SUMMARISED = "its trace was fetched, as its agent gave no summary ({cause})"
    AGENT_WITHOUT_SUMMARIES = "it is too old for that"
    SUMMARY_UNEXPECTED = "it sent a summary that is too large, incomplete or not asked for"
    NOT_ANALYSED = (
        "the summaries could not be analysed ({cause}); `{xbaton gather}` fetches the traces "
        "from the agents"
    )
    FETCHING_TAKES_LONG = (
        "fetching about {count:trace} ({total_bytes}) takes a while; `{--fetch suspects}` "
        "brings only those that the findings name, and a few peers"
    )

    # Storing traces.
    TRANSFER_DAMAGED = "its trace keeps arriving damaged ({cause}); {hint}"
    TRACE_UNUSABLE = "its trace is unusable ({cause}); capture again"
    TRACE_NOT_STORED = "its trace cannot be stored ({cause}); {advice}[; {hint}]"
    BUG_WITH_TRACE = "xbaton could not handle its trace ({error}); please report that"
    AGENT_COULD_NOT_UPLOAD = "its agent could not upload it ({cause}), so the coordinator took it"
    MANIFEST_NOT_WRITTEN = "cannot write the manifest in {folder} ({cause})"
    UPLOAD_FAILED = "{cause}; the local copy is kept, and `{command}` tries again"
    KEPT_IN_DATA_FOLDER = "{cause}; it stays in the data folder"
    NOT_COPIED = "it was not copied to repository_path: {cause}; the daemon has it"

    # What a session or a host waits for. Only progress has these.
    QUEUED_BEHIND = "session {session} goes first, as it needs some of the same hosts"
    QUEUED_UNTIL = "it is not due before {instant}"
    QUEUED_FOR_RESTART = "the daemon is shutting down, and starts it once it is back"
    GROUP_AWAITED = "the hosts of the group {group} are being looked up"
    STEP_AWAITED = "waiting for step {first_step}[, now at {step}]"
    JOB_AWAITED = "not all of its job's processes have attached yet"
    TRYING_AGAIN = "its agent does not answer; trying again"

    # The daemon's queue.
    STOPPED_IN_QUEUE = "it was stopped while it was queued"
    START_MISSED = "its start_timestamp_ns passed while its hosts were taken or the daemon was down"
    SLOT_MISSED = "the daemon went down before this scheduled capture began"
    GROUP_REMOVED = "the configuration has changed, and its group is no longer looked up"
    ADDRESS_FORBIDDEN = "the configuration has changed, and no longer allows {address}"
