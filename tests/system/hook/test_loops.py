"""Steps in PyTorch loops of many shapes. tests/stacks repeats these on other versions."""

import sys

import pytest

from tests.support.loop_checks import STEPS, LoopChecks, Loops, loops_fixture, names_in
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

loops = loops_fixture({"installed": lambda: sys.executable})


class TestLoop(LoopChecks):
    pass


def test_step_may_be_called_within_a_backward_pass(cluster):
    loops = Loops(cluster, sys.executable)
    hook = "register_post_accumulate_grad_hook(lambda _: __import__('xbaton_agent').step())"
    loops.tell(f"(model := new_model())[0].weight.{hook} and None")
    loops.tell("use(lambda: lambda: backward(model)) or run(3)")
    assert names_in(loops.record())["aten::neg_"] == STEPS


def test_an_evaluation_does_not_stop_the_profiler_within_a_backward_pass(loops):
    """Checkpointing calls modules there, and a module's call is where a paused job is stopped."""
    loops.tell("use(plain) or run(30)")
    loops.tell("(model := new_model()) and None")
    loops.order(1000)
    loops.tell("run(2)")
    loops.tell("(loss := checkpoint(model, BATCH, use_reentrant=False).sum()) is None")
    loops.agent.stop()
    wait_for(lambda: loops.tell("len(torch.nn.modules.module._global_forward_pre_hooks)") != "0")
    assert loops.tell("loss.backward() or torch.autograd._profiler_enabled()") == "True"
    loops.tell("model(BATCH) is None")
    assert names_in(loops.agent.answer())["aten::neg_"] == 1
