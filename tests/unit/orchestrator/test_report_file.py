"""Which events the one-file report embeds, and what it says of the rest."""

import json
import re

import pytest

from tests.support.cli import invoke
from tests.support.manifests import manifest_of
from tests.support.simulation import simulate, slow
from tests.support.traces import load, save
from xbaton._traces.analysing import analyse_paths
from xbaton._traces.report_json import report_to_json
from xbaton._web import report_file
from xbaton._web.report_file import report_html


def data_of(page):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def embedded(paths):
    return data_of(report_html(*analyse_paths(paths), paths))


def names_in(window):
    return [each["name"] for each in window["sources"]]


def events_in(window):
    tracks = (track for each in window["sources"] for track in each["tracks"])
    return sum(sum(row["count"]) for track in tracks for row in track["rows"])


def test_a_findings_step_has_the_rank_at_fault_beside_a_healthy_one(tmp_path):
    data = embedded(simulate(tmp_path, 12, extra=lambda *place: 900 * (place == (7, 20))))
    window, whole = data["windows"]
    (step,) = (it for it in data["report"]["sources"][7]["steps"] if it["number"] == 120)
    assert (window["title"], window["step"], window["findings"]) == ("Step 120: stall", 120, [0])
    assert names_in(window) == names_in(whole)
    assert [name == "w7" for name in names_in(window)] == [True, False]
    assert window["from_ms"] < step["start_ms"] < step["start_ms"] + step["ms"] < window["to_ms"]
    assert "2 of the 12 sources" in data["left_out"][0]


def test_each_of_several_stalls_gets_its_step(tmp_path):
    paths = simulate(tmp_path, steps=60, extra=lambda *at: 900 * (at in [(1, 10), (1, 40)]))
    assert [each["step"] for each in embedded(paths)["windows"]] == [110, 140, None]


def test_steps_that_do_not_fit_are_counted(tmp_path):
    paths = simulate(
        tmp_path, steps=200, extra=lambda rank, step: 900 * (rank == 1 and step % 25 == 9)
    )
    data = embedded(paths)
    assert sum(each["step"] is not None for each in data["windows"]) == 6
    assert "no close-up of 2 of the steps" in data["left_out"][0]


def test_a_rank_that_is_often_slow_is_shown_in_one_of_its_slow_steps(tmp_path):
    window, *_ = embedded(simulate(tmp_path, extra=slow(2, 40, every=3)))["windows"]
    assert (names_in(window)[0], (window["step"] - 100) % 3) == ("w2", 0)


def test_a_small_job_is_there_whole(tmp_path):
    data = embedded(simulate(tmp_path))
    typical, whole = data["windows"]
    assert typical["title"].endswith("a typical step")
    assert sorted(names_in(whole)) == ["w0", "w1", "w2", "w3"]
    assert data["left_out"] == []


def test_events_are_joined_to_fit_the_size_and_none_is_lost(tmp_path, monkeypatch):
    paths = simulate(tmp_path, 2, 300, extra=slow(1, 30))
    full = embedded(paths)
    monkeypatch.setattr(report_file, "MAX_EVENT_BYTES", 40_000)
    small = embedded(paths)
    assert 15_000 < len(json.dumps(small["windows"], separators=(",", ":"))) <= 40_000
    assert list(map(events_in, small["windows"])) == list(map(events_in, full["windows"]))
    assert re.search(r"in the whole capture, events under \d+ ms are", small["left_out"][0])


def test_a_merged_file_gives_the_windows_of_its_sources(tmp_path):
    paths = simulate(tmp_path / "run", extra=slow(1, 30), offsets_ms=[0, 3])
    invoke("merge", tmp_path / "run", "-o", merged := tmp_path / "merged.xplane.pb")
    theirs, own = embedded([merged])["windows"][0], embedded(paths)["windows"][0]
    assert theirs == own


def test_sources_whose_clocks_are_far_apart_get_a_window_each(tmp_path):
    paths = simulate(tmp_path, 2, extra=slow(1, 30), offsets_ms=[0, 1000])
    first, second, *_ = embedded(paths)["windows"]
    assert (names_in(first), names_in(second), first["step"]) == (["w1"], ["w0"], second["step"])


def test_an_events_name_stays_text(tmp_path):
    name, paths = "</script><!-- ü", simulate(tmp_path, 2)
    for path in paths:
        names = (space := load(path)).planes[0].event_metadata.values()
        next(each for each in names if each.name == "load").name = name
        save(space, path)
    assert name in embedded(paths)["windows"][0]["sources"][0]["names"]


def test_a_page_from_a_saved_report_says_that_it_has_no_events(tmp_path):
    report, _ = analyse_paths(simulate(tmp_path / "run"))
    (path := tmp_path / "report.json").write_text(report_to_json(report))
    data = embedded([path])
    assert data["windows"] == []
    assert "not among the files" in data["left_out"][0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"file": None, "left_on_agent": True}, "--only rank2` fetches it"),
        ({"file": None, "errors": ["its process died"]}, "It gave no trace: its process died."),
        ({"file": "gone.xplane.pb"}, "gone from its folder"),
        ({"file": "far.xplane.pb", "location": "s3://traces"}, "only in s3://traces"),
    ],
)
def test_a_rank_at_fault_that_has_no_trace_is_explained(tmp_path, changes, words):
    report, _ = analyse_paths(simulate(tmp_path, 6, extra=slow(2, 30), prefix="rank"))
    manifest = manifest_of("session")
    (tmp_path / "session.json").write_text(manifest.to_json())
    for field, value in changes.items():
        setattr(manifest.sources[0], field, value)
    data = data_of(report_html(report, manifest, [tmp_path]))
    assert data["left_out"][-1].startswith("This file has no events of rank2. ")
    assert words in data["left_out"][-1]
