"""What holds a whole job back: input, launching and compiling."""

import pytest

from tests.support.device_traces import LOADER, NCCL, Trace
from xbaton_xspace._analysis.compare.findings.bottlenecks import find_bottlenecks, find_busy_host
from xbaton_xspace._analysis.report import Place

COMPILE = "_compile.compile_inner (dynamo_timed)"


@pytest.fixture
def findings(tmp_path):
    def find(*traces, has_fault=False):
        sources = [each.read(tmp_path, f"w{rank}") for rank, each in enumerate(traces)]
        return find_bottlenecks(sources, has_fault=has_fault)

    return find


def gains(found):
    return {each.kind: each.gain_ms for each in found}


def on_cpu(steps=4):
    """The first 30 ms of each step are left to the test."""
    return Trace(steps).host("aten::mm", 30, 99).host("gloo:all_reduce", 99, 100, "gloo")


def loading(ms):
    return on_cpu().annotation(LOADER, 0, ms)


def test_a_slow_loader_is_named_with_its_line_and_its_ops_count_as_input(findings):
    trace = loading(30).host("aten::stack", 5, 25).frame("main", "train.py", 0, 100)
    [found] = findings(trace.frame("decode", "data.py", 2, 28))
    assert (found.kind, found.sources, found.cost_ms, found.gain_ms) == ("input_bound", [], 30, 30)
    assert found.where == [Place("decode", "data.py", 7), Place("main", "train.py", 7)]
    assert found.text == f"The job waits for input for 30 ms a step (30% of 100 ms), in {LOADER}."


@pytest.mark.parametrize(
    ("loads_ms", "expected"),
    [
        ([9], {"input_bound": 9}),
        ([3], {}),
        ([1, 30], {}),
        ([1, 1, 30], {}),
        ([20, 20, 30], {"input_bound": 20}),
    ],
)
def test_input_counts_as_far_as_most_sources_share_it(findings, loads_ms, expected):
    assert gains(findings(*map(loading, loads_ms))) == expected


def test_input_costs_only_the_time_in_which_the_device_has_nothing_to_run(findings):
    trace = Trace().annotation(LOADER, 20, 80).device("gemm", 0, 60).device("gemm", 80, 100)
    assert gains(findings(trace)) == {"input_bound": 20}


def test_a_tpus_infeed_is_input(findings):
    tpu = {"plane": "/device:TPU:0", "line": "XLA Ops"}
    trace = Trace().device("infeed.1", 0, 25, **tpu).device("fusion.2", 25, 100, **tpu)
    assert gains(findings(trace)) == {"input_bound": 25}


@pytest.mark.parametrize(
    ("name", "thread"),
    [
        ("IteratorGetNext:IteratorGetNext", "tf_Compute/12"),
        ("IteratorGetNextOp::DoCompute", "tf_data_iterator_get_next/8"),
    ],
)
def test_tensorflows_iterator_is_input_on_an_executors_thread(findings, name, thread):
    trace = on_cpu().host(name, 0, 30, thread)
    assert gains(findings(trace)) == {"input_bound": 30}


def test_a_loader_in_a_background_thread_costs_nothing(findings):
    trace = on_cpu().annotation(LOADER, 0, 90, line="prefetch").host("aten::cat", 1, 9, "prefetch")
    assert findings(trace) == []


def test_one_long_fetch_is_left_to_be_called_a_stall(findings):
    assert findings(on_cpu().annotation(LOADER, 0, 30, only=[2])) == []


@pytest.mark.parametrize(
    ("function", "file", "is_input"),
    [
        ("__next__", "/env/site-packages/torch/utils/data/dataloader.py", True),
        ("__next__", "tensorflow/python/data/ops/iterator_ops.py", True),
        ("__next__", "grain/_src/python/dataset/dataset.py", True),
        ("__iter__", "datasets/iterable_dataset.py", True),
        ("map", "datasets/arrow_dataset.py", False),
        ("__iter__", "/mnt/datasets/train.py", False),
    ],
)
def test_a_loaders_frames_show_input(findings, function, file, is_input):
    found = findings(on_cpu().frame(function, file, 0, 30, level=2), has_fault=True)
    assert gains(found) == ({"input_bound": 30} if is_input else {})


@pytest.mark.parametrize("name", ["load_batch", "next_batch", "## data_load ##", "DataLoading"])
def test_input_is_guessed_from_a_name_and_the_evidence_says_so(findings, name):
    [found] = findings(on_cpu().annotation(name, 0, 30))
    assert f"{name} is taken for input by its name" in found.evidence[1]


@pytest.mark.parametrize("name", ["load", "load_state_dict", "get_batch_size", "upload_data"])
def test_other_names_are_no_input(findings, name):
    assert findings(on_cpu().annotation(name, 0, 30).frame(name, "load_batch.py", 0, 30)) == []


def test_on_a_cpu_a_guess_gives_way_to_a_fault(findings):
    assert findings(on_cpu().frame("load_batch", "train.py", 0, 30), has_fault=True) == []


def test_with_a_device_a_guess_stands_beside_a_fault(findings):
    trace = Trace().frame("load_batch", "train.py", 0, 30).device("gemm", 30, 100)
    assert gains(findings(trace, has_fault=True)) == {"input_bound": 30}


def test_a_servers_wait_for_requests_is_no_input(findings):
    trace = Trace().host("idle", 0, 80, "MainThread spans").host("aten::mm", 80, 100)
    assert findings(trace.frame("next_batch", "serve.py", 0, 80)) == []


