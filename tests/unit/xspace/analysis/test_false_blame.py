"""What must not be blamed on a source, and figures that must agree with each other."""

import pytest

from tests.support.kineto import span, text_of
from tests.support.simulation import MS, simulate
from tests.support.traces import EPOCH_NS, built, load, save
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord
from xbaton._traces.analysing import analyse_paths
from xbaton._traces.sessions import analyse_session
from xbaton_core.status import Status
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.environment import CLOCK_BOUND, environment_plane
from xbaton_xspace._merge.merge import MergeInput, merge

S = 1000 * MS


def analysed(paths):
    return analyse_paths(paths)[0]


def named(report):
    return {each.source: round(each.excess_ms) for each in report.stragglers}


def merged(paths):
    output = paths[0].with_name("all.xplane.pb")
    merge([MergeInput(path, path.name.removesuffix(".xplane.pb")) for path in paths], output)
    return [output]


@pytest.fixture(scope="module")
def slow_to_stop(tmp_path_factory):
    """Two ranks make steps for 2 s. Their profilers then take 1.2 s to stop, in an open scope."""
    line = (trace := TraceBuilder()).plane().line("main")
    for step in range(20):
        start_ns = EPOCH_NS + step * 100 * MS
        line.add("train", start_ns, 100 * MS, step_stats(step))
        for op in range(2500):
            line.add("aten::add", start_ns + op * 40_000, 39_000)
    line.add("Optimizer.step#SGD.step", EPOCH_NS + 2 * S, 1200 * MS)
    space, folder = built(trace), tmp_path_factory.mktemp("slow-to-stop")
    space.planes[-1].CopyFrom(environment_plane(space.planes[-1], {CLOCK_BOUND: 1000}))
    return [save(space, folder / f"w{rank}.xplane.pb") for rank in range(2)]


def analysed_as_session(paths, window_ns):
    sources = [SourceRecord(name=path.name[:2], file=path.name) for path in paths]
    host = HostRecord(address="host:8471", name="host", status=Status.OK, sources=sources)
    manifest = Manifest(id="s", start_ns=EPOCH_NS, stop_ns=EPOCH_NS + window_ns, hosts=[host])
    return analyse_session(manifest, paths[0].parent)


def test_the_profilers_stop_after_a_sessions_window_is_no_hang(slow_to_stop):
    report = analysed_as_session(slow_to_stop, 2 * S)
    assert report.verdict == "healthy"
    assert not any("no events" in note for note in report.notes)


def test_a_silence_within_a_sessions_window_is_a_hang_however_many_events(slow_to_stop):
    assert "the job may hang" in analysed_as_session(slow_to_stop, 3100 * MS).headline


def test_in_plain_files_a_silence_that_the_stop_can_explain_is_only_noted(slow_to_stop):
    report = analysed(slow_to_stop)
    assert report.verdict == "healthy"
    assert "the last 1.2 s of the traces hold no events" in report.notes[-1]


def cycle(path, start_s, load_ms, **members):
    events, step_us = [], (load_ms + 100) * 1000
    for step in range(6):
        at_us = start_s * 10**6 + step * step_us
        events += [
            span(f"ProfilerStep#{step}", at_us, step_us, "user_annotation"),
            span("load", at_us, load_ms * 1000, "user_annotation"),
            span("aten::mm", at_us + load_ms * 1000, 100_000),
        ]
    path.write_text(text_of(events, **members))
    return path


@pytest.mark.parametrize(
    ("names", "apart_s", "members"),
    [
        (["a", "b"], 480, {}),
        (["worker0.1700", "worker0.1705"], 5, {}),
        (["a", "b"], 5, {"host_name": "w0"}),
        (["a", "b"], 5, {"distributedInfo": {"rank": 3}}),
    ],
)
def test_profiles_of_different_times_are_no_peers(tmp_path, names, apart_s, members):
    cycle(tmp_path / f"{names[0]}.pt.trace.json", 0, 60, **members)
    cycle(tmp_path / f"{names[1]}.pt.trace.json", apart_s, 20, **members)
    assert "were recorded at different times" in analysed([tmp_path]).headline


def test_profiles_of_different_times_are_no_peers_in_a_merged_file(tmp_path):
    paths = simulate(tmp_path, 2, collectives=False, offsets_ms=[0, 480_000])
    assert "were recorded at different times" in analysed(merged(paths)).headline


