"""Each way in which PyTorch's profiler can crash a job, tried on a job that must survive it."""

import gzip
import json
import random
import signal
from collections import Counter

import pytest

from tests.support.direct import DirectAgent
from tests.support.processes import Cluster
from tests.support.traces import events_of, load
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

ALL_THREADS = {"advanced_configuration": {"torch.all_threads": True}}
IS_RECORDING = "__import__('xbaton_agent').is_recording()"
# Freed memory is overwritten, and a damaged heap aborts.
STRICT_HEAP = {"MALLOC_PERTURB_": "165", "PYTHONFAULTHANDLER": "1"}


def start(cluster, *arguments):
    socket = cluster.new_socket()
    agent = cluster.enter_context(DirectAgent(socket))
    job = cluster.run(*arguments, "--pause-ms", 2, socket=socket, env=STRICT_HEAP)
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
        agent, job = start(cluster, "pytorch")
        job.tell("job.add_threads(2)")
        yield agent, job
        assert job.exit() == 0, job.log.read_text()[-4000:]


@pytest.fixture
def agent(_training):
    return _training[0]


@pytest.fixture
def job(_training):
    yield _training[1]
    assert "aten::addmm" in names_in(record(*_training))


def test_200_captures_with_collisions_and_an_exit_leave_the_losses_as_they_were(cluster):
    (agent, job), chance, outcomes = start(cluster, "pytorch"), random.Random(7), Counter()
    job.tell("job.add_threads(3)")
    for _ in range(199):
        options, collision = chance.choice([{}, ALL_THREADS]), chance.choice("nnnnnnnbdd")
        if collision == "b":
            assert job.tell("job.start_own()") == "None"
        if collision == "d":
            begin(agent, job, **options)
            assert job.tell("job.start_own()") == "None"
            answer = agent.answer()
        else:
            answer = agent.capture(40, **options)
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


# Each lets the other threads run at a bad moment, as freeing a tensor or a busy machine does.
DISTURBANCES = {
    "we collect garbage": """
        def dawdle(*_):
            if is_main() and sys.getprofile() and sys._getframe(1).f_code.co_name == "_enable":
                time.sleep(0.002)
        gc.callbacks.append(dawdle)
        gc.freeze()
        gc.set_threshold(1)""",
    "they collect garbage": """
        frames = []
        Layer.forward = lambda *_: frames.append(sys._getframe()) or time.sleep(0.001)
        gc.callbacks.append(lambda *_: is_main() or time.sleep(0.05))
        gc.freeze()
        gc.set_threshold(1)""",
    "a torch function mode": """
        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, _, arguments=(), keywords=None):
                time.sleep(0.002 * (function.__name__ == "__get__"))
                return function(*arguments, **keywords or {})
        Mode().__enter__()""",
    "parameters that run Python, as TorchScript's do": """
        def parameters(layer):
            until = time.monotonic() + 0.008 * is_main()
            while time.monotonic() < until:
                pass
            return vars(layer)["_parameters"]
        Layer._parameters = property(parameters)""",
}
OUTLAST_A_COLLECTION = "time.sleep(0.12)"
SERVING = """if True:
        import gc, torch
        is_main = lambda: threading.current_thread() is threading.main_thread()
        class Layer(torch.nn.Linear):
            def forward(self, _):
                time.sleep(0.001)
        def serve(layer):
            while True:
                layer(None)
        for _ in range(3):
            threading.Thread(target=serve, args=[Layer(1, 1)], daemon=True).start()"""


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_python_calls_are_recorded_whatever_other_threads_do_meanwhile(cluster, disturbance):
    agent, job = start(cluster, "pytorch")
    assert job.tell(f"exec({SERVING + DISTURBANCES[disturbance]!r})") == "None"
    for _ in range(15):
        begin(agent, job, python_tracer_level=1)
        job.tell(OUTLAST_A_COLLECTION)
        assert any("worker.py" in name for name in names_in(end(agent)))
        job.tell(OUTLAST_A_COLLECTION)
    assert job.tell("gc.isenabled(), round(sys.getswitchinterval(), 4)") == "(True, 0.005)"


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
def test_a_child_forked_during_a_capture_can_profile_itself(cluster, options):
    agent, job = start(cluster, "pytorch")  # A fork beside busy threads is a risk of its own.
    begin(agent, job, **options)
    child = "os._exit(job.start_own() or 7 * job.stop_own())"
    assert job.tell(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {child}, 0)[1])") == "7"