def test_a_servers_untraced_time_between_requests_is_not_guessed_to_be_input(findings):
    trace = Trace(step_name="step").host("aten::mm", 80, 100)
    assert findings(trace.frame("next_batch", "serve.py", 0, 80)) == []


def test_a_loop_without_an_optimizer_that_loads_between_its_steps_is_input_bound(findings):
    trace = Trace(step_name="step").host("aten::mm", 80, 100)
    assert gains(findings(trace.frame("load_batch", "train.py", 0, 80))) == {"input_bound": 80}


def stage(load_ms, *transfers):
    trace = Trace().host("aten::mm", 50, 80)
    for number, name in enumerate(transfers):
        trace.host(name, 80 + 5 * number, 85 + 5 * number, "transfers", category="collective_comm")
    return trace.annotation(LOADER, 0, load_ms) if load_ms else trace


def test_in_a_pipeline_only_the_first_stages_input_counts(findings):
    later = [stage(load_ms, "gloo:recv", "gloo:send") for load_ms in (0, 0, 45)]
    found = findings(stage(20, "gloo:send", "gloo:recv"), *later)
    assert gains(found) == {"input_bound": 20}


def test_in_a_pipeline_with_batched_transfers_the_stages_that_load_count(findings):
    found = findings(*(stage(load_ms, "ncclDevKernel_SendRecv") for load_ms in (20, 0, 0)))
    assert gains(found) == {"input_bound": 20}


def compiling(steps):
    return on_cpu(6).annotation(COMPILE, 0, 30, only=steps)


def test_compiling_again_and_again_is_found_with_its_steps(findings):
    [found] = findings(compiling([0, 2, 5]))
    assert (found.kind, found.steps, found.gain_ms) == ("recompiling", [0, 2, 5], 15)
    assert "TORCH_LOGS=recompiles" in found.advice


@pytest.mark.parametrize("steps", [[3], [0, 1]])
def test_one_burst_of_compiling_does_not_recur(findings, steps):
    assert findings(compiling(steps)) == []


def test_one_rank_that_recompiles_is_not_the_whole_job(findings):
    assert findings(compiling([0, 2, 4]), compiling([])) == []


def test_ranks_that_compile_in_turn_each_hold_all_up(findings):
    assert gains(findings(compiling([0, 2, 4]), compiling([1, 3, 5]))) == {"recompiling": 30}


def test_jax_compiles_from_the_start_of_the_jitted_call(tmp_path):
    trace = Trace(3).host("PjitFunction(f)", 0, 40).host("PjitFunction(g)", 50, 90)
    trace.host("lower_sharding_computation", 10, 15, only=[1])
    trace.host("backend_compile_and_load", 16, 38, only=[1])
    assert trace.read(tmp_path).profile.overheads.compile_ns.tolist() == [0, 38e6, 0]


def test_a_compilers_frames_show_compiling_but_a_compiled_call_does_not(findings):
    trace = on_cpu().frame("compile_wrapper", "torch/_dynamo/eval_frame.py", 0, 99, level=2)
    trace.frame("_compile", "torch/_dynamo/convert_frame.py", 0, 30, level=2)
    assert gains(findings(trace)) == {"recompiling": 30}


def test_many_tiny_kernels_are_launch_bound_and_the_profilers_share_is_admitted(findings):
    [found] = findings(Trace(step_ms=4).tiny_kernels(0, 4))
    assert (found.kind, found.gain_ms) == ("launch_bound", pytest.approx(3.6, abs=0.1))
    assert "The profiler itself slows launching" in found.evidence[-1]


def test_a_device_that_waits_for_a_sleeping_host_is_not_launch_bound(findings):
    assert findings(Trace().launch("gemm", 50, 50.1, 100)) == []


def test_gaps_between_queued_kernels_are_not_launch_bound(findings):
    trace = Trace(step_ms=4).launch("first", 0, 0.1, 2)
    for number in range(1, 10):
        trace.launch("add", 0.3 * number, 1.9 + 0.2 * number, 2 + 0.2 * number)
    assert findings(trace) == []


def test_late_launches_count_while_a_collective_keeps_the_device_busy(findings):
    trace = Trace(step_ms=4).tiny_kernels(0, 4).device(NCCL, 0, 4, "Stream #9")
    assert gains(findings(trace)) == {"launch_bound": pytest.approx(3.6, abs=0.1)}


def ahead(ops):
    """A rank whose kernels are queued in good time, behind a collective that waits for a peer."""
    trace = Trace(step_ms=4).device(NCCL, 0, 3.9, "Stream #9")
    for number in range(ops):
        trace.launch("add", 0.2 * number, 7.9 + number / 200, 7.904 + number / 200)
    return trace


def test_equally_slow_hosts_are_launch_bound_though_only_the_hindmost_starves(findings):
    found = findings(Trace(step_ms=4).tiny_kernels(0, 4), ahead(20), ahead(20))
    assert gains(found) == {"launch_bound": pytest.approx(3.6, abs=0.1)}


def test_one_slow_host_does_not_make_the_job_launch_bound(findings):
    assert findings(Trace(step_ms=4).tiny_kernels(0, 4), ahead(1), ahead(1)) == []


@pytest.mark.parametrize(("idle_ms", "expected"), [(40, 40), (10, None)])
def test_a_device_that_idles_while_its_host_runs_other_code_names_that_code(
    tmp_path, idle_ms, expected
):
    trace = Trace().frame("log_metrics", "train.py", 0, idle_ms).device("gemm", idle_ms, 100)
    found = find_busy_host([trace.read(tmp_path)])
    assert (found and found.gain_ms) == expected
    assert not found or found.text.endswith("most of all in log_metrics (train.py:7).")
