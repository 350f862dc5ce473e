"""A healthy verdict needs evidence: a wait that goes unrecognised must not hide a late rank."""

import gzip
import json
from dataclasses import replace

import pytest

from tests.support.kineto import span, text_of
from tests.support.late_jobs import MS, UNTRACED, random_job, write
from tests.support.sampling import counts
from tests.support.traces import EPOCH_NS, built, load, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.devices import NO_DEVICE_EVENTS
from xbaton_xspace._merge.merge import MergeInput, merge

PLAIN_JOB = replace(
    random_job(0, is_late=False),
    ranks=4,
    steps=6,
    layers=1,
    devices=1,
    work="gemm",
    wait="ncclDevKernel_AllReduce(int)",
    load="load",
    load_ms=10,
    work_ms=80,
    transfer_ms=10,
    ends_in_collective=True,
    knows_ranks=False,
    noise=0,
)
LATE_JOB = replace(PLAIN_JOB, late_ranks=(2,), lateness=0.3)


def analysed(paths):
    return analyse_paths(paths)[0]


def named(report):
    return [each.source for each in report.stragglers]


@counts(6, 120)
def test_a_job_with_a_rank_a_fifth_late_is_never_healthy(tmp_path, count):
    jobs = [random_job(seed, is_late=True) for seed in range(count)]
    assert [job for job in jobs if analysed(write(job, tmp_path)).verdict == "healthy"] == []


@counts(4, 40)
def test_a_job_without_a_late_rank_is_healthy_whatever_its_wait_is_called(tmp_path, count):
    jobs = (random_job(seed, is_late=False) for seed in range(count))
    traced = [replace(job, load="load", wait=job.wait or "exchange") for job in jobs]
    assert [job for job in traced if analysed(write(job, tmp_path)).verdict != "healthy"] == []


def device_job(folder, wait_name, wait_stats, work_name="fusion.1", device="TPU"):
    """Rank 2 works for 80 ms of each 100 ms step, and the others for 50. All then wait."""
    paths = []
    for rank in range(4):
        trace, work_ns = TraceBuilder(), (80 if rank == 2 else 50) * MS
        line = trace.plane(f"/device:{device}:0").line(
            "XLA Ops" if device == "TPU" else "Stream #7"
        )
        for step in range(5):
            start_ns = EPOCH_NS + step * 100 * MS
            trace.plane().line("main").add("train", start_ns, 100 * MS, step_stats(step))
            line.add(work_name, start_ns, work_ns)
            line.add(wait_name, start_ns + work_ns, 99 * MS - work_ns, wait_stats)
            line.add("all-gather.9", start_ns + 99 * MS, MS // 4)
        paths.append(save(built(trace), folder / f"w{rank}.xplane.pb"))
    return paths


@pytest.mark.parametrize(
    ("name", "stats"),
    [
        ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 4>(vllm::RankData*, int)", {}),
        ("void deep_ep::internode::notify_dispatch<false, 8>(int const*, int*)", {}),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", {}),
        ("void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot<4>(P)", {}),
        ("c10d::symmetric_memory::barrier_kernel(unsigned int**, int)", {}),
        ("vendor_kernel_17", {"Collective name": "allreduce"}),
        ("vendor_kernel_17", {"hlo_op": "all-reduce-start.3"}),
    ],
)
def test_the_late_rank_is_named_when_its_peers_wait_in_a_gpu_kernel(tmp_path, name, stats):
    assert named(analysed(device_job(tmp_path, name, stats, device="GPU"))) == ["w2"]


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("%async-collective-done.4 = f32[8] fusion(%p)", "custom fusion"),
        ("%fusion.12 = f32[8] fusion(%p)", "all-reduce-scatter fusion"),
        ("%fusion.12 = f32[8] fusion(%p)", "all-gather fusion"),
        ("%gathered.2 = f32[8] all-gather-done(%p)", "all-gather-done"),
        ("%recv-done.1 = f32[8] recv-done(%p)", "host recv-done"),
        ("recv-done", ""),
        ("barrier-cores", ""),
    ],
)
def test_the_late_rank_is_named_when_its_peers_wait_in_a_tpu_op(tmp_path, name, category):
    assert named(analysed(device_job(tmp_path, name, {"hlo_category": category}))) == ["w2"]


@pytest.mark.parametrize(
    "name",
    [
        "triton_poi_fused_add_all_reduce_wait_tensor_3",
        "void softmax_kernel<BlockAllReduce<float>>(float*)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "all_gather_matmul_kernel",
    ],
)
def test_a_kernel_that_only_mentions_a_collective_is_work(tmp_path, name):
    paths = device_job(tmp_path, "ncclDevKernel_AllReduce()", {}, work_name=name, device="GPU")
    assert named(analysed(paths)) == ["w2"]


def test_a_kernel_in_an_anonymous_namespace_is_listed_by_its_name(tmp_path):
    name = "void (anonymous namespace)::two_shot_all_reduce_kernel<float>(int)"
    report = analysed(device_job(tmp_path, name, {}, device="GPU"))
    assert report.collectives[0].name == "two_shot_all_reduce_kernel"


def test_with_an_unknown_kernel_the_headline_shows_what_differs(tmp_path):
    assert analysed(write(replace(LATE_JOB, wait="exchange"), tmp_path)).headline == (
        "Cannot tell: the steps take equally long, but w2 spends 30 ms more of each in gemm than "
        "its peers, and 30 ms less in exchange; they may wait for each other in something that is "
        "not known as a wait."
    )


def test_gaps_that_end_as_the_late_rank_arrives_are_waits(tmp_path):
    job = replace(LATE_JOB, devices=0, work="aten::mm", wait=UNTRACED)
    (finding,) = analysed(write(job, tmp_path)).findings
    assert (finding.kind, finding.sources, finding.gain_ms) == ("slow_rank", ["w2"], 30)


