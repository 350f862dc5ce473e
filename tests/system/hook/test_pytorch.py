"""Each way in which PyTorch's profiler can crash a job, tried on a job that must survive it."""

import json
import random
from collections import Counter

import pytest

from tests.support.direct import DirectAgent
from tests.support.disturbances import DISTURBANCES
from tests.support.hooked import IS_RECORDING, STRICT_HEAP
from tests.support.processes import Cluster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

ALL_THREADS = {"advanced_configuration": {"torch.all_threads": True}}
OUTLAST_A_COLLECTION = "time.sleep(0.12)"
# Without the guard that a disturbance aims at, the job or the capture fails within a few rounds.
ROUNDS = 10


def start(cluster, *flags):
    socket = cluster.new_socket()
    agent = cluster.enter_context(DirectAgent(socket))
    job = cluster.run("pytorch", *flags, socket=socket, env=STRICT_HEAP)
    return agent, job.wait_until_ready()


def begin(agent, job, **options):
    agent.order(60_000, **options)
    wait_for(lambda: job.tell(IS_RECORDING) == "True")


def end(agent):
    agent.stop()
    return agent.answer()


def record(agent, job, **options):
    """A whole step, however late it comes. A window that is set by the clock can miss it."""
    begin(agent, job, **options)
    job.tell("0")
    return end(agent)


def refusal(agent, **options):
    return agent.capture(60_000, **options)


def names_in(answer):
    assert "error" not in answer
    return {event["name"] for event in json.loads(answer["kineto"])["traceEvents"]}


def in_thread(code):
    return f"[(t := threading.Thread(target=lambda: {code})).start(), t.join()] and None"


@pytest.fixture(scope="module")
def _training(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("pytorch")) as cluster:
        agent, job = start(cluster)
        yield agent, job
        assert job.exit() == 0, job.log.read_text()[-4000:]


@pytest.fixture
def agent(_training):
    return _training[0]


@pytest.fixture
def quiet_job(_training):
    """The module's job. Whatever a test did, it can then be captured again."""
    yield _training[1]
    assert "aten::addmm" in names_in(record(*_training))


@pytest.fixture
def job(quiet_job):
    """The same job, with two more threads that run ops."""
    assert quiet_job.tell("job.add_threads(2, pause_s=0.002)") == "None"
    yield quiet_job
    assert quiet_job.tell("job.end_threads()") == "None"


def test_200_captures_with_collisions_and_an_exit_leave_the_losses_as_they_were(cluster):
    (agent, job), chance, outcomes = start(cluster, "--pause-ms", 2), random.Random(7), Counter()
    job.tell("job.add_threads(3, pause_s=0.001)")
    for _ in range(199):
        options, collision = chance.choice([{}, ALL_THREADS]), chance.choice("nnnnnnnbdd")
        if collision == "b":
            assert job.tell("job.start_own()") == "None"
        if collision == "d":
            begin(agent, job, **options)
            assert job.tell("job.start_own()") == "None"
            answer = agent.answer()
        else:
            answer = (
                refusal(agent, **options) if collision == "b" else record(agent, job, **options)
            )
        if collision != "n":
            assert job.tell("job.stop_own()") == "True"
        outcomes[collision, answer.get("status", "ok")] += 1
    assert {status for collision, status in outcomes if collision == "b"} == {"busy"}
    assert outcomes["n", "ok"] + outcomes["d", "ok"] > 150, outcomes
    begin(agent, job, **ALL_THREADS)
    losses = json.loads(job.tell("job.losses"))
    assert job.exit() == 0
    assert "aten::addmm" in names_in(agent.answer())
    bare = cluster.unhooked("pytorch", "--pause-ms", 0).wait_until_ready()
    wait_for(lambda: int(bare.tell("len(job.losses)")) >= len(losses))
    assert json.loads(bare.tell(f"job.losses[:{len(losses)}]")) == losses


def test_shapes_are_recorded_only_where_stopping_is_safe(agent, job):
    wanted = {"torch.record_shapes": True, "torch.profile_memory": True}
    alone = record(agent, job, advanced_configuration=wanted, python_tracer_level=1)
    assert (b"Input Dims" in alone["kineto"], alone["warnings"]) == (True, [])
    assert "[memory]" in names_in(alone)
    assert any("worker.py" in name for name in names_in(alone))
    assert "request" not in names_in(alone)
    for _ in range(10):
        begin(agent, job, advanced_configuration=wanted | {"torch.all_threads": True})
        assert job.tell("job.serving.clear() or job.serving.wait()") == "True"
        every = end(agent)
        assert b"Input Dims" not in every["kineto"]
    assert "request" in names_in(every)
    assert "record_shapes and profile_memory stayed off" in every["warnings"][0]


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_python_calls_are_recorded_whatever_other_threads_do_meanwhile(
    agent, quiet_job, disturbance
):
    job = quiet_job
    assert (
        job.tell(f"(disturbed := __import__('disturbances').start({disturbance!r})) and 0") == "0"
    )
    for _ in range(ROUNDS):
        begin(agent, job, python_tracer_level=1)
        job.tell(OUTLAST_A_COLLECTION)
        assert any("worker.py" in name for name in names_in(end(agent)))
        job.tell(OUTLAST_A_COLLECTION)
    assert job.tell("(gc := __import__('gc')).isenabled(), round(sys.getswitchinterval(), 4)") == (
        "(True, 0.005)"
    )
    assert job.tell("disturbed.close()") == "None"


