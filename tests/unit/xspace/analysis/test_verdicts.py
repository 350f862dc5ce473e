import numpy as np
import pytest

from tests.support.simulation import MS, simulate, slow
from tests.support.traces import EPOCH_NS, built, events_of, load, make_trace, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._analysis.compare.evidence import name_stragglers
from xbaton_xspace._analysis.significance import minus_peers
from xbaton_xspace._format.builder import TraceBuilder, step_stats


def analysed(paths):
    return analyse_paths(paths)[0]


def named(report):
    return {each.source: each.excess_ms for each in report.stragglers}


def about(ms):
    return pytest.approx(ms, rel=0.1)


@pytest.mark.parametrize("ranks", [2, 3, 8])
@pytest.mark.parametrize("kind", ["lock-step", "no collectives", "no steps marked"])
def test_the_slow_rank_is_named_with_its_cause_whatever_the_clocks_say(tmp_path, ranks, kind):
    settings = {"collectives": kind != "no collectives", "marked": kind != "no steps marked"}
    paths = simulate(tmp_path, ranks, extra=slow(1, 12), offsets_ms=[2500, -700], **settings)
    report = analysed(paths)
    assert (report.verdict, named(report)) == ("straggler", {"w1": about(12)})
    assert report.stragglers[0].cause.endswith("ms more in load")
    for source in report.sources:
        assert source.compute_ms == pytest.approx(20)
        assert source.rest_ms == about(92 if source.name == "w1" else 80)
    assert [(c.last, c.late_ms, c.measured_by) for c in report.collectives] == (
        [("w1", about(12), "durations")] if settings["collectives"] else []
    )


def test_two_slow_ranks_are_both_named_and_measured_against_the_healthy(tmp_path):
    report = analysed(simulate(tmp_path, extra=lambda rank, _: {1: 15, 3: 30}.get(rank, 0)))
    assert list(named(report).items()) == [("w3", about(30)), ("w1", about(15))]
    assert [round(each.excess_ms) for each in report.sources] == [0, 15, 0, 30]


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_rank_that_stalls_now_and_then_is_named(tmp_path, ranks):
    report = analysed(simulate(tmp_path, ranks, 40, extra=slow(1, 50, every=5)))
    assert named(report) == {"w1": about(10)}
    assert "by stalling in 8 of 40 steps" in report.headline


@pytest.mark.parametrize("steps", [4, 30])
@pytest.mark.parametrize("noise", ["normal", "lognormal"])
def test_equals_are_seldom_blamed_however_noisy(steps, noise):
    """With a long tail, as of sequence lengths, every rank's mean exceeds the steps' medians."""
    chance, blamed = np.random.default_rng(0), []
    for ranks in [2, 3, 4, 8] * 30:
        own_ms = 100 + 12 * getattr(chance, noise)(size=(ranks, steps))
        excess_ms = minus_peers(own_ms, np.ones(ranks, bool))
        blamed.append(name_stragglers(excess_ms, own_ms.max(0).mean(), ranks).any())
    assert sum(blamed) <= 0.05 * len(blamed)


def test_noisy_traces_of_equals_name_no_straggler(tmp_path):
    assert analysed(simulate(tmp_path, noise_ms=12)).stragglers == []


def test_a_small_steady_difference_is_healthy(tmp_path):
    report = analysed(simulate(tmp_path, extra=slow(1, 2)))
    assert (report.verdict, report.stragglers) == ("healthy", [])
    assert report.headline.startswith("No straggler: 4 sources keep pace over 30 steps")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"steps": 2, "extra": slow(1, 50)}, "only 2 steps can be compared"),
        ({"steps": 4, "noise_ms": 20}, "vary too much"),
        ({"steps": 1, "marked": False, "collectives": False}, "mark no steps"),
    ],
)
def test_too_little_data_says_why(tmp_path, settings, reason):
    report = analysed(simulate(tmp_path, **settings))
    assert (report.verdict, report.stragglers) == ("unknown", [])
    assert reason in report.headline


def test_ranks_that_all_wait_for_one_that_was_not_captured_are_not_called_healthy(tmp_path):
    report = analysed(simulate(tmp_path, extra=slow(3, 40), world_size=4)[:3])
    assert (report.verdict, "1 of the job's 4 ranks was not" in report.headline) == (
        "unknown",
        True,
    )
    report = analysed(simulate(tmp_path, world_size=4)[:3])
    assert (report.verdict, "1 of the job's 4 ranks" in report.notes[0]) == ("healthy", True)


def test_a_source_without_steps_among_peers_with_steps_is_not_called_healthy(tmp_path):
    hung = TraceBuilder()
    hung.plane().line("main").add("aten::mm", EPOCH_NS, 3000 * MS)
    paths = [*simulate(tmp_path, collectives=False), save(built(hung), tmp_path / "w9.xplane.pb")]
    assert "w9 made no whole step" in analysed(paths).headline


