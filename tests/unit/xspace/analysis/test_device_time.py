"""Where a device's time goes, why it idles, and which ops its kernels belong to."""

import random
from dataclasses import astuple

import numpy as np
import pytest

from tests.support.device_traces import GPU, LOADER, NCCL, Trace
from tests.support.sampling import counts
from tests.support.traces import EPOCH_NS, built, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._analysis.report import IdleCauses, KernelCost
from xbaton_xspace._merge.merge import MergeInput, merge

TPU = {"plane": "/device:TPU:0", "line": "XLA Ops"}
DIMS = "Input Dims"


def device_of(trace, folder):
    return trace.read(folder).profile.device_report


def times_of(device):
    return device.compute_ms, device.exposed_communication_ms, device.copy_ms, device.idle_ms


def test_each_instant_counts_for_the_first_of_compute_communication_and_copies(tmp_path):
    trace = Trace().device("gemm", 0, 40).device("relu", 30, 50, "Stream #8")
    trace.device(NCCL, 40, 80, "Stream #9").device("Memcpy DtoH", 70, 85, "Stream #10")
    device = device_of(trace, tmp_path)
    assert times_of(device) == (50, 30, 5, 15)
    assert device.overlap_percent == 25


def test_there_is_no_overlap_without_communication(tmp_path):
    assert device_of(Trace().device("gemm", 0, 40), tmp_path).overlap_percent is None


def test_kernels_that_overlap_on_one_stream_all_count(tmp_path):
    trace = Trace().device("first", 0, 40).device("second", 30, 70)
    assert device_of(trace, tmp_path).compute_ms == 70


def test_the_summaries_beside_a_stream_are_no_work(tmp_path):
    trace = Trace().device("gemm", 0, 40).device("forward", 0, 90, "Stream #7 annotations")
    trace.device("backward", 50, 95, "Stream #7 annotations").device("jit_f", 0, 90, "XLA Modules")
    assert times_of(device_of(trace, tmp_path)) == (40, 0, 0, 60)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Memset (Device)", "Stream #7"),
        ("MemcpyH2D", "Stream #14(MemcpyH2D)"),
        ("memcpy32_post", "Stream #7"),
        ("__amd_rocclr_copyBuffer.kd", "Stream #17(Kernel)"),
        ("__amd_rocclr_fillBufferAligned", "Stream #0"),
        ("CopyHostToDevice", "Stream #0"),
    ],
)
def test_copies_are_known_on_cuda_and_rocm(tmp_path, name, line):
    trace = Trace().device("copy_fusion", 0, 40).device(name, 40, 50, line)
    assert times_of(device_of(trace, tmp_path)) == (40, 0, 10, 50)


def test_a_tpus_loop_holds_compute_copies_collectives_and_infeed(tmp_path):
    trace = Trace().device("%while.1 = (f32[8]) while(...)", 0, 90, **TPU)
    trace.device("infeed.2", 0, 20, **TPU).device("fusion.3", 20, 60, **TPU, tf_op="jit(f)/dot:")
    trace.device("copy-done.4", 60, 65, **TPU).device("all-reduce.5", 65, 80, **TPU)
    profile = trace.host("PjitFunction(f)", 80, 100).read(tmp_path).profile
    assert times_of(profile.device_report) == (40, 15, 5, 40)
    assert profile.device_report.idle == IdleCauses(20, 10, 0, 0, 10)
    assert [(each.name, each.op) for each in profile.kernels] == [
        ("fusion.3", "jit(f)/dot"),
        ("all-reduce.5", None),
        ("copy-done.4", None),
    ]


def test_each_device_is_reported_in_natural_order(tmp_path):
    trace = Trace()
    for number in 10, 2:
        trace.device("gemm", 0, number, plane=f"/device:GPU:{number}")
    found = [(each.name, each.compute_ms) for each in trace.read(tmp_path).profile.devices]
    assert found == [("/device:GPU:2", 2), ("/device:GPU:10", 10)]


