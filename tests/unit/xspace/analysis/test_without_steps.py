"""Reports on one process, on jobs that mark no steps, and on a server's replicas."""

from functools import partial

import pytest

from tests.support.scripted import MS, Do, gist, play
from tests.support.traces import EPOCH_NS, built, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._format.builder import TraceBuilder

alone = partial(play, in_one_job=False)
TRAFFIC = pytest.mark.parametrize(
    "pauses_ms", [(280, 100, 280), (900, 0, 30), (5, 900, 5)], ids=["even", "busiest", "quietest"]
)


def test_one_process_is_told_where_its_time_goes(tmp_path):
    report = alone(tmp_path, 1, lambda *_: [Do("forward", 20), Do("aten::mm", 80)])
    assert report.headline == (
        "A step of w0 takes 100 ms, of which the largest part is 80 ms in aten::mm."
    )
    assert (report.verdict, report.notes) == ("unknown", [])


def test_one_process_shows_a_stall_between_its_ops(tmp_path):
    def script(_, step):
        yield Do("aten::mm", 80)
        yield Do(None, 3000 * (step == 4) + 1, (("save", "train.py", 3),))

    (finding,) = alone(tmp_path, 1, script).findings
    assert (finding.kind, finding.steps, finding.where[0].function) == ("stall", [4], "save")


def test_a_pause_in_a_servers_traffic_is_no_stall(tmp_path):
    def script(_, step):
        yield Do(None, 3000 * (step == 4) + 1)
        yield Do("handle", 80)

    assert alone(tmp_path, 2, script).findings == []


@pytest.mark.parametrize("name", ["iteration", "aten::mse_loss"])
def test_steps_are_inferred_from_what_recurs(tmp_path, name):
    def script(*_):
        yield from [Do("aten::linear", 10)] * 6
        yield Do(name, 30)
        yield Do(None, 10)

    report = alone(tmp_path, 1, script, marked=False)
    assert report.step_ms == 100
    assert f"from one {name} to the next" in report.notes[0]


def test_latency_percentiles_leave_out_spans_that_the_recording_cut(tmp_path):
    plane = (trace := TraceBuilder()).plane()
    line = plane.line("worker spans")
    line.add("handle", EPOCH_NS, MS // 10, {"began_earlier_ns": 5})
    for ms in range(1, 101):  # They overlap, as an asynchronous server's do.
        line.add("handle", EPOCH_NS + ms * 10 * MS, ms * MS)
    line.add("handle", EPOCH_NS + 2000 * MS, 999 * MS, {"finished": "false"})
    report, _ = analyse_paths([save(built(trace), tmp_path / "w0.xplane.pb")])
    (span,) = report.sources[0].spans
    assert (span.count, span.p50_ms, span.p90_ms, span.p99_ms, span.max_ms) == (
        100,
        50,
        90,
        99,
        100,
    )


def serve(style, pauses_ms, slow):
    def script(rank, step):
        work_ms = (200 if rank == slow else 20) * (1 + step % 3 / 20)
        waiting = "wait_for_request" if style == "spans" else None
        yield Do(waiting, pauses_ms[rank] + 0.001, (("main", "serve.py", 20),))
        handling = ("main", "serve.py", 21), ("handle", "serve.py", 8)
        if style == "ops":
            yield from (Do(name, work_ms / 2, handling) for name in ("aten::addmm", "aten::relu"))
        else:
            yield Do("handle" if style == "spans" else None, work_ms, handling)

    return script


@TRAFFIC
@pytest.mark.parametrize("style", ["spans", "ops", "steps"])
def test_a_replica_that_takes_ten_times_as_long_is_named_with_its_line(tmp_path, style, pauses_ms):
    report = alone(tmp_path, 3, serve(style, pauses_ms, slow=1), marked=style == "steps")
    assert gist(report) == [("slow_rank", ["w1"])]
    assert report.findings[0].gain_ms == pytest.approx(189, rel=0.05)
    assert str(report.findings[0].where[0]) == "handle, serve.py:8"


@TRAFFIC
@pytest.mark.parametrize("style", ["spans", "ops", "steps"])
def test_equal_replicas_are_not_blamed_for_their_traffic(tmp_path, style, pauses_ms):
    assert alone(tmp_path, 3, serve(style, pauses_ms, None), marked=style == "steps").findings == []


def test_a_replica_with_a_long_tail_is_named(tmp_path):
    def script(rank, step):
        yield Do(None, 10)
        yield Do("handle", 100 if rank == 1 and step % 6 == 0 else 3 + step % 2 / 10)

    assert gist(alone(tmp_path, 3, script, steps=42, marked=False)) == [("slow_rank", ["w1"])]


def test_a_replica_whose_requests_do_not_overlap_is_not_slower_than_those_whose_do(tmp_path):
    for rank, threads in enumerate((1, 4, 4)):
        trace = TraceBuilder()
        for request in range(40):
            at_ns = EPOCH_NS + request * 24 * MS // threads
            trace.plane().line(f"worker {request % threads}").add("aten::mm", at_ns, 20 * MS)
        save(built(trace), tmp_path / f"w{rank}.xplane.pb")
    assert analyse_paths([tmp_path])[0].findings == []
