"""`xbaton analyze` on the dumps of PyTorch's flight recorder."""

import json
import os
import pickle

import pytest

from tests.support.cli import invoke
from tests.support.kineto import span, text_of

PAIRS = {"low": [0, 1], "high": [2, 3], "even": [0, 2], "odd": [1, 3], "all": [0, 1, 2, 3]}


def entry(group, number, name="all_reduce", *, is_done=False, size=8):
    return {
        "process_group": (group, group),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{name}",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": "completed" if is_done else "scheduled",
        "retired": is_done,
        "is_p2p": name.startswith(("send", "recv")),
        "frames": [{"name": "train", "filename": "train.py", "line": 7}],
    }


def write_dumps(folder, ranks, *, as_json=False):
    """`ranks` has each one's entries after the first collective of its groups, or None."""
    for rank, entries in enumerate(ranks):
        if entries is None:
            continue
        groups = {name: members for name, members in PAIRS.items() if rank in members}
        dump = {
            "pg_config": {name: {"ranks": str(members)} for name, members in groups.items()},
            "entries": [*(entry(name, 1, is_done=True) for name in groups), *entries],
        }
        content = json.dumps(dump).encode() if as_json else pickle.dumps(dump, 2)
        (folder / f"trace_{rank}{'.json' * as_json}").write_bytes(content)
    return folder


def report_of(folder):
    done = invoke("analyze", folder, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


WAITS = [entry("all", 2)]


@pytest.mark.samples
@pytest.mark.parametrize("name", ["gpu_error_2nd", "lock_gil_1st"])
def test_real_hangs_of_sixteen_gpus(gpu_sample, name):
    (found,) = report_of(gpu_sample.parent / "hangs" / name)["findings"]
    assert (found["kind"], found["sources"]) == ("hang", ["_dump_9", "_dump_14"])


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("ranks", "culprits", "words"),
    [
        ([WAITS, WAITS, [], WAITS], ["trace_2"], "ranks 0-1, 3 wait in all_reduce of all"),
        ([[entry("even", 2)], [], [entry("high", 2)], []], ["trace_3"], "all_reduce of high"),
        ([WAITS, [entry("all", 2, "broadcast")], WAITS, WAITS], ["trace_1"], "do not match"),
        ([WAITS, WAITS, WAITS, [entry("all", 2, size=4)]], ["trace_3"], "Float[4]"),
        ([WAITS, WAITS, WAITS, [entry("odd", 2)]], [], "wait for each other"),
        ([WAITS, *[[entry("all", 2, is_done=True)]] * 3], ["trace_0"], "its device is stuck"),
        ([WAITS] * 4, [], "a device or the network"),
        ([WAITS, None, WAITS, WAITS], ["rank1"], "nothing is known of rank 1"),
        ([WAITS, None, None, WAITS], [], "nothing is known of ranks 1-2"),
        ([[], [entry("odd", 1, "recv 0<-1")], [], []], ["trace_3"], "rank 1 waits in recv"),
    ],
)
def test_blame_follows_the_waiting(tmp_path, ranks, culprits, words, as_json):
    (found,) = report_of(write_dumps(tmp_path, ranks, as_json=as_json))["findings"]
    assert found["sources"] == culprits
    assert words in found["text"]


def test_a_profilers_trace_that_lists_its_process_groups_is_no_dump(tmp_path):
    info = {"rank": 0, "pg_config": [{"pg_name": "0", "ranks": [0, 1]}]}
    (tmp_path / "rank0.json").write_text(text_of([span("aten::mm", 0)], distributedInfo=info))
    assert report_of(tmp_path / "rank0.json")["sources"][0]["costs"][0]["name"] == "aten::mm"


def test_dumps_with_nothing_pending_show_no_hang(tmp_path):
    report = report_of(write_dumps(tmp_path, [[]] * 4))
    assert (report["verdict"], report["findings"]) == ("unknown", [])


@pytest.mark.parametrize(("kept_bytes", "cause"), [(0, "it is empty"), (50, "cut off")])
def test_a_damaged_dump_is_named_and_the_others_are_used(tmp_path, kept_bytes, cause):
    write_dumps(tmp_path, [WAITS, WAITS, [], WAITS])
    os.truncate(tmp_path / "trace_0", kept_bytes)
    report = report_of(tmp_path)
    assert report["findings"][0]["sources"] == ["trace_2"]
    assert any("trace_0" in each and cause in each for each in report["notes"])


def test_a_pickle_that_names_a_function_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"entries": [MakesFolder()]}))
    done = invoke("analyze", tmp_path)
    assert (done.returncode, (tmp_path / "made").exists()) == (2, False)
    assert "only plain values" in done.stderr


def test_two_dumps_of_one_rank_are_refused(tmp_path):
    write_dumps(write_dumps(tmp_path, [WAITS]), [WAITS], as_json=True)
    done = invoke("analyze", tmp_path)
    assert done.returncode == 2
    assert "is a dump of rank 0 too" in done.stderr