def late_kernel():
    """The device idles for the first 30 ms of each step."""
    return Trace().launch("gemm", 29.9, 30, 100)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (LOADER, "input_ms"),
        ("## data_load ##", "input_ms"),
        ("_compile.compile_inner (dynamo_timed)", "compilation_ms"),
        ("load", "other_ms"),
        ("upload_logs", "other_ms"),
        ("aten::linalg_svd", "other_ms"),  # It runs on the CPU, and launches nothing.
    ],
)
def test_idle_time_is_put_down_to_what_the_host_did(tmp_path, name, cause):
    idle = device_of(late_kernel().annotation(name, 0, 29.9), tmp_path).idle
    assert getattr(idle, cause) == pytest.approx(29.9, abs=0.25)


def test_a_sleep_between_bursts_of_launches_is_not_launching(tmp_path):
    trace = Trace(step_ms=5).tiny_kernels(0, 2).tiny_kernels(3, 4)
    idle = device_of(trace, tmp_path).idle
    assert (idle.launch_ms, idle.other_ms) == pytest.approx((2.5, 2.2), abs=0.1)


def test_gaps_between_queued_kernels_are_not_the_hosts_doing(tmp_path):
    trace = Trace().launch("first", 0, 0.1, 50).launch("second", 0.2, 55, 100)
    idle = device_of(trace.annotation(LOADER, 40, 60), tmp_path).idle
    assert (idle.input_ms, idle.other_ms) == pytest.approx((0, 5), abs=0.1)


@pytest.mark.parametrize("runtime", ["cuda", "hip"])
def test_the_launch_after_a_wait_for_the_device_is_put_down_to_that_wait(tmp_path, runtime):
    call = f"{runtime}LaunchKernel"
    trace = Trace().launch("first", 0, 0.1, 50, call=call)
    trace.host(f"{runtime}StreamSynchronize", 0.1, 50.4)
    trace.launch("second", 50.5, 50.6, 100, call=call)
    assert device_of(trace, tmp_path).idle.synchronisation_ms == pytest.approx(0.5)


def test_a_sleep_after_a_wait_for_the_device_is_no_synchronisation(tmp_path):
    trace = Trace().launch("first", 0, 0.1, 50).host("cudaDeviceSynchronize", 0.1, 50.1)
    idle = device_of(trace.launch("second", 80, 80.1, 100), tmp_path).idle
    assert idle.other_ms == pytest.approx(30, abs=0.2)


def test_a_runtimes_own_thread_that_waits_holds_nothing_up(tmp_path):
    trace = late_kernel().host("cuStreamSynchronize", 0, 100, "callbacks")
    assert device_of(trace, tmp_path).idle.synchronisation_ms == 0


@counts(10, 100)
def test_the_parts_add_up_and_agree_with_a_count_of_every_millisecond(tmp_path, count):
    on_device = ["gemm", NCCL, "Memcpy HtoD"]
    on_host = [LOADER, "dynamo", "aten::mm", "cudaStreamSynchronize", "cudaLaunchKernel", "other"]
    for seed in range(count):
        chance, trace, firsts = random.Random(seed), Trace(steps=3), np.full(300, 3)
        for _ in range(chance.randint(1, 25)):
            step, kind, start = chance.randrange(3), chance.randrange(3), chance.randrange(100)
            end, ids = start + chance.randint(1, 30), {"correlation_id": chance.randrange(9)}
            line = f"Stream #{chance.randrange(3)}"
            trace.device(on_device[kind], start, end, line, only=[step], **ids)
            covered = firsts[100 * step + start : 100 * step + end]
            np.minimum(covered, kind, out=covered)
            start = chance.uniform(0, 70)
            trace.host(chance.choice(on_host), start, start + chance.uniform(0, 30), **ids)
        device = device_of(trace, tmp_path)
        assert times_of(device) == pytest.approx(np.bincount(firsts, minlength=4) / 3, abs=1e-3), (
            seed
        )
        assert sum(astuple(device.idle)) == pytest.approx(device.idle_ms, abs=1e-3), seed
        assert min(astuple(device.idle)) >= 0, seed


