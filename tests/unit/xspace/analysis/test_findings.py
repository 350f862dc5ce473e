"""Telling a slow rank from a heavy stage, uneven work, a stall and a slow network."""

import random

import pytest

from tests.support.scripted import Do, Meet, gist, play
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._format.samples import GARBAGE_COLLECTION

ALL_REDUCE = "gloo:all_reduce"
WORLD = Meet(ALL_REDUCE, (0, 1, 2, 3))


def about(ms):
    return pytest.approx(ms, rel=0.1)


def jitter(rank, step):
    return random.Random(f"{rank} {step}").uniform(0, 1)


def named_group(ranks, name=ALL_REDUCE, ms=0.5, **stats):
    group = {"Process Group Name": "g", "Process Group Ranks": str(list(ranks))}
    return Meet(name, ranks, ms, stats=group | {"Group size": len(ranks)} | stats)


@pytest.mark.parametrize("wait_in_pairs", [ALL_REDUCE, None])
def test_a_rank_that_only_waited_in_another_group_is_not_blamed(tmp_path, wait_in_pairs):
    def script(rank, step):
        yield Do("aten::mm", 60 + 30 * (rank == 1) + jitter(rank, step))
        yield Meet(wait_in_pairs, (rank, rank ^ 1))
        yield Do("aten::add", 20)
        yield Meet(ALL_REDUCE, (rank, rank ^ 2))

    report = play(tmp_path, 4, script, offsets_ms=[0, 2500, -700])
    assert gist(report) == [("slow_rank", ["w1"])]
    assert report.findings[0].gain_ms == about(30)


def test_groups_that_meet_at_once_by_chance_do_not_lessen_the_gain(tmp_path):
    def script(rank, step):
        yield Do("load", 40 * (rank == 3) + 0.01)  # Now its first call falls on the others' third.
        for ms in [19.5] * 3 + [19.5 + step % 5] * 6:
            yield Do("aten::mm", ms + (rank < 2) * (step % 3))
            yield Meet(ALL_REDUCE, (rank, rank ^ 1))
        yield Meet(ALL_REDUCE, (rank, rank ^ 2))

    assert play(tmp_path, 4, script).findings[0].gain_ms == about(31)


@pytest.mark.parametrize(("quick", "expected"), [((0, 5), [1, 2, 3, 4, 6, 7]), ((5,), None)])
def test_most_ranks_are_slow_only_against_several_quick_ones(tmp_path, quick, expected):
    def script(rank, step):
        yield Do("aten::mm", (60 if rank in quick else 90) + jitter(rank, step))
        yield Meet(ALL_REDUCE, tuple(range(8)))

    found = [(kind, sorted(sources)) for kind, sources in gist(play(tmp_path, 8, script))]
    assert found == ([("slow_rank", [f"w{rank}" for rank in expected])] if expected else [])


def test_each_of_two_slow_ranks_gets_its_own_cause_and_line(tmp_path):
    def script(rank, _):
        yield Do(None, 0.01 + 40 * (rank == 1), (("decode", "data.py", 3),))
        yield Do("aten::mm", 60 + 20 * (rank == 2), (("forward", "model.py", 8),))
        yield WORLD

    (finding,) = play(tmp_path, 4, script).findings
    assert [each.function for each in finding.where] == ["decode", "forward"]
    assert finding.text.endswith("; w2 is slow too.")
    assert finding.evidence[-1].startswith("w2 is slower by 20 ms: 20 ms more in aten::mm")


def pipeline(forward_ms, depth=2):
    """Two pipelines run four micro-batches forward, and each stage then reduces its gradients."""

    def script(rank, step):
        for _ in range(4):
            if rank >= 2:
                yield Meet("gloo:recv", (rank - 2, rank))
            yield Do("aten::mm", forward_ms(rank) + jitter(rank, step) / 4)
            if rank < 2 * depth - 2:
                yield Meet("gloo:send", (rank, rank + 2))
        yield Meet(ALL_REDUCE, (rank, rank ^ 1))
        yield Meet("gloo:barrier", tuple(range(2 * depth)))

    return script


