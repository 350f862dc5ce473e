"""What must hold for each loop in loops.py. `loops` is a fixture made by `loops_fixture`."""

import json
import re
from collections import Counter

import pytest

from tests.support.direct import DirectAgent
from tests.support.hooked import STRICT_HEAP
from tests.support.processes import HERE, Cluster, Worker

# Enough for a new loop's optimizer and thread to take over from the last one's.
WARM_UP = 30
STEPS = 4
COMPILING = re.compile(r"_compile\..*compile_inner ")
EAGER = [
    "plain",
    "accumulation",
    "two_optimizers",
    "optimizer_within_optimizer",
    "in_backward",
    "in_nested_backward",
    "zero",
    "zero_3",
    "new_parameters",
    "no_autograd",
]
COMPILED = [
    "compiled_optimizer",
    "two_compiled_optimizers",
    "compiled_iteration",
    "optimizer_as_one_graph",
]


class Loops:
    def __init__(self, cluster, python):
        self.python, socket = python, cluster.new_socket()
        self.agent = cluster.enter_context(DirectAgent(socket))
        self.job = cluster.run(python, HERE / "loops.py", socket=socket, env=STRICT_HEAP)
        self.tell = self.job.wait_until_ready().tell

    def order(self, steps=STEPS, **options):
        """Have the steps after the next one recorded. The job makes none until it is told to."""
        first = self.agent.ask("check")["step"] + 1
        self.agent.order(600_000, range(first, first + steps), **options)
        self.agent.ask("clock")

    def record(self, run="run", **options):
        self.order(**options)
        self.tell(f"{run}({STEPS + 2})")
        return self.agent.answer()


def loops_fixture(pythons):
    """`pythons` gives, by the name of an environment, a function that returns its Python."""

    @pytest.fixture(scope="module", params=pythons)
    def loops(request, tmp_path_factory):
        with Cluster(tmp_path_factory.mktemp("loops")) as cluster:
            started = Loops(cluster, pythons[request.param]())
            yield started
            assert started.job.exit() == 0, started.job.log.read_text()[-4000:]

    return loops


def names_in(answer):
    assert "error" not in answer, answer["error"]
    return Counter(event["name"] for event in json.loads(answer["kineto"])["traceEvents"])


class LoopChecks:
    @pytest.mark.parametrize("loop", EAGER + COMPILED)
    def test_n_steps_are_n_iterations(self, loops, loop):
        loops.tell(f"use({loop}) or run({WARM_UP})")
        answer = loops.record()
        assert (names_in(answer)["aten::neg_"], answer["steps"]) == (STEPS, STEPS)

    def test_the_hook_adds_no_graph_and_no_graph_break(self, loops, cluster):
        bare = cluster.start(Worker, [loops.python, HERE / "loops.py"], None).wait_until_ready()
        loops.tell("torch._dynamo.reset() or torch._dynamo.utils.counters.clear()")
        for loop in COMPILED:
            bare.tell(f"use({loop}) or run({WARM_UP + STEPS + 2})")
            loops.tell(f"use({loop}) or run({WARM_UP})")
            loops.record()
        assert loops.tell("compiler_counts()") == bare.tell("compiler_counts()")

    def test_compiling_shows_as_it_does_under_its_own_profiler(self, loops):
        loops.tell(f"use(recompiling) or run({WARM_UP})")
        names = names_in(loops.record())
        assert sum(n for name, n in names.items() if COMPILING.match(name)) == STEPS
        assert loops.tell("torch.autograd.profiler._is_profiler_enabled") == "False"

    @pytest.mark.parametrize("options", [{}, {"python_tracer_level": 1}], ids=["ops", "stacks"])
    def test_a_loop_on_another_thread_is_recorded_alone_until_that_thread_ends(
        self, loops, options
    ):
        loops.tell(f"use(in_backward) or (trainer := Trainer()).make({WARM_UP})")
        answer = loops.record("trainer.make", **options)
        assert (names_in(answer)["aten::neg_"], answer["warnings"]) == (STEPS, [])
        loops.order(1000, **options)
        loops.tell("trainer.make(3) or BATCH.cumsum(0) is None or trainer.end()")
        answer = loops.agent.answer()
        assert (names_in(answer)["aten::neg_"], names_in(answer)["aten::cumsum"]) == (2, 0)
        assert answer["warnings"] == ["the thread that made the steps ended during the capture"]

    def test_a_process_exits_cleanly_while_its_daemon_thread_is_recorded(self, loops, cluster):
        other = Loops(cluster, loops.python)
        other.tell("use(plain) or (trainer := Trainer()).make(3)")
        other.order(1000)
        other.tell("trainer.make(3)")
        assert other.job.exit() == 0, other.job.log.read_text()[-4000:]
        assert other.agent.answer()["status"] == "lost"

    def test_a_profiler_that_pytorch_drops_fails_only_the_capture(self, loops):
        """It starts within a backward pass, as it would within a callback that we cannot see."""
        loops.tell(f"use(in_backward) or run({WARM_UP})")
        loops.order()
        loops.tell("run_hiding_backward(2)")
        loops.tell(f"run({STEPS})")
        assert "PyTorch dropped its profiler" in loops.agent.answer()["error"]
        loops.tell("run(1)")
        assert names_in(loops.record())["aten::neg_"] == STEPS