def test_options_map_onto_its_settings_or_give_a_warning(agent, job):
    alien = {"include_dataset_ops": True, "advanced_configuration": {"tpu_x": 1}}
    answer = record(agent, job, host_tracer_level=1, **alien)
    assert "Optimizer.zero_grad#SGD.zero_grad" in names_in(answer)
    assert not [name for name in names_in(answer) if name.startswith("aten::")]
    assert answer["warnings"] == [
        "include_dataset_ops does not apply to PyTorch",
        "PyTorch has no setting tpu_x",
    ]
    assert refusal(agent, host_tracer_level=0)["status"] == "empty"


@pytest.mark.parametrize("options", [{}, ALL_THREADS], ids=["main thread", "all threads"])
@pytest.mark.parametrize("next_profiler", ["ours", "the job's"])
def test_scopes_that_outlive_a_capture_do_not_close_under_the_next(
    agent, job, options, next_profiler
):
    for _ in range(5):
        begin(agent, job, **options)
        job.tell("setattr(job, 'open', [job.scope('epoch').__enter__() for _ in range(300)])")
        assert "epoch" in names_in(end(agent))
        if next_profiler == "ours":
            begin(agent, job, **options)
        else:
            job.tell("job.start_own()")
        job.tell("[scope.__exit__(None, None, None) for scope in job.open] and None")
        if next_profiler == "ours":
            assert "aten::addmm" in names_in(end(agent))
        else:
            assert job.tell("job.stop_own()") == "True"


def test_no_capture_starts_under_a_native_scope_that_still_hangs(agent, job):
    hang = (
        "(scope := job.torch._C._profiler._RecordFunctionFast('collective'), scope.__enter__(), "
        "setattr(job, 'hangs', True), job.release.wait(), scope.__exit__(None, None, None))"
    )
    begin(agent, job, **ALL_THREADS)
    job.tell("setattr(job, 'release', threading.Event())")
    job.tell(f"(hung := threading.Thread(target=lambda: {hang}, daemon=True)).start()")
    wait_for(lambda: job.tell("job.hangs") == "True")
    assert "collective" in names_in(end(agent))
    refused = refusal(agent, **ALL_THREADS)
    assert refused["status"] == "busy"
    assert refused["error"].startswith("collective has been running since the last capture")
    assert job.tell("job.release.set() or hung.join()") == "None"


def test_the_jobs_profiler_on_another_thread_waits_for_ours_to_stop(agent, job):
    begin(agent, job)
    own = "setattr(job, 'result', (job.start_own(), job.stop_own(work=False)))"
    job.tell(f"threading.Thread(target=lambda: {own}).start()")
    assert "aten::addmm" in names_in(agent.answer())
    wait_for(lambda: job.tell("job.result") == "(None, True)")


@pytest.mark.parametrize("options", [{}, {"python_tracer_level": 1}], ids=["ops", "stacks"])
def test_if_ours_cannot_stop_first_it_is_given_up_and_the_jobs_is_whole(agent, job, options):
    begin(agent, job, **options)
    job.tell(in_thread("setattr(job, 'whole', (job.start_own(), job.stop_own(work=False)))"))
    assert job.tell("job.whole") == "(None, True)"
    assert agent.answer()["status"] == "busy"
    job.tell("0")
    begin(agent, job, **options)
    first = in_thread("(job.start_own(), job.stop_own(work=False))")
    assert job.tell(f"{first} or (job.start_own(), job.stop_own())") == "(None, True)"
    assert agent.answer()["status"] == "busy"


def test_a_step_that_hangs_is_reported_and_the_profiler_stops_when_it_ends(agent, job):
    job.tell("os.mkfifo('hang')")
    begin(agent, job)
    assert (
        job.tell("print('hanging', flush=True) or os.close(os.open('hang', os.O_RDONLY))")
        == "hanging"
    )
    assert end(agent)["status"] == "timed_out"
    assert "on until it makes another step" in refusal(agent)["error"]
    (job.log.parent / "hang").open("w").close()
    job.next_line()
    job.tell("0")