@pytest.mark.parametrize(("depth", "stage"), [(2, 0), (2, 1), (4, 2)])
def test_a_heavy_stage_is_no_slow_rank(tmp_path, depth, stage):
    report = play(tmp_path, 2 * depth, pipeline(lambda rank: 20 + 10 * (rank // 2 == stage), depth))
    assert gist(report) == [("slow_stage", [f"w{2 * stage}", f"w{2 * stage + 1}"])]
    assert (report.verdict, report.stragglers) == ("unknown", [])
    assert [each.stage for each in report.sources] == [rank // 2 for rank in range(2 * depth)]
    assert report.findings[0].gain_ms == about(40)


def test_a_slow_rank_in_a_light_stage_costs_only_what_the_heavy_stage_does_not_hide(tmp_path):
    report = play(tmp_path, 4, pipeline(lambda rank: [20, 30, 40, 40][rank]))
    assert gist(report) == [("slow_stage", ["w2", "w3"]), ("slow_rank", ["w1"])]
    # Only its first micro-batch delays the heavy stage.
    assert (report.stragglers[0].excess_ms, report.findings[1].gain_ms) == (about(40), about(10))
    assert report.findings[1].text.startswith("w1 is slower than its peers")


def test_balanced_stages_are_healthy(tmp_path):
    report = play(tmp_path, 4, pipeline(lambda _: 20))
    assert (report.verdict, report.findings) == ("healthy", [])


def test_a_ring_has_no_stages(tmp_path):
    def script(rank, step):
        yield Do("aten::mm", 60 + 30 * (rank == 3) + jitter(rank, step))
        yield Meet("gloo:send", (0, 1, 2, 3))

    assert gist(play(tmp_path, 4, script)) == [("slow_rank", ["w3"])]


def test_ranks_that_run_other_ops_are_compared_among_themselves(tmp_path):
    def script(rank, _):
        yield Do("aten::conv2d", 90) if rank < 2 else Do("aten::mm", 50)
        yield WORLD

    assert gist(play(tmp_path, 4, script)) == [("slow_stage", ["w0", "w1"])]


def test_one_rank_that_runs_other_ops_is_slow(tmp_path):
    def script(rank, _):
        yield Do("aten::slow_attention", 90) if rank == 1 else Do("aten::flash_attention", 50)
        yield WORLD

    assert gist(play(tmp_path, 4, script)) == [("slow_rank", ["w1"])]


@pytest.mark.samples
def test_the_heavy_last_stage_of_a_real_job(gpu_sample):
    report, _ = analyse_paths([gpu_sample.parent / "heavy-last-stage"])
    assert (gist(report), report.stragglers) == ([("slow_stage", ["rank6", "rank7"])], [])


def test_a_pause_that_moves_from_rank_to_rank_is_uneven_work(tmp_path):
    def script(rank, step):
        yield Do("aten::mm", 20)
        yield Do(GARBAGE_COLLECTION, 80 * (rank == step % 4) + 0.01)
        yield WORLD

    (finding,) = play(tmp_path, 4, script).findings
    assert (finding.kind, finding.sources, finding.gain_ms) == ("uneven_work", [], about(80))
    assert "collect garbage" in finding.text


@pytest.mark.parametrize(
    ("size_of", "expected"),
    [
        (lambda length: length, "shapes explain it"),
        (lambda _: 512, "shapes do not explain it"),
        (lambda _: None, "no shapes"),
    ],
)
def test_uneven_work_says_whether_shapes_explain_it(tmp_path, size_of, expected):
    def script(rank, step):
        length = [40, 40, 40, 120][(rank + step) % 4]
        shapes = size_of(length) and {"Input Dims": f"[[{size_of(length)}, 64], [64, 64]]"}
        yield Do("aten::mm", length, stats=shapes)
        yield WORLD

    (finding,) = play(tmp_path, 4, script).findings
    assert (finding.kind, finding.gain_ms) == ("uneven_work", about(60))
    assert expected in finding.evidence[-1]


def test_work_that_varies_outside_ops_is_spread_rather_than_removed(tmp_path):
    def script(rank, step):
        yield Do("forward", 40 + 20 * ((rank + step) % 4) + 5 * (step // 4))
        yield WORLD

    assert play(tmp_path, 4, script).findings[0].gain_ms == about(30)


UPLOAD = ("<module>", "train.py", 40), ("upload_logs", "train.py", 13), ("recv", "socket.py", 7, 2)


@pytest.mark.parametrize("is_after_collective", [False, True])
def test_a_stall_is_named_with_its_step_rank_and_line(tmp_path, is_after_collective):
    def script(rank, step):
        stall = [Do(None, 5000, UPLOAD)] * ((rank, step) == (2, 7))
        yield Do("aten::mm", 100 + jitter(rank, step))
        yield from [WORLD, *stall] if is_after_collective else [*stall, WORLD]

    report = play(tmp_path, 4, script)
    (finding,) = report.findings
    assert (finding.kind, finding.sources, finding.steps) == ("stall", ["w2"], [7])
    assert (finding.cost_ms, finding.gain_ms) == (about(5000), about(5000 / 12))
    assert list(map(str, finding.where)) == ["upload_logs, train.py:13", "<module>, train.py:40"]
    assert report.headline == finding.text


def test_a_stall_does_not_hide_a_slow_rank_and_the_costlier_comes_first(tmp_path):
    def script(rank, step):
        yield Do("aten::mm", 100 + 50 * (rank == 0) + 400 * ((rank, step) == (2, 7)))
        yield WORLD

    assert gist(play(tmp_path, 4, script)) == [("slow_rank", ["w0"]), ("stall", ["w2"])]


def test_a_stall_of_all_ranks_blames_nobody(tmp_path):
    def script(_, step):
        yield Do("checkpoint", 900 * (step == 5) + 0.01)
        yield Do("aten::mm", 100)
        yield WORLD

    report = play(tmp_path, 4, script)
    assert gist(report) == [("stall", [])]
    assert "all sources spent it in checkpoint" in report.headline


def test_waiting_in_the_first_step_for_a_profiler_to_start_is_no_stall(tmp_path):
    def script(_, step):
        yield Do("aten::mm", 100)
        yield Meet(ALL_REDUCE, (0, 1), 0.5 if step else 800)

    report = play(tmp_path, 2, script)
    assert (report.verdict, report.findings) == ("healthy", [])
    assert "at the edge of the capture" in report.notes[0]


@pytest.mark.parametrize(
    ("is_slow", "at_fault"),
    [(lambda ranks: 1 in ranks, ["w1"]), (lambda ranks: ranks == (1, 3), [])],
)
def test_a_slow_link_is_blamed_on_a_rank_only_if_several_groups_point_to_it(
    tmp_path, is_slow, at_fault
):
    def script(rank, step):
        for partner, name in (rank ^ 1, "gloo:all_gather"), (rank ^ 2, ALL_REDUCE):
            ranks = tuple(sorted((rank, partner)))
            yield Do("aten::mm", 50 + jitter(rank, step))
            yield named_group(ranks, name, 22 if is_slow(ranks) else 2)

    report = play(tmp_path, 4, script)
    assert gist(report) == [("slow_network", at_fault)]
    assert report.findings[0].gain_ms == about(40 if at_fault else 20)


def test_a_collectives_waiting_is_told_from_its_transfer(tmp_path):
    def script(rank, _):
        yield Do("aten::mm", 20 + 16 * (rank == 3))
        sized = named_group((0, 1, 2, 3), ms=40, dtype="Float", **{"In msg nelems": 25 * 10**6})
        yield sized._replace(stack=(("average", "train.py", 9),))

    report = play(tmp_path, 4, script)
    (each,) = report.collectives
    assert (each.transfer_ms, each.wait_ms, each.size_bytes) == (40, 12, 10**8)
    assert (each.bus_gb_s, str(each.where)) == (2.5 * 2 * 3 / 4, "average, train.py:9")
    assert gist(report) == [("slow_network", []), ("slow_rank", ["w3"])]