def test_a_child_that_cannot_record_pytorch_says_so(agent, job):
    record(agent, job)
    faults = "__import__('xbaton_agent')._hook.calls._hook._describe()['warnings']"
    child = f"os._exit(7 * ('before a fork' in {faults}[0]))"
    assert job.tell(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {child}, 0)[1])") == "7"


SIGNALLED = """if True:
    import signal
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
    print("armed", flush=True)
    try:
        while getattr(job.torch.autograd, call) is signalled:
            job.work()
    except BaseException as error:
        print(repr(error), flush=True)"""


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
    answer = agent.capture(1000, **ALL_THREADS if "toggle" in call else {})
    raised = "KeyboardInterrupt()" if handler == "interrupts" else """TimeoutError("the job's")"""
    assert job.next_line() == raised
    assert job.next_line() == "None"
    assert (answer["status"], "was interrupted" in answer["error"]) == ("failed", True)


def test_a_signal_handler_can_start_the_jobs_profiler_while_ours_stops(agent, job):
    signal_after(job, "_disable_profiler", "profiles")
    assert agent.capture(1000)["status"] == "busy"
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


def test_its_own_json_is_kept_for_its_own_tools_and_agrees_with_the_xspace(cluster):
    agent = cluster.agent()
    cluster.run("pytorch", "--loaders", "spawn", socket=agent.socket).wait_until_ready()
    result = cluster.capture(agent, "--steps", 2, duration=None)
    (source,) = result.sources
    trace = json.loads(gzip.decompress((result.root / source["kineto_file"]).read_bytes()))
    theirs = sorted(
        trace["baseTimeNanoseconds"] + round(event["ts"] * 1000)
        for event in trace["traceEvents"]
        if event["name"] == "aten::addmm"
    )
    events = events_of(load(result.files[0]))
    ours = sorted(event.start_ns for event in events if event.name == "aten::addmm")
    assert len(ours) == 2 * 2
    assert theirs == pytest.approx(ours, abs=2, rel=0)
    assert not agent.spooled()


def test_its_own_json_has_the_ranks_and_steps_that_its_tools_need(cluster):
    agents = [cluster.agent(name=f"w{number}") for number in range(3)]
    places = [{"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, {}, {}]
    jobs = [
        cluster.run("pytorch", socket=agent.socket, env=place)
        for agent, place in zip(agents, places, strict=True)
    ]
    for job in jobs:
        job.wait_until_ready()
    capture = cluster.start_capture(*agents, duration="0")
    for job in jobs:
        wait_for(lambda job=job: job.tell(IS_RECORDING) == "True")
        job.tell("0")
    capture.process.send_signal(signal.SIGINT)
    result, ranks = capture.result(), []
    for source in result.sources:
        trace = json.loads(gzip.decompress((result.root / source["kineto_file"]).read_bytes()))
        ranks.append(trace["distributedInfo"]["rank"])
        events = trace["traceEvents"]
        losses = [event["ts"] for event in events if event["name"] == "aten::randn"]
        steps = {
            event["name"]: sum(0 <= at - event["ts"] < event["dur"] for at in losses)
            for event in events
            if event["name"].startswith("ProfilerStep#")
        }
        numbers = range(source["first_step"], source["first_step"] + source["steps"])
        assert steps == {f"ProfilerStep#{number}": 1 for number in numbers}
    assert ranks == [1, 2, 3]
    assert [source["kineto_rank"] for source in result.sources] == [None, 2, 3]