@pytest.mark.parametrize("apart", [{"load_ms": 200}, {"load_ms": 95, "group": "b"}])
def test_two_jobs_in_one_session_are_judged_apart(tmp_path, apart):
    first = simulate(tmp_path, 2, group="a" if "group" in apart else None)
    other = save(make_trace(), tmp_path / "idle.xplane.pb")
    assert (
        analysed([*first, *simulate(tmp_path, 2, prefix="x", **apart), other]).verdict == "healthy"
    )
    second = simulate(tmp_path, 2, prefix="x", extra=slow(0, 30), **apart)
    assert named(analysed(first + second)) == {"x0": about(30)}


def edited(path, *events, stop_ns=None):
    """Add events, each a name, a start and a length in ms, and perhaps move the trace's end."""
    trace = TraceBuilder()
    for each in events_of(space := load(path)):
        added = trace.plane().line(each.line, each.line)
        added.add(each.name, each.start_ns, each.duration_ns, each.stats)
    for name, start_ms, length_ms in events:
        trace.plane().line("main", "main").add(name, EPOCH_NS + start_ms * MS, length_ms * MS)
    trace.hostnames, trace.window_ns = list(space.hostnames), stop_ns and (EPOCH_NS, stop_ns)
    return save(built(trace), path)


def test_a_job_that_hangs_during_the_capture_is_not_called_healthy(tmp_path):
    paths = simulate(tmp_path, 3, steps=9)
    silent = [edited(path, stop_ns=EPOCH_NS + 4000 * MS) for path in paths]
    assert "so the job may hang (w0, w1, w2 after gloo:all_reduce)" in analysed(silent).headline
    for path, name in zip(paths, ("barrier", "load", "barrier"), strict=True):
        edited(path, (name, 1000, 3000))
    assert analysed(paths).headline == (
        "Nothing moved in the last 3 s, so the job may hang "
        "(w1 in load; w0, w2 waiting in barrier)."
    )


def test_a_silent_server_gets_no_verdict_but_no_hang_either(tmp_path):
    paths = simulate(tmp_path, 2, steps=9, collectives=False)
    report = analysed([edited(path, stop_ns=EPOCH_NS + 4000 * MS) for path in paths])
    assert (report.findings, report.headline[:26]) == ([], "Cannot tell: nothing moved")


def test_a_job_that_goes_on_to_other_work_does_not_hang(tmp_path):
    work = [("aten::mm", start_ms, 50) for start_ms in range(1000, 4000, 100)]
    paths = [edited(path, *work) for path in simulate(tmp_path, 2, steps=9)]
    assert analysed(paths).verdict == "healthy"


def by_hand(folder, rank, events_of_step):
    """Each step takes 100 ms. Its events are a name, a start and a length in ms, and any stats."""
    trace = TraceBuilder()
    for step in range(10):
        for name, start_ms, length_ms, *stats in events_of_step(step):
            at_ns = EPOCH_NS + int((100 * step + start_ms) * MS)
            thread = trace.plane().line(f"gloo {start_ms}" if "gloo" in name else "main")
            thread.add(name, at_ns, int(length_ms * MS), *stats)
    return save(built(trace), folder / f"w{rank}.xplane.pb")


def test_ranks_that_wait_in_something_unknown_are_not_called_healthy(tmp_path):
    def job(ms):
        return lambda n: [("train", 0, 100, step_stats(n)), ("load", 0, ms), ("sync", ms, 100 - ms)]

    report = analysed([by_hand(tmp_path, rank, job(ms)) for rank, ms in enumerate((60, 90, 62))])
    assert report.verdict == "unknown"
    assert "w1 spends 29 ms more of each in load" in report.headline


def test_without_marked_steps_the_optimizer_makes_them_and_annotations_still_explain(tmp_path):
    def job(ms):
        buckets = [("gloo:all_reduce", ms + 1, 94 - ms), ("gloo:all_reduce", ms + 2, 94 - ms)]
        last = ("Optimizer.step#SGD.step", 97, 3)
        return lambda _: [("load", 0, ms), ("aten::mm", ms, 1), *buckets, last]

    report = analysed([by_hand(tmp_path, rank, job(ms)) for rank, ms in enumerate((60, 90))])
    assert report.headline.startswith("w1 holds the others up by 30 ms a step (30% of 100 ms)")
    assert report.stragglers[0].cause == "30 ms more in load"


def test_collectives_that_overlap_are_matched_in_order_and_receives_not_at_all(tmp_path):
    def job(late_ms, ends_ms):
        starts_ms = 50 + late_ms, 51 + late_ms
        calls = [
            ("gloo:all_reduce", at, end - at) for at, end in zip(starts_ms, ends_ms, strict=True)
        ]
        return lambda n: [("train", 0, 100, step_stats(n)), ("gloo:recv", 5, 1), *calls]

    paths = [by_hand(tmp_path, 0, job(0, (90, 91))), by_hand(tmp_path, 1, job(30, (87, 95)))]
    (collective,) = analysed(paths).collectives
    assert (collective.matched, collective.last, collective.last_times) == (20, "w1", 20)


