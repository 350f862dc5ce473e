"""Problems are data, and manifests store that beside each sentence."""

import ast
import re

import pytest

from tests.support.paths import RELEASED, ROOT
from xbaton._engine.links.agent_replies import problems_of
from xbaton._model.manifest import HostRecord, Manifest, SourceRecord, State
from xbaton._model.problem_records import Severity
from xbaton._session.host import Host
from xbaton_agent._sources.source import set_failure
from xbaton_core.problem_codes import DAEMON_TERMS, Code
from xbaton_core.problems import problem, relayed
from xbaton_core.status import failure
from xbaton_protos.agent_pb2 import SourceReport


@pytest.fixture(scope="module")
def sources():
    texts = (path.read_text() for path in ROOT.glob("[!.]*/xbaton*/**/*.py"))
    return [text for text in texts if re.search("problem.* import Code", text)]


def fields_of(template):
    return set(re.findall(r"\{([^:}]+)", template)) - set(DAEMON_TERMS)


def test_every_code_is_in_use(sources):
    assert set(re.findall(r"\bCode\.([A-Z_]+)", "".join(sources))) == {code.name for code in Code}


def test_every_call_gives_the_values_that_its_template_needs(sources):
    calls = [
        node
        for text in sources
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("problem", "failure")
        and isinstance(node.args[0], ast.Attribute)
        and all(keyword.arg for keyword in node.keywords)
    ]
    assert len(calls) > len(Code) / 2
    for call in calls:
        template, given = Code[call.args[0].attr].value, {keyword.arg for keyword in call.keywords}
        assert fields_of(re.sub(r"\[.*?\]", "", template)) <= given <= fields_of(template)


@pytest.mark.parametrize("for_daemon", [False, True])
def test_every_template_is_filled_in_whole(for_daemon):
    for code in Code:
        filled = problem(code, **dict.fromkeys(fields_of(code.value), 2))
        assert not re.search(r"[][{}]", filled.worded(for_daemon=for_daemon))


def test_numbers_get_their_units_and_absent_parts_are_left_out():
    values = {"source": "w0", "budget_bytes": 250 * 10**6, "recorded_ns": 383 * 10**6}
    assert str(problem(Code.BUDGET_REACHED, **values, asked_ns=10**10, step=0)).startswith(
        "recording ended early, after 383 ms of the 10 s (step 0), as w0 reached its --job-budget "
        "of 250.0 MB;"
    )


def test_a_daemon_names_its_own_settings_but_leaves_users_text_alone():
    manifest = Manifest(id="s")
    manifest.add_error(problem(Code.NOT_MERGED, cause=problem(Code.NOTHING_TO_MERGE)))
    manifest.add_error(problem(Code.NOT_MERGED, cause="no file [{--wait}] in /x/--cap"))
    manifest = Manifest.model_validate_json(manifest.to_json())
    manifest.word_all_for_daemon()
    ending = "; each is stored, so `xbaton sessions gather` can do it later"
    assert manifest.errors == [
        f"the traces were not merged (merge_only matches no source that gave data){ending}",
        f"the traces were not merged (no file [{{--wait}}] in /x/--cap){ending}",
    ]


def test_a_host_lists_its_sources_problems_once_with_their_subject():
    source = SourceRecord(name="w0-rank1", key="1", status="ok", file="f")
    source.warn(problem(Code.STARTED_LATE, late_ns=80 * 10**6))
    record = HostRecord(address="a:1", name="w0", status="ok", sources=[source])
    for _ in range(2):
        record = Host.restored(record).record()
        record.reword(DAEMON_TERMS)
    assert [each.model_dump() for each in record.problems] == [
        {
            "severity": "warning",
            "code": "started_late",
            "subject": "w0-rank1",
            "values": {"late_ns": 80 * 10**6},
            "text": "w0-rank1: it started 80 ms late, and lacks that stretch",
        }
    ]
    assert record.warnings == [record.problems[0].text]


def test_an_agents_problem_reaches_the_coordinator_with_its_code():
    error = failure(Code.TARGET_FAILED, target="w0:1", cause=problem(Code.PROFILER_BUSY))
    report = set_failure(SourceReport(), error)
    assert problems_of(report.errors, report.problems) == (error.problem,)


@pytest.mark.parametrize(
    "as_json",
    [
        "not JSON",
        '{"code": "from_a_newer_agent", "values": {}}',
        '{"code": "no_data", "values": {}}',
        '{"code": "started_late", "values": {"late_ns": 1%s}}' % ("0" * 400),
    ],
    ids=["damaged", "unknown", "another sentence", "absurd"],
)
def test_an_agents_sentence_is_kept_when_its_code_is_of_no_use(as_json):
    assert problems_of(["it broke"], {"it broke": as_json}) == (relayed("it broke"),)


def test_a_released_manifest_keeps_its_sentences_when_it_gains_a_problem():
    (path,) = RELEASED.glob("format-1/**/session.json")
    manifest = Manifest.model_validate_json(path.read_text())
    manifest.warnings.append("use --wait")
    before = list(manifest.warnings), list(manifest.notes)
    manifest.abort(State.FAILED, problem(Code.NO_DATA))
    manifest.word_all_for_daemon()
    assert (manifest.warnings, manifest.notes) == before
    assert manifest.records(Severity.WARNING)[-1].problem == relayed("use --wait")


def test_a_newer_releases_problem_is_kept_as_it_is():
    newer = {"severity": "error", "code": "gpu_melted", "subject": None, "values": {"kelvin": 900}}
    stored = {"id": "s", "errors": ["it melted"], "problems": [{**newer, "text": "it melted"}]}
    manifest = Manifest.model_validate(stored)
    manifest.word_all_for_daemon()
    assert manifest.model_dump(include=set(stored)) == stored
