"""Reading in bulk must give what reading each event alone gives, however the work is cut up."""

import gzip
import io
import json
from decimal import Decimal

import pytest

from tests.support.kineto import span, step, text_of
from tests.support.odd_kineto import odd_trace
from tests.support.sampling import counts
from tests.support.traces import built, events_of
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_source
from xbaton_xspace._analysis.summaries import encode_summary
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format import table_lines
from xbaton_xspace._importing import templates, text_stream, trace_json
from xbaton_xspace._importing.chrome import reader as chrome
from xbaton_xspace._importing.chrome import rules
from xbaton_xspace._importing.kineto.clock import write_corrected
from xbaton_xspace._importing.trace_json import Run, nanoseconds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def outcome(path, threads=1):
    try:
        space = built(chrome.read(path, threads=threads))
    except TraceError as error:
        return str(error)
    # As text, since NaN equals nothing.
    events = [repr(each._replace(stats=sorted(each.stats.items()))) for each in events_of(space)]
    return list(space.warnings), events


def corrected(path, offset_ns=2_500_012_001):
    write_corrected(path, output := io.BytesIO(), offset_ns)
    return gzip.decompress(output.getvalue())


def cut_finely(patch):
    patch.setattr(text_stream, "BLOCK_BYTES", 999)
    patch.setattr(trace_json, "RUN_CHARACTERS", 5000)
    patch.setattr(templates, "MAX_KNOWN_BYTES", 5000)
    patch.setattr(table_lines, "CHUNK_EVENTS", 16)
    patch.setattr(table_lines, "MAX_HELD_BYTES", 2000)


@counts(5, 30)
def test_templates_give_what_decoding_each_event_gives(path, monkeypatch, count):
    for seed in range(count):
        path.write_bytes(odd_trace(seed))
        with monkeypatch.context() as patch:
            patch.setattr(rules, "can_share", lambda template: False)
            patch.setattr(trace_json, "RUN_CHARACTERS", 0)
            patch.setattr(trace_json, "MIN_PIECE_CHARACTERS", 0)
            alone = outcome(path)
        assert outcome(path) == alone, seed


@counts(4, 20)
def test_neither_batch_sizes_nor_threads_matter(path, monkeypatch, count):
    for seed in range(1000, 1000 + count):
        path.write_bytes(odd_trace(seed))
        whole = outcome(path)
        copy = None if isinstance(whole, str) else corrected(path)
        with monkeypatch.context() as patch:
            cut_finely(patch)
            assert outcome(path, threads=1 + seed % 3) == whole, seed
            assert copy is None or corrected(path) == copy, seed


def test_only_the_damaged_stretch_is_read_event_by_event(path):
    events = [span(f"op{n}", n) for n in range(3000)]
    path.write_text(text_of(events).replace("op1500", 'a"b'))
    with text_stream.open_text(path) as stream:
        runs = [item for item in trace_json.TraceJson(stream) if isinstance(item, Run)]
    is_alone = [isinstance(text, bytes) for run in runs for text in run.texts]
    assert len(is_alone) == 3000
    assert sum(is_alone) < 100


def test_events_that_differ_only_in_numbers_share_one_form(path):
    path.write_text(text_of([span("op", n, n + 1, **{"Ev Idx": n + 1}) for n in range(2000)]))
    (line,) = chrome.read(path).lines()
    assert (line.events, line.table.form_count) == (2000, 1)


def test_an_event_that_nests_too_deep_is_found_among_sound_ones(path):
    text = text_of([span("op", n, deep="HERE" if n == 50 else 0) for n in range(99)], indent=None)
    path.write_text(text.replace('"HERE"', "[" * 101 + "]" * 101))
    at = text.rindex('{"ph"', 0, text.index("HERE"))
    with pytest.raises(TraceError, match=f"at character {at:,} nests deeper"):
        chrome.read(path)


def test_an_integer_too_long_for_python_costs_only_its_event(path):
    text = text_of([span("op", n, n="HERE" if n == 50 else 0) for n in range(99)])
    path.write_text(text.replace('"HERE"', "9" * 4301))
    warnings, events = outcome(path)
    assert (warnings, len(events)) == (["left out 1 damaged event or more"], 98)


@pytest.mark.parametrize("offset_ns", [1, 3000, -(10**18)])
def test_times_of_any_length_are_read_and_moved_exactly(path, offset_ns):
    wholes = ["0", "-2", "12345678", "123456789", "1790000000123456"]
    fractions = ["", ".5", ".001", ".0005", ".0015", ".00050001", ".99999999", ".123456789012"]
    times = [whole + fraction for whole in wholes for fraction in fractions]
    path.write_text("[" + ",".join(f'{{"ph":"i","ts":{each}}}' for each in times) + "]")
    events = json.loads(corrected(path, offset_ns), parse_float=Decimal)["traceEvents"]
    pairs = [(nanoseconds(time), event["ts"]) for time, event in zip(times, events, strict=True)]
    assert [ts * 1000 for ns, ts in pairs if ns] == [ns - offset_ns for ns, _ in pairs if ns]


def assert_analysed_as_its_xspace(path, folder):
    with (xspace := folder / "trace.xplane.pb").open("wb") as file:
        chrome.read(path, is_foreign=True).write(file)
    direct = read_source(AnalysisInput("rank", path, is_json=True), 1)
    converted = read_source(AnalysisInput("rank", xspace), 1)
    assert encode_summary(direct) == encode_summary(converted)


@counts(3, 15)
def test_json_is_analysed_as_its_xspace_is(path, tmp_path, count):
    for seed in range(count):
        path.write_bytes(odd_trace(seed))
        if not isinstance(outcome(path), str):
            assert_analysed_as_its_xspace(path, tmp_path)


def test_the_analysis_of_json_gets_each_collectives_own_numbers(path):
    def all_reduce(n):
        sizes = {"Collective name": "allreduce", "In msg nelems": n + 1, "dtype": "Float"}
        return span("ncclKernel", 100 * n + 60, 9, "kernel", 1, 8, **sizes, **{"Group size": 8})

    path.write_text(
        text_of([each for n in range(3) for each in (*step(n, 100 * n), all_reduce(n))])
    )
    calls = read_source(AnalysisInput("rank", path, is_json=True), 1).profile.calls.kinds
    assert [(call.group_size, call.size_bytes) for call in calls] == [(8, 4), (8, 8), (8, 12)]


@pytest.mark.samples
@pytest.mark.parametrize("name", ["kineto-h100.json.gz", "kineto-rank0.json.gz"])
def test_real_json_is_analysed_as_its_xspace_is(tmp_path, gpu_sample, name):
    assert_analysed_as_its_xspace(gpu_sample.with_name(name), tmp_path)