@pytest.mark.parametrize("options", [{}, ALL_THREADS], ids=["main thread", "all threads"])
def test_a_child_forked_during_a_capture_records_nothing_and_exits_cleanly(agent, job, options):
    begin(agent, job, **options)
    child = "os._exit(job.work() or int(__import__('xbaton_agent').is_recording()))"
    assert job.tell(f"os.waitpid(os.fork() or {child}, 0)[1]") == "0"
    assert "aten::addmm" in names_in(end(agent))


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_forked_child_can_exit_as_python_usually_does(agent, job, when):
    begin(agent, job)
    if when == "after":
        end(agent)
    child = "(__import__('signal').alarm(30), sys.exit(7))"
    assert job.tell(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {child}, 0)[1])") == "7"
    if when == "during":
        end(agent)


@pytest.mark.parametrize("options", [{}, ALL_THREADS], ids=["main thread", "all threads"])
def test_a_child_forked_during_a_capture_can_profile_itself(agent, quiet_job, options):
    job = quiet_job  # A fork beside busy threads is a risk of its own.
    begin(agent, job, **options)
    child = "os._exit(job.start_own() or 7 * job.stop_own())"
    assert job.tell(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {child}, 0)[1])") == "7"
    end(agent)


def test_a_child_that_cannot_record_pytorch_says_so(agent, job):
    record(agent, job)
    faults = "__import__('xbaton_agent')._hook.calls._hook._describe()['warnings']"
    child = f"os._exit(7 * ('before a fork' in {faults}[0]))"
    assert job.tell(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {child}, 0)[1])") == "7"


SIGNALLED = """if True:
    import signal, sys, time
    def stays(number, frame):
        del number, frame
        raise TimeoutError("the job's")
    def leaves(*arguments):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        raise TimeoutError("the job's")
    def profiles(*arguments):
        job.start_own()
    handlers = {"stays": stays, "leaves": leaves, "profiles": profiles}
    signal.signal(signal.SIGUSR1, handlers.get(handler, signal.default_int_handler))
    real = getattr(job.torch.autograd, call)
    def signalled(*arguments):
        setattr(job.torch.autograd, call, real)
        result = real(*arguments)
        signal.raise_signal(signal.SIGUSR1)
        return result
    setattr(job.torch.autograd, call, signalled)
    orders = sys.modules["__main__"].arguments_at("hook.armed")
    print("armed", flush=True)
    orders.get()
    try:
        while getattr(job.torch.autograd, call) is signalled:
            job.work()
            time.sleep(0.005)
    except BaseException as error:
        print(repr(error), flush=True)"""


def capture_one_step(agent, **options):
    """The job that `signal_after` left waiting goes on only once it has the order."""
    first = agent.ask("check")["step"] + 1
    agent.order(60_000, range(first, first + 1), **options)
    return agent.answer()


def signal_after(job, call, handler):
    names = f"dict(job=job, call={call!r}, handler={handler!r})"
    assert job.tell(f"exec({SIGNALLED!r}, {names})") == "armed"


@pytest.mark.parametrize("handler", ["stays", "leaves", "interrupts"])
@pytest.mark.parametrize(
    "call",
    ["_prepare_profiler", "_enable_profiler", "_toggle_collection_dynamic", "_disable_profiler"],
)
def test_what_a_signal_handler_raises_while_we_work_reaches_the_job(agent, job, call, handler):
    signal_after(job, call, handler)
    answer = capture_one_step(agent, **ALL_THREADS if "toggle" in call else {})
    raised = "KeyboardInterrupt()" if handler == "interrupts" else """TimeoutError("the job's")"""
    assert job.next_line() == raised
    assert job.next_line() == "None"
    assert (answer["status"], "was interrupted" in answer["error"]) == ("failed", True)


def test_a_signal_handler_can_start_the_jobs_profiler_while_ours_stops(agent, job):
    signal_after(job, "_disable_profiler", "profiles")
    assert capture_one_step(agent)["status"] == "busy"
    assert job.next_line() == "None"
    assert job.tell("job.stop_own()") == "True"


def test_an_evaluation_is_not_recorded_past_the_window(agent, job):
    begin(agent, job)
    evaluate = (
        "any(job.model(job.torch.ones(32)) is None or time.sleep(0.01) "
        "for _ in iter(job.torch.autograd._profiler_enabled, False))"
    )
    assert job.tell(f"print('evaluating', flush=True) or {evaluate}") == "evaluating"
    answer = end(agent)
    assert "aten::linear" in names_in(answer)
    assert "had paused its steps" in answer["warnings"][0]
    assert job.next_line() == "False"
    assert job.tell("job.torch.nn.modules.module._global_forward_pre_hooks") == "OrderedDict()"


def test_a_compiled_step_still_compiles_as_one_graph(agent, job):
    step = "job.torch.compile(lambda: job.optimizer.step(), backend='eager', fullgraph=False)"
    counters = "job.torch._dynamo.utils.counters['graph_break']"
    assert job.tell(f"{step}()") == "None"
    assert "xbaton" not in job.tell(f"list({counters})")
    assert (
        job.tell(f"[text for text in {counters} if 'time_ns' in text or 'ident' in text]") == "[]"
    )
