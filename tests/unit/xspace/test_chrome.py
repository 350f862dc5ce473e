import gzip
import io
import json
import re
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import strategies as st

from tests.support.kineto import START_NS, START_US, mark, span, step, text_of
from tests.support.sampling import sampled
from tests.support.traces import EPOCH_NS, built, environment_of, events_of
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing import text_stream
from xbaton_xspace._importing.chrome import reader as chrome
from xbaton_xspace._importing.kineto.clock import write_corrected

OPS = [span(f"op{n}", 10 * n) for n in range(5)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save_content(content):
        content = content if isinstance(content, str | bytes) else text_of(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    path = tmp_path_factory.mktemp("chrome") / "trace.json"
    return save_content


@pytest.fixture(scope="module")
def imported(saved):
    return lambda content: built(chrome.read(saved(content)))


def spans_of(space):
    return {e.name: (e.start_ns - START_NS, e.duration_ns) for e in events_of(space)}


def names_of(space):
    return [event.name for event in events_of(space)]


def corrected(path, offset_ns):
    write_corrected(path, output := io.BytesIO(), offset_ns)
    return output.getvalue()


@pytest.mark.parametrize(
    ("base", "ts", "unix_ns"),
    [
        (EPOCH_NS, "7343399507072.857", EPOCH_NS + 7343399507072857),
        (0, "1790000000123456.789", 1790000000123456789),
        (0, "1.790000000123456789e15", 1790000000123456789),
        (0, '"1790000000123456"', 1790000000123456000),
        (EPOCH_NS, "-0.5", EPOCH_NS - 500),
        (EPOCH_NS, "1.00051", EPOCH_NS + 1001),
    ],
)
def test_times_are_exact_though_the_base_comes_last(imported, base, ts, unix_ns):
    event = f'{{"ph": "X", "name": "op", "ts": {ts}, "dur": 0.007}}'
    (event,) = events_of(imported(f'{{"traceEvents": [{event}], "baseTimeNanoseconds": {base}}}'))
    assert (event.start_ns, event.duration_ns) == (unix_ns, 7)


def test_arguments_rank_and_host_are_carried(imported):
    args = {"n": -3, "x": 1.5, "s": "é", "dims": [[2, 0.5], []], "none": None, "finished": False}
    members = {"distributedInfo": {"rank": 3, "world_size": 8}, "host_name": "w7"}
    space = imported(text_of([span("op", 0, **args)], **members))
    assert events_of(space)[0].stats == args | {
        "tf_op": "op:",
        "dims": "[[2, 0.5], []]",
        "none": "null",
        "finished": "false",
        "category": "cpu_op",
    }
    assert environment_of(space).items() >= {"xbaton_rank": 3, "xbaton_world_size": 8}.items()
    assert (space.hostnames, space.warnings) == (["w7"], [])


def test_begins_and_ends_pair_up_in_any_order(imported):
    events = [
        mark("E", "", 9, args={"result": 1}),
        mark("B", "inner", 2),
        mark("E", "", 3),
        mark("B", "outer", 1),
        mark("B", "endless", 4, tid=2),
        mark("E", "", 4, tid=3),
        mark("b", "first", 1, cat="io", id="0x1"),
        mark("b", "second", 2, cat="io", id="0x2"),
        mark("e", "first", 5, tid=2, cat="io", id="0x1"),
        mark("e", "second", 7, cat="io", id="0x2"),
    ]
    space = imported(events)
    assert spans_of(space) == {
        "outer": (1000, 8000),
        "inner": (2000, 1000),
        "endless": (4000, 5000),
        "first": (1000, 4000),
        "second": (2000, 5000),
    }
    stats = {event.name: event.stats for event in events_of(space)}
    assert (stats["outer"], stats["endless"]) == ({"result": 1}, {"finished": "false"})
    assert space.warnings == [
        "kept 1 span whose end is missing, until the trace ends",
        "left out 1 span whose beginning is missing",
    ]


def test_a_bare_list_with_several_processes_keeps_names_order_and_counters(imported):
    events = [
        *({"ph": "i", "name": "tick", "pid": pid, "tid": 5, "ts": 0} for pid in (1, 2)),
        *({"ph": "C", "name": "q", "pid": pid, "ts": 3, "args": {"n": pid}} for pid in (1, 2)),
        {"ph": "C", "name": "io", "pid": 1, "ts": 4, "args": {"in": 1.5, "out": 2}},
        {"ph": "M", "name": "process_name", "pid": 2, "args": {"name": "loader"}},
        {"ph": "M", "name": "process_sort_index", "pid": 2, "args": {"sort_index": -1}},
        {"ph": "M", "name": "thread_name", "pid": 2, "tid": 5, "args": {"name": "main"}},
        {"ph": "O", "name": "snapshot", "ts": 1},
        {"ph": "X", "name": "timeless"},
        {},
    ]
    space = imported(json.dumps(events))
    assert [(e.line, e.name, e.start_ns, e.stats) for e in events_of(space)] == [
        ("loader 2: main", "tick", 0, {}),
        ("process 1: thread 5", "tick", 0, {}),
        ("_counters_", "q", 3000, {"n": 1}),
        ("_counters_", "q (process 2)", 3000, {"n": 2}),
        ("_counters_", "io in", 4000, {"in": 1.5}),
        ("_counters_", "io out", 4000, {"out": 2}),
    ]
    assert space.warnings == [
        "left out 1 event with a missing or invalid field",
        "left out 1 event that a timeline cannot show (phase 'O')",
    ]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    ("raw", "name", "warning"),
    [
        (b"a\xff\xfeb", "a\ufffd\ufffdb", "repaired 2 bytes of invalid UTF-8"),
        (b"a\x01\tb\nc\x00", "a\x01\tb\nc\x00", "repaired the JSON of 1 event"),
        (b'say "hi", {"x"} "', 'say "hi", {"x"} "', "repaired the JSON of 1 event"),
        (b'one " quote', 'one " quote', "repaired the JSON of 1 event"),
        (rb"C:\Users\tom\x.py", r"C:\Users\tom\x.py", "repaired the JSON of 1 event"),
        (b"ends in \\", "ends in \\", "repaired the JSON of 1 event"),
    ],
)
def test_badly_written_names_are_repaired_and_counted(imported, indent, place, raw, name, warning):
    space = imported(text_of(OPS, indent=indent).encode().replace(b"op%d" % place, raw))
    assert names_of(space) == [name if n == place else f"op{n}" for n in range(5)]
    assert [text[: len(warning)] for text in space.warnings] == [warning]
    assert events_of(space)[0].start_ns == START_NS


def test_values_that_are_not_json_are_repaired(imported):
    text = text_of([span("copy", 0, rate="INF", group="NONE", last="COMMA")])
    for old, new in {'"INF"': "inf", '"NONE"': "", '"COMMA"': "1,"}.items():
        text = text.replace(old, new)
    (event,) = events_of(imported(text))
    assert event.stats == {
        "rate": "inf",
        "group": "null",
        "last": 1,
        "category": "cpu_op",
        "tf_op": "copy:",
    }


@pytest.mark.parametrize("damage", [r'"C:\x.json"', '"a"b"', '{"a": {"b": tru}, "c": 1}', ""])
def test_damaged_metadata_costs_neither_the_events_nor_their_base_and_rank(imported, damage):
    text = text_of(OPS, note="HERE", distributedInfo={"rank": 2}).replace('"HERE"', damage)
    space = imported(text)
    assert (spans_of(space)["op1"], environment_of(space)["xbaton_rank"]) == ((10_000, 1000), 2)
    assert ["metadata around the events" in text for text in space.warnings] == [True]


@pytest.mark.parametrize("rewritten", [r"\1.0", r'"\1"'])
def test_numbers_that_another_tool_rewrote_mean_the_same(imported, rewritten):
    def essence(space):
        return [(e[0], *e[2:5], e.stats.get("correlation_id")) for e in events_of(space)]

    text = text_of(step(1, 0))
    assert essence(imported(re.sub(r"(?<=: )(\d+)", rewritten, text))) == essence(imported(text))


def test_a_hole_costs_only_the_events_that_it_touches(imported):
    text = text_of(OPS)
    start, end = text.index("op1") + 1, text.index("op2") + 1
    space = imported(text[:start] + "\0" * (end - start) + text[end:])
    assert names_of(space) == ["op0", "op3", "op4"]
    assert space.warnings == ["left out 1 damaged event or more"]


def test_a_file_cut_off_anywhere_keeps_its_whole_events_and_says_so(imported):
    text = text_of(OPS[:3], indent=None)
    for end in range(text.index("[") + 1, len(text)):
        space = imported(text[:end])
        assert names_of(space) == [f"op{n}" for n in range(text[:end].count("{}}"))]
        assert ["cut off" in warning for warning in space.warnings] == [True]
        assert environment_of(space).get("profile_start_time") is None


def test_the_analysis_says_when_a_trace_is_cut_off_or_damaged(saved):
    whole = text_of(OPS)
    assert analyse_paths([saved(whole)])[0].notes == []
    for text in whole[: whole.index("op4")], whole.replace('"op2"', "op2"):
        (note,) = analyse_paths([saved(text)])[0].notes
        assert "the trace of trace is cut off or damaged" in note


def test_cut_off_gzip_data_keeps_what_came_before(imported):
    packed = gzip.compress(text_of([span(f"op{n}", n) for n in range(2000)]).encode())
    space = imported(packed[: len(packed) // 2])
    assert 500 < len(names_of(space)) < 1500
    assert "cut off" in space.warnings[0]


@pytest.mark.parametrize(("base_ns", "zero"), [(EPOCH_NS, 0), (EPOCH_NS, -EPOCH_NS // 1000)])
def test_events_at_time_zero_are_counted_and_set_aside(imported, base_ns, zero):
    events = [each for op in OPS for each in (op | {"ts": zero, "name": "lost"}, op)]
    space = imported(text_of([*events, span("far", 10**13)], base_ns))
    assert spans_of(space) == {f"op{n}": (10_000 * n, 1000) for n in range(5)}
    assert environment_of(space)["profile_start_time"] == START_NS
    assert environment_of(space)["profile_stop_time"] == START_NS + 41_000
    assert [text.partition(",")[0] for text in space.warnings] == [
        "set aside 5 events with time zero",
        "set aside 1 event more than 40 days from the rest",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_neither_encoding_nor_block_boundaries_matter(imported, monkeypatch, encoding):
    events = [span("é" * (n * 211), n, dims=[1.5] * n * 40) for n in range(40)]
    text = json.dumps(events, ensure_ascii=False).replace('é", "pid', 'é\\", "pid', 9)
    whole = imported(text)
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 37)
    assert imported(text.encode(encoding)) == whole
    assert len(names_of(whole)) == 40


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: '{"name": "config"}', "JSON, but not a trace"),
        (lambda: '[{"name": "row"}]', "none of its events"),
        (lambda: '{"schemaVersion": 1, "dev', "cut off before its first event"),
        (lambda: text_of(OPS) * 2, "more follows the end"),
        (lambda: text_of(OPS, base_ns="soon"), "not a Unix time"),
        (lambda: text_of([span("x" * (17 << 20), 0)]), "limit of 16 MiB"),
        (lambda: '[{"args": ' + "[" * 101 + "]" * 101 + "}]", "deeper than the limit of 100"),
        (lambda: '[{"args": ' + "[" * 100_000, "deeper than the limit of 100"),
        (lambda: gzip.compress(b"[" + b" " * (40 << 20)), "more than 500 times its size"),
        (lambda: gzip.compress(text_of(OPS).encode())[:-8] + bytes(8), "gzip data is damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(imported, content, cause):
    with pytest.raises(TraceError, match=cause):
        imported(content())


SEED = text_of([*step(1, 0), mark("B", "b", 1), mark("C", "c", 2, args={"v": 1.5})]).encode()
JUNK = st.binary(max_size=4) | st.sampled_from([*rb'" \ { } [ ] , : - e99 .5 \ud800'.split()])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "kernel", "1"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "local", "device", "rank", "sort_index"]), inner)
    ),
    max_leaves=3,
)
FIELDS = st.sampled_from(
    ["name", "cat", "pid", "tid", "ts", "dur", "args", "id", "id2", "scope", "bind_id", "flow_in"]
)
EVENTS = st.builds(
    lambda phase, name, fields: mark(phase, name, 1, id=1, dur=2, args={"name": 1}) | fields,
    st.sampled_from("XBEbeiCMstf"),
    st.sampled_from(["op", "[memory]", "thread_name", "process_name", "thread_sort_index"]),
    st.dictionaries(FIELDS, VALUES, max_size=3),
)
MEMBERS = st.sampled_from(["distributedInfo", "deviceProperties", "host_name", "xbatonExport"])


@sampled(
    15, 300, st.lists(st.tuples(st.integers(0, len(SEED)), st.integers(0, 9), JUNK), max_size=5)
)
def test_damaged_text_is_read_or_refused_and_its_corrected_copy_is_json(saved, edits):
    content = bytearray(SEED)
    for at, length, junk in edits:
        content[at : at + length] = junk
    path = saved(bytes(content))
    with suppress(TraceError):
        assert len(events_of(built(chrome.read(path)))) <= 7
        assert "traceEvents" in json.loads(gzip.decompress(corrected(path, 5)))


@sampled(15, 300, st.lists(EVENTS, max_size=6), st.dictionaries(MEMBERS, VALUES))
def test_odd_fields_cost_at_most_their_own_event(imported, events, members):
    space = imported(text_of([*[span("sound", 0, tid=9)] * 9, *events], **members))
    assert names_of(space).count("sound") == 9


@pytest.mark.parametrize("offset_ns", [0, 2_500_012_001, -700_000_999])
def test_the_corrected_copy_moves_every_ts_exactly_and_nothing_else(saved, offset_ns):
    events = [*step(1, 0.125), {"args": {"ts": 5}} | span("op", 1, ts=5), OPS[0] | {"ts": 0}]
    text = text_of(events, distributedInfo={"rank": 1})
    path, expected = saved(text), json.loads(text, parse_float=Decimal)
    for event in expected["traceEvents"][:-1]:
        event["ts"] -= Decimal(offset_ns) / 1000
    assert json.loads(gzip.decompress(corrected(path, offset_ns)), parse_float=Decimal) == expected
    assert corrected(path, offset_ns) == corrected(path, offset_ns)


def test_the_corrected_copy_of_a_damaged_bare_list_is_whole_json(saved):
    path = saved(json.dumps(OPS).replace("op1", 'a"b')[:-30])
    events = json.loads(gzip.decompress(corrected(path, 1000)))["traceEvents"]
    assert [(event["name"], event["ts"] - START_US) for event in events] == [
        ("op0", -1),
        ('a"b', 9),
        ("op2", 19),
        ("op3", 29),
    ]
