"""A summary stands in for its trace, and one that cannot be trusted is refused."""

import hashlib
import json
import random
from dataclasses import asdict, replace

import msgspec
import numpy as np
import pytest
import zstandard

from tests.support import dumps, histories
from tests.support.device_traces import NCCL, Trace
from tests.support.sampling import counts
from tests.support.schedules import cases, jobs
from tests.support.schedules.writing import write_traces
from tests.support.simulation import simulate, slow
from tests.support.traces import built, save
from xbaton_core.summary_version import SUMMARY_VERSION
from xbaton_protos.history_pb2 import History
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.reduce.history.digest import digest_of
from xbaton_xspace._analysis.reduce.profile import Details, HeldDetails
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, SourceProfile, read_sources
from xbaton_xspace._analysis.report_encoding import encode_report
from xbaton_xspace._analysis.summaries import MAX_UNPACKED_BYTES, decode_summary, encode_summary
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.debugger import reader as debugger

# Add a line for each version, and change none.
SHAPES = {1: "1366f464e91920b7", 2: "55934a2758191a57"}
FEW_RANKS = [layout for layout in jobs.SMALL if layout.size <= 4 and layout.pipeline <= 2]


def read(paths):
    return read_sources([AnalysisInput(it.name, it, is_json=it.suffix != ".pb") for it in paths])


def sent(sources):
    return [decode_summary(encode_summary(each)) for each in sources]


def framed(content, **options):
    packed = zstandard.ZstdCompressor(**{"write_checksum": True} | options).compress(content)
    return SUMMARY_VERSION.to_bytes(2) + packed


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    trace = Trace().launch("gemm", 0, 1, 60).device(NCCL, 60, 90, "Stream #20")
    return trace.frame("train", "train.py", 0, 100).read(tmp_path_factory.mktemp("trace"))


@counts(2, len(cases.VARIETIES))
def test_a_simulated_jobs_summaries_give_the_same_report(count, tmp_path):
    for kind in list(cases.VARIETIES)[:count]:
        sources = read(write_traces(cases.draw(kind, 0, FEW_RANKS).run, tmp_path / kind))
        assert analyse(sent(sources)) == analyse(sources), kind


def test_the_summaries_of_a_servers_replicas_give_the_same_report(tmp_path):
    sources = read(simulate(tmp_path, steps=8, collectives=False, extra=slow(1, 40)))
    assert analyse(sent(sources)) == analyse(sources)


def test_the_summary_of_a_debuggers_dump_names_the_first_nan(tmp_path):
    dumps.write_dump(tmp_path, [dumps.trace(0), dumps.trace(1, "log", nan=1)])
    sources = read([save(built(debugger.read(tmp_path)["w0"]), tmp_path / "w0.xplane.pb")])
    assert analyse(sent(sources)).inf_or_nan["first"]["op_name"] == "log"


def test_the_summary_of_a_history_keeps_its_digest(tmp_path):
    rank = histories.Rank(0, 2).hang(histories.in_collective())
    digest = digest_of(History(taken_at_ns=rank.now_ns, process=rank.process), 2)
    (decoded,) = sent([replace(Trace(steps=0).read(tmp_path), history=digest)])
    assert decoded.history == digest


@pytest.mark.samples
@pytest.mark.parametrize("pattern", ["jax*", "kineto-h100*", "kineto-rank*", "heavy-last-stage/*"])
def test_real_traces_summaries_give_the_same_report(gpu_sample, pattern):
    sources = read(sorted(gpu_sample.parent.glob(pattern)))
    assert analyse(sent(sources)) == analyse(sources)


def test_calls_that_are_hours_long_keep_their_times(tmp_path):
    trace = Trace(step_ms=10**7).device("gemm", 0, 5).device(NCCL, 5, 10**7 - 1, "Stream #20")
    (decoded,) = sent([trace.read(tmp_path)])
    assert decoded.profile.calls.intervals.lengths_ns.tolist() == [(10**7 - 6) * 10**6] * 4


def test_a_summary_does_not_grow_with_the_events(tmp_path):
    def size_bytes(kernels):
        chance, trace = random.Random(0), Trace(steps=2)
        for number in range(kernels):
            start = number * 100 / kernels
            trace.device(f"k{number % 20}", start, start + chance.uniform(10, 90) / kernels)
        return len(encode_summary(trace.read(tmp_path)))

    assert size_bytes(6000) < 1.1 * size_bytes(600)


