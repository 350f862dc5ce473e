"""`xbaton analyze` and `xbaton diff`, on files and on real jobs."""

import gzip
import json
import random

import pytest

from tests.support.cli import invoke
from tests.support.manifests import known_fields
from tests.support.paths import RELEASED
from tests.support.sampling import counts
from tests.support.simulation import simulate, slow
from tests.support.traces import load, make_trace, save
from xbaton._traces.analysing import analyse_paths
from xbaton_core.status import SetupError
from xbaton_xspace._merge.merge import MergeInput, MergeSettings, merge
from xbaton_xspace._merge.part import PartLimits

STORED_REPORT = RELEASED / "report-format-1.json"


def report_of(*paths):
    done = invoke("analyze", *paths, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.samples
def test_two_ranks_of_a_real_gpu_job(gpu_sample):
    report = report_of(*sorted(gpu_sample.parent.glob("kineto-rank*.json.gz")))
    assert (report["verdict"], "only 2 steps" in report["notes"][0]) == ("unknown", True)
    assert [[step["number"] for step in each["steps"]] for each in report["sources"]] == [
        [551, 552]
    ] * 2
    assert [round(each["step_ms"]) for each in report["sources"]] == [615, 619]
    assert [round(each["wait_ms"]) for each in report["sources"]] == [168, 152]
    # Five of each rank's ten end together. Of the others, none overlaps one that ends near it.
    (collective,) = report["collectives"]
    assert (collective["name"][:19], collective["matched"]) == ("ncclKernel_SendRecv", 5)
    assert any("126 of the job's 128 ranks" in note for note in report["notes"])


def test_the_answer_is_printed_first_and_gzipped_files_and_folders_are_read(tmp_path):
    first, _ = simulate(tmp_path, 2, extra=slow(1, 30), noise_ms=0)
    first.with_suffix(".pb.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    text = invoke("analyze", tmp_path).stdout
    assert text.startswith("Slow rank: w1 holds the others up by 30 ms a step (23% of 131 ms)")
    assert text.count("30 ms more in load") == 1


def test_a_merged_file_in_parts_is_read_whole_and_one_part_says_what_it_lacks(tmp_path):
    paths = simulate(tmp_path, extra=slow(3, 30))
    limits = PartLimits(size_bytes=int(2.5 * paths[0].stat().st_size))
    (run := tmp_path / "merged").mkdir()
    inputs = [MergeInput(path, path.name[:2]) for path in paths]
    merged = merge(inputs, run / "merged.xplane.pb", settings=MergeSettings(limits=limits))
    assert list(merged.parts.values()) == [["w0", "w1"], ["w2", "w3"]]
    report, _ = analyse_paths([run])
    assert ([each.source for each in report.stragglers], report.notes) == (["w3"], [])
    report, _ = analyse_paths([run / "merged.xplane.pb"])
    assert report.verdict == "unknown"
    assert "w3: is in merged-2.xplane.pb, not in this file" in report.notes


def test_dropped_events_are_noted_from_a_merged_file_too(tmp_path):
    paths = simulate(tmp_path, 2)
    (space := load(paths[1])).warnings.append("7 events were dropped")
    save(space, paths[1])
    merge([MergeInput(path, path.name[:2], "host") for path in paths], tmp_path / "all.xplane.pb")
    assert analyse_paths([tmp_path / "all.xplane.pb"])[0].notes[0].startswith("w1 dropped events")


@pytest.mark.parametrize("command", ["analyze", "inspect"])
def test_a_bucket_is_not_taken_for_a_missing_folder(command):
    done = invoke(command, "s3://traces/a")
    assert (done.returncode, "s3://traces/a is a URL" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\x0a\xff\x01ab", "cut off"),
        (b'{"verdict": "healthy"}', "headline: Field required"),
        (b'{"verdict": "healthy", "format": 2}', "from a newer xbaton"),
    ],
)
def test_bad_input_is_refused_by_name_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    done = invoke("analyze", tmp_path / "bad")
    assert (done.returncode, "bad" in done.stderr, cause in done.stderr) == (2, True, True), (
        done.stderr
    )


@counts(40, 400)
def test_damaged_traces_are_analysed_or_refused(tmp_path, count):
    paths, chance = simulate(tmp_path, 2, steps=6), random.Random(4)
    whole, outcomes = paths[0].read_bytes(), set()
    for _ in range(count):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.randrange(256)
        paths[0].write_bytes(content)
        try:
            outcomes.add(analyse_paths(paths)[0].verdict)
        except SetupError:
            outcomes.add("refused")
    assert outcomes >= {"healthy", "unknown", "refused"}


def test_a_report_stored_in_format_1_opens_whole():
    stored = json.loads(STORED_REPORT.read_text())
    assert known_fields(report_of(STORED_REPORT), stored) == stored


@pytest.mark.parametrize(
    ("after", "threshold", "status", "opening"),
    [
        ({"extra": slow(2, 20)}, "5%", 1, "Slower: a step went from 102 ms to 121 ms"),
        ({"extra": slow(2, 20)}, "25%", 0, "No regression"),
        ({"extra": slow(2, 20), "collectives": False}, "5%", 1, "Slower: a step on 1 source"),
        ({"extra": lambda rank, step: 300 * (step == 5)}, "5%", 0, "No clear regression"),
        ({"load_ms": 40}, "0%", 0, "No regression"),
    ],
)
def test_diff_guards_against_a_stored_baseline(tmp_path, after, threshold, status, opening):
    (baseline := tmp_path / "baseline.json").write_text(
        json.dumps(report_of(*simulate(tmp_path / "a")))
    )
    simulate(tmp_path / "b", seed=1, prefix="other", **after)
    done = invoke("diff", baseline, tmp_path / "b", "--threshold", threshold)
    assert (done.returncode, opening in done.stdout) == (status, True), done.stdout
    if status:
        assert ["load", "other2"] in [line.split()[:2] for line in done.stdout.splitlines()]


def test_diff_passes_on_what_limits_either_side(tmp_path):
    simulate(tmp_path / "a", world_size=4)
    simulate(tmp_path / "b", world_size=4)[3].unlink()
    done = invoke("diff", tmp_path / "a", tmp_path / "b", "--json")
    assert "after: 1 of the job's 4 ranks was not compared" in json.loads(done.stdout)["notes"]


def test_diff_refuses_what_it_cannot_compare(tmp_path):
    (path, _), idle = simulate(tmp_path, 2), save(make_trace(), tmp_path / "idle.xplane.pb")
    for arguments, cause in ([idle], "the second has no steps"), ([path, "--threshold=0.05"], "5%"):
        done = invoke("diff", path, *arguments)
        assert (done.returncode, cause in done.stderr) == (2, True)