def two_shapes():
    trace = Trace().host("aten::linear", 0, 1, **{DIMS: "[[1]]"})
    trace.launch("gemm", 0.1, 1, 11, **{DIMS: "[[8, 8]]"})
    trace.launch("gemm", 0.3, 11, 21, **{DIMS: "[[8, 8]]"})
    return trace.launch("gemm", 0.5, 21, 51, **{DIMS: "[[64, 8]]"}).device("orphan", 60, 61)


TWO_SHAPES = [
    KernelCost("gemm", "aten::mm", "[[64, 8]]", 1, 30),
    KernelCost("gemm", "aten::mm", "[[8, 8]]", 2, 20),
    KernelCost("orphan", None, None, 1, 1),
]


def test_kernels_are_listed_by_their_innermost_op_and_its_shapes(tmp_path):
    assert two_shapes().read(tmp_path).profile.kernels == TWO_SHAPES


def test_kernels_keep_their_ops_in_a_merged_file(tmp_path):
    paths = [save(built(two_shapes().builder), tmp_path / f"{name}.xplane.pb") for name in "ab"]
    merge([MergeInput(path, path.name[0]) for path in paths], merged := tmp_path / "m.xplane.pb")
    report, _ = analyse_paths([merged])
    assert [source.kernels for source in report.sources] == [TWO_SHAPES] * 2


def test_a_kernel_keeps_its_op_when_the_launch_comes_megabytes_later(tmp_path):
    trace = Trace(steps=1).host("aten::conv2d", 0, 50).device("conv", 50, 60, correlation_id=1)
    for number in range(100):
        trace.host("aten::empty", number / 10, number / 10 + 0.05, padding="x" * 10_000)
    trace.host("cudaLaunchKernel", 49, 49.5, correlation_id=1)
    assert [each.op for each in trace.read(tmp_path).profile.kernels] == ["aten::conv2d"]


def test_xlas_kernels_are_listed_by_instruction(tmp_path):
    trace = Trace().device("Cijk_Ailk", 0, 10, hlo_op="conv.1")
    trace.device("Cijk_Ailk", 10, 30, hlo_op="conv.2")
    found = [(each.op, each.ms) for each in trace.read(tmp_path).profile.kernels]
    assert found == [("conv.2", 20), ("conv.1", 10)]


def test_only_the_largest_kernels_are_listed(tmp_path):
    trace = Trace(steps=1, step_ms=200)
    for number in range(120):
        trace.device(f"kernel{number}", number, number + (number + 1) / 200)
    names = [each.name for each in trace.read(tmp_path).profile.kernels]
    assert names == [f"kernel{number}" for number in range(119, 19, -1)]


def test_memory_is_the_peak_of_pytorchs_counter(tmp_path):
    trace = Trace().device("gemm", 0, 10)
    for at_ns, size_bytes in enumerate([5e9, 7e9, 6e9]):
        trace.builder.plane(GPU).count("Memory allocated", EPOCH_NS + at_ns, size_bytes, "bytes")
        trace.builder.plane(GPU).count("Memory reserved", EPOCH_NS + at_ns, 9e9, "bytes")
    assert device_of(trace, tmp_path).memory_bytes == 7 * 10**9


def test_memory_is_the_peak_of_the_devices_own_allocator_in_xla(tmp_path):
    trace = Trace().device("gemm", 0, 10).device("gemm", 0, 10, plane="/device:GPU:1")
    for name, size_bytes in ("GPU_0_bfc", 70), ("GPU_0_bfc", 8), ("xla_gpu_host_bfc", 900):
        trace.host("MemoryAllocation", 1, 1, allocator_name=name, bytes_allocated=size_bytes)
    assert [each.memory_bytes for each in trace.read(tmp_path).profile.devices] == [70, None]


@pytest.mark.samples
def test_a_real_process_with_eight_gpus_shows_all_of_them(gpu_sample):
    (source,) = analyse_paths([gpu_sample])[0].sources
    assert [each.name for each in source.devices] == [f"/device:GPU:{n}" for n in range(8)]
    assert all(each.compute_ms and each.memory_bytes for each in source.devices)