def describe(value):
    """Write a type's fields and their types as text, whatever the version of NumPy or Python."""
    if isinstance(value, msgspec.inspect.CustomType):
        return value.cls.__name__
    if isinstance(value, msgspec.inspect.Field):
        return value.name, describe(value.type)
    if isinstance(value, msgspec.inspect.Type):
        parts = "fields", "types", "item_type", "item_types", "key_type", "value_type", "values"
        return type(value).__name__, [
            describe(getattr(value, it)) for it in parts if hasattr(value, it)
        ]
    return list(map(describe, value)) if isinstance(value, tuple) else value


def test_the_shape_of_a_summary_changes_only_with_its_version():
    shape = describe(msgspec.inspect.multi_type_info([SourceProfile, Details]))
    digest = hashlib.sha256(json.dumps(shape).encode()).hexdigest()[:16]
    assert SHAPES.get(SUMMARY_VERSION) == digest, "raise SUMMARY_VERSION, and add it to SHAPES"


def test_another_version_is_refused(source):
    with pytest.raises(TraceError, match=f"has version {SUMMARY_VERSION + 1}"):
        decode_summary((SUMMARY_VERSION + 1).to_bytes(2) + encode_summary(source)[2:])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:2],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
        lambda data: framed(b"\x90"),
        lambda data: framed(zstandard.decompress(data[2:]), write_checksum=False),
        lambda data: framed(zstandard.decompress(data[2:]).replace(b"<f8", b"<i8")),
        lambda data: framed(zstandard.decompress(data[2:]).replace(b"<f8", b"|O8")),
        lambda data: framed(
            zstandard.decompress(data[2:]).replace(b"\x91\x04\xa3", b"\x91\x03\xa3")
        ),
    ],
)
def test_a_damaged_summary_is_refused(source, damage):
    with pytest.raises(TraceError, match="its summary is damaged"):
        decode_summary(damage(encode_summary(source)))


@counts(300, 5000)
def test_wrong_bytes_under_a_right_checksum_raise_nothing_but_trace_error(source, count):
    chance, content = random.Random(0), zstandard.decompress(encode_summary(source)[2:])
    refused = 0
    for _ in range(count):
        changed = bytearray(content)
        changed[chance.randrange(len(changed))] = chance.randrange(256)
        try:
            decode_summary(framed(changed)).profile.details.read()
        except TraceError:
            refused += 1
    assert refused > count / 2


@pytest.mark.parametrize("states_size", [True, False])
def test_a_summary_that_unpacks_to_too_much_is_refused(states_size):
    bomb = framed(bytes(MAX_UNPACKED_BYTES + 1), write_content_size=states_size, level=1)
    with pytest.raises(TraceError, match="more than 64 MiB"):
        decode_summary(bomb)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: {"wait_ns": it.wait_ns[1:]}, "number of steps"),
        (lambda it: {"steps": it.steps[::-1]}, "out of order"),
        (lambda it: {"calls": replace(it.calls, blocks=it.calls.blocks[1:])}, "number of calls"),
        (lambda it: {"calls": replace(it.calls, kinds=[])}, "no known kind"),
        (lambda it: {"calls": replace(it.calls, times_ns=0 * it.calls.times_ns)}, "no time"),
        (lambda it: {"collectives": {}}, "not those of its calls"),
        (lambda it: {"overheads": replace(it.overheads, launch_ms={})}, "launching"),
        (
            lambda it: {"breakdown": {k: v._replace(used=b"") for k, v in it.breakdown.items()}},
            "bins",
        ),
    ],
)
def test_a_summary_whose_parts_do_not_fit_together_is_refused(source, change, cause):
    with pytest.raises(TraceError, match=f"inconsistent .*{cause}"):
        sent([replace(source, profile=replace(source.profile, **change(source.profile)))])


def test_details_that_do_not_fit_the_steps_are_refused_when_they_are_read(source):
    details = source.profile.details.read()
    costs = replace(details.costs, varying={details.costs.largest[0]: np.zeros(9, np.float32)})
    profile = replace(source.profile, details=HeldDetails(replace(details, costs=costs)))
    with pytest.raises(TraceError, match="number of steps"):
        analyse(sent([replace(source, profile=profile)]))


def test_a_name_that_is_not_unicode_gets_no_summary(source):
    with pytest.raises(TraceError, match="fits in no summary"):
        encode_summary(replace(source, name="w\udcff"))


@pytest.mark.parametrize("name", ["wö", "w\udcff"])
def test_a_reports_json_has_the_values_of_its_dataclasses(source, name):
    report = analyse([replace(source, name=name)])
    assert json.loads(encode_report(report)) == json.loads(json.dumps(asdict(report)))