def test_ranks_that_meet_only_in_subgroups_are_one_job(tmp_path):
    quick = simulate(tmp_path / "a", world_size=4)[:2]
    held_up = simulate(tmp_path / "b", world_size=4, extra=slow(2, 40))[2:]
    report = analysed(quick + held_up)
    assert (named(report), report.notes) == ({"w2": about(40)}, [])
    assert [each.sources for each in report.collectives] == [2, 2]


def test_a_slow_source_that_nobody_waits_for_is_not_passed_over(tmp_path):
    report = analysed(simulate(tmp_path, 2) + simulate(tmp_path, 1, load_ms=150, prefix="x"))
    assert (report.verdict, "x0 made longer steps" in report.headline) == ("unknown", True)


@pytest.mark.parametrize(("bound_ms", "last"), [(0.1, "w2"), (2, None)])
def test_an_arrival_counts_as_last_only_beyond_the_clocks_error(tmp_path, bound_ms, last):
    paths = simulate(tmp_path, extra=slow(2, 3), noise_ms=0.01, bound_ns=int(bound_ms * MS))
    (collective,) = analysed(paths).collectives
    assert (collective.measured_by, collective.matched, collective.last) == ("clocks", 30, last)


def test_collectives_are_matched_although_each_window_cuts_off_others(tmp_path):
    paths = simulate(tmp_path, 3, extra=slow(2, 10), noise_ms=2, offsets_ms=[0, 40_000, -777])
    for cut, path in enumerate(paths):
        space = load(path)
        del space.planes[0].lines[1].events[:cut]
        save(space, path)
    (collective,) = analysed(paths).collectives
    assert (collective.matched, collective.last, collective.last_times) == (28, "w2", 28)


def device_job(path, *, late_ms, busy=0.0, annotated=True):
    """Two GPUs overlap a first all-reduce with compute. Loading happens between annotations."""
    trace = TraceBuilder()
    for step in range(10):
        zero_ns = EPOCH_NS + step * 130 * MS
        main = trace.plane().line("main")
        main.add("train", zero_ns + 20 * MS, 110 * MS, step_stats(step))
        main.add("nccl:all_reduce", zero_ns + 21 * MS, 100 * MS)
        main.add("aten::mm", zero_ns + 22 * MS, 90 * MS)
        for number, own_ms in enumerate((0, late_ms)):
            plane = trace.plane(f"/device:GPU:{number}")
            work, calls = plane.line("Stream #7"), plane.line("Stream #20")
            work.add("gemm", zero_ns + 20 * MS, (70 + own_ms) * MS)
            plane.line("Stream #7 annotations").add("train", zero_ns, 130 * MS)
            calls.add("ncclDevKernel_AllReduce_Sum(x)", zero_ns + 40 * MS, 30 * MS)
            calls.add(
                "ncclDevKernel_AllGather(x)", zero_ns + (90 + own_ms) * MS, (40 - own_ms) * MS
            )
        trace.plane("/host:CPU counters").count("CPU stolen", zero_ns, busy, "percent")
        # One GPU's counters are no cause: nothing says that it is the straggler's.
        trace.plane("/host:CPU counters").count("GPU 5: Busy", zero_ns, 2 * busy, "percent")
    return save(built(trace), path)


def test_on_gpus_only_exposed_waiting_counts_and_the_slow_device_is_named(tmp_path):
    paths = [
        device_job(tmp_path / "a.xplane.pb", late_ms=0, busy=1),
        device_job(tmp_path / "b.xplane.pb", late_ms=30, busy=45),
    ]
    report = analysed(paths)
    split = [(s.step_count, s.step_ms, s.compute_ms, s.wait_ms, s.rest_ms) for s in report.sources]
    assert split == [(9, 130, 70, 40, 20), (9, 130, 100, 10, 20)]
    assert report.stragglers[0].cause == (
        "30 ms more in gemm, on /device:GPU:1; CPU stolen is 45%, against 1%"
    )
    assert report.headline.endswith("30 ms more in gemm, on /device:GPU:1.")
    assert "On its host, CPU stolen is 45%, against 1%." in report.findings[0].evidence


def test_a_tpus_own_steps_and_ops_are_used(tmp_path):
    paths = []
    for rank, work_ms in enumerate((50, 70)):
        plane = (trace := TraceBuilder()).plane("/device:TPU:0")
        for step in range(5):
            zero_ns, ops = EPOCH_NS + step * 80 * MS, plane.line("XLA Ops")
            plane.line("Steps").add(str(step), zero_ns, 80 * MS)
            plane.line("XLA Modules").add("jit_train(1)", zero_ns, 80 * MS)
            ops.add("%while.3 = (f32[]) while(%tuple)", zero_ns, 80 * MS)
            ops.add("%fusion.1 = f32[8] fusion(%p)", zero_ns, work_ms * MS)
            ops.add(
                "%all-reduce.2 = f32[8] all-reduce()", zero_ns + work_ms * MS, (80 - work_ms) * MS
            )
        paths.append(save(built(trace), tmp_path / f"t{rank}.xplane.pb"))
    (straggler,) = analysed(paths).stragglers
    assert (straggler.source, straggler.cause) == ("t1", "20 ms more in fusion.1")