def test_each_cycle_of_a_job_is_judged_by_itself(tmp_path):
    for rank in range(2):
        for start_s, load_ms in (0, 60), (5, 20):
            place = {"rank": rank, "world_size": 2}
            cycle(tmp_path / f"r{rank}-{start_s}.json", start_s, load_ms, distributedInfo=place)
    assert analysed([tmp_path]).verdict == "healthy"


def test_ranks_whose_steps_agree_are_peers_however_wrong_a_clock_is(tmp_path):
    paths = simulate(tmp_path, extra=lambda rank, _: 30 * (rank == 1), offsets_ms=[0, 3_600_000])
    assert named(analysed(paths)) == {"w1": 30}


def replicas(folder, work_and_period_ms, *, idle_span=None, is_annotated=False):
    """Each waits for a request, handles it, and ends a step, as the hook would record that."""
    paths = []
    for number, (work_ms, period_ms) in enumerate(work_and_period_ms):
        plane = (trace := TraceBuilder()).plane()
        for step in range(4000 // period_ms):
            start_ns, idle_ns = EPOCH_NS + step * period_ms * MS, (period_ms - work_ms) * MS
            if is_annotated:
                plane.line("main").add(
                    "request", start_ns + idle_ns, work_ms * MS, step_stats(step)
                )
                continue
            plane.line("Steps").add("step", start_ns, period_ms * MS, step_stats(step))
            plane.line("thread spans").add("handle", start_ns + idle_ns, work_ms * MS)
            if idle_span:
                plane.line("thread spans").add(idle_span, start_ns, idle_ns)
        paths.append(save(built(trace), folder / f"w{number}.xplane.pb"))
    return paths


@pytest.mark.parametrize("periods_ms", [(300, 300, 300), (600, 250, 100)])
@pytest.mark.parametrize("marks", [{}, {"idle_span": "idle"}, {"is_annotated": True}])
def test_the_slow_replica_is_named_whatever_the_traffic(tmp_path, periods_ms, marks):
    paths = replicas(tmp_path, zip((20, 200, 20), periods_ms, strict=True), **marks)
    assert named(analysed(paths)) == {"w1": 180}


def test_the_cause_of_a_slow_replica_is_not_its_time_between_requests(tmp_path):
    report = analysed(replicas(tmp_path, [(20, 100), (200, 900), (20, 100)]))
    assert report.stragglers[0].cause == "180 ms more in handle"


def test_untraced_time_between_requests_is_nobodys_fault(tmp_path):
    report = analysed(replicas(tmp_path, [(20, 600), (20, 250), (20, 100)]))
    assert report.headline.startswith("Cannot tell: the traced work takes equally long")


def test_replicas_that_mark_their_idle_time_are_healthy(tmp_path):
    report = analysed(replicas(tmp_path, [(20, 600), (20, 250), (20, 100)], idle_span="idle"))
    assert report.headline == "No straggler: 3 sources keep pace over 16 steps with 20 ms of work."


def test_a_stragglers_excess_is_a_share_of_its_own_step(tmp_path):
    def recompiling(rank, _):
        return 1900 * (rank == 1)

    report = analysed(simulate(tmp_path, 4, 5, extra=recompiling, noise_ms=0, collectives=False))
    assert report.headline.startswith("w1 is slower than its peers by 1.9 s a step (95% of 2 s)")


def test_a_stragglers_excess_is_the_same_in_the_verdict_and_in_the_table(tmp_path):
    def stalls(rank, step):
        return {(0, 0): 90, (1, 1): 40}.get((rank, step % 3), 0)

    report = analysed(simulate(tmp_path, 2, 60, extra=stalls, noise_ms=0))
    assert (
        report.stragglers[0].excess_ms == report.sources[0].excess_ms == pytest.approx(50 / 3, 1e-4)
    )


@pytest.mark.parametrize("prefix", ["dropout", "dropped-"])
def test_a_sources_name_is_not_taken_for_dropped_events(tmp_path, prefix):
    assert analysed(merged(simulate(tmp_path, 2, prefix=prefix))).notes == []


def test_a_warning_that_mentions_dropout_is_not_taken_for_dropped_events(tmp_path):
    paths = simulate(tmp_path, 2)
    (space := load(paths[0])).warnings.append("the event 'aten::dropout' has no end")
    save(space, paths[0])
    assert analysed(paths).notes == []