def test_much_untraced_time_is_not_healthy(tmp_path):
    report = analysed(write(replace(PLAIN_JOB, load=UNTRACED, load_ms=90), tmp_path))
    assert report.verdict == "unknown"
    assert "the sources keep pace, but nothing is traced for 50% of each step" in report.notes[0]


def test_a_little_untraced_time_is_healthy(tmp_path):
    assert analysed(write(replace(PLAIN_JOB, load=UNTRACED), tmp_path)).verdict == "healthy"


def test_a_delay_spread_over_more_kernels_than_a_report_lists_is_not_healthy(tmp_path):
    paths = []
    for rank, work_us in enumerate((200, 200, 240)):
        line = (trace := TraceBuilder()).plane("/device:GPU:0").line("Stream #7")
        for step in range(4):
            start_ns = EPOCH_NS + step * 100 * MS
            trace.plane().line("main").add("train", start_ns, 100 * MS, step_stats(step))
            for layer in range(400):
                at_ns = start_ns + layer * 250_000
                line.add(f"fusion.{layer}", at_ns, work_us * 1000)
                line.add(f"exchange.{layer}", at_ns + work_us * 1000, (250 - work_us) * 1000)
        paths.append(save(built(trace), tmp_path / f"w{rank}.xplane.pb"))
    assert "of each differently from its peers" in analysed(paths).headline


def test_a_wait_that_spins_beside_the_work_does_not_hide_it(tmp_path):
    paths = []
    for rank, work_ms in enumerate((50, 50, 80)):
        plane = (trace := TraceBuilder()).plane("/device:GPU:0")
        for step in range(5):
            start_ns = EPOCH_NS + step * 100 * MS
            trace.plane().line("main").add("train", start_ns, 100 * MS, step_stats(step))
            plane.line("Stream #1").add("spin", start_ns, 100 * MS)
            plane.line("Stream #2").add("gemm", start_ns + MS, work_ms * MS)
        paths.append(save(built(trace), tmp_path / f"w{rank}.xplane.pb"))
    assert analysed(paths).verdict == "unknown"


def test_ranks_that_wait_for_a_source_without_peers_are_not_healthy(tmp_path):
    paths = write(LATE_JOB, tmp_path)
    space = load(paths[2])
    for metadata in (each for plane in space.planes for each in plane.event_metadata.values()):
        metadata.name = metadata.name.replace("train", "fit")
    save(space, paths[2])
    report = analysed(paths)
    assert report.verdict == "unknown"
    assert "all wait for at least 31% of each step" in report.notes[0]


@pytest.mark.samples
@pytest.mark.parametrize("stage", range(4))
def test_the_two_ranks_of_a_real_pipeline_stage_are_healthy(gpu_sample, tmp_path, stage):
    for rank in 2 * stage, 2 * stage + 1:
        packed = gpu_sample.parent / f"heavy-last-stage/rank{rank}.json.gz"
        trace = json.loads(gzip.decompress(packed.read_bytes()))
        del trace["distributedInfo"]
        (tmp_path / f"rank{rank}.json").write_text(json.dumps(trace))
    assert analysed([tmp_path]).verdict == "healthy"


def host_side_only(folder, *names, **members):
    """Two ranks' Kineto files without device events. Each step is one op, with `names` inside."""
    events = []
    for step in range(5):
        events += [span(f"ProfilerStep#{step}", step * 1000, 1000, "user_annotation")]
        events += [span(name, step * 1000, 990 - n) for n, name in enumerate(["aten::mm", *names])]
    for rank in range(2):
        (folder / f"w{rank}.json").write_text(text_of(events, **members))
    return [folder]


GPUS = [{"id": 0, "name": "NVIDIA H100"}]


@pytest.mark.parametrize(
    ("names", "members"),
    [
        (["cudaLaunchKernel"], {}),
        (["hipGraphLaunch"], {}),
        (["nccl:all_reduce"], {}),
        (["xla::mark_step"], {}),
        ([], {"distributedInfo": {"backend": "xla"}}),
        ([], {"deviceProperties": GPUS}),
    ],
)
def test_files_that_show_a_device_but_none_of_its_events_get_no_verdict(tmp_path, names, members):
    report = analysed(host_side_only(tmp_path, *names, **members))
    assert report.headline.startswith("Cannot tell: no device events were recorded for w0, w1")


@pytest.mark.parametrize(
    "members",
    [{"deviceProperties": []}, {"deviceProperties": GPUS, "distributedInfo": {"backend": "gloo"}}],
)
def test_a_job_on_cpus_needs_no_device_events(tmp_path, members):
    assert analysed(host_side_only(tmp_path, **members)).verdict == "healthy"


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_agents_warning_of_missing_device_events_leaves_no_verdict(tmp_path, is_merged):
    paths = write(replace(LATE_JOB, devices=0, work="aten::mm", wait="gloo:barrier"), tmp_path)
    for path in paths:
        (space := load(path)).warnings.append(NO_DEVICE_EVENTS)
        save(space, path)
    if is_merged:
        merge(
            [MergeInput(path, path.name[:2], "host") for path in paths], tmp_path / "all.xplane.pb"
        )
        paths = [tmp_path / "all.xplane.pb"]
    assert analysed(paths).headline.startswith("Cannot tell: no device events were recorded")


def test_ranks_that_lack_the_device_events_of_their_peers_leave_no_verdict(tmp_path):
    paths = write(PLAIN_JOB, tmp_path)
    for path in paths[2:]:
        space = load(path)
        space.planes.remove(next(each for each in space.planes if "device" in each.name))
        save(space, path)
    assert "no device events were recorded for w2, w3" in analysed(paths).headline
