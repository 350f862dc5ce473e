"""Real TensorFlow processes with stock profiler servers."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.processes import Cluster
from tests.support.traces import environment_of, events_named, load, xprof_overview, xprof_rows
from xbaton import ProfileOptions
from xbaton_protos import profiler_pb2

pytestmark = pytest.mark.heavy

EVERY_FIELD = {
    "include_dataset_ops": True,
    "host_tracer_level": 3,
    "device_tracer_level": 2,
    "python_tracer_level": 1,
    "version": 2,
    "device_type": "GPU",
    "enable_hlo_proto": True,
    "duration_ms": 700,
    "trace_options": {"host_traceme_filter_mask": 2**64 - 1},
    "advanced_configuration": {"text": "a", "flag": True, "number": -5},
    "raise_error_on_start_failure": True,
    "session_id": "mine",
    "override_hostname": "renamed",
    "enable_multipass": True,
}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("tensorflow")) as cluster:
        jobs = [cluster.job(framework="tensorflow") for _ in range(2)]
        yield [jobs[0], cluster.agent(jobs[1], name="w1")]


def test_tensorflow_and_jax_share_a_timeline_with_no_arrow_between_them(cluster, hosts, jobs):
    result = cluster.capture(*hosts, jobs[0], duration="1s")
    assert result.status == 0
    assert len(events_named(load(result.merged), "mark")) == 3
    touched = defaultdict(set)
    for row, events in xprof_rows(result.merged).items():
        for event in events:
            touched[event.get("bind_id")].add(row)
    assert len(touched.pop(None)) == 4
    assert [rows for rows in touched.values() if len(rows) > 1] == []
    assert float(xprof_overview(result.files[:2])["steptime_ms_average"]) > 0


def test_every_option_reaches_tensorflow(cluster, hosts):
    """TensorFlow writes the options that it was given into its trace."""
    assert set(ProfileOptions.model_fields) - set(EVERY_FIELD) == {
        "start_timestamp_ns",
        "repository_path",
    }
    (cluster.folder / "o.json").write_text(json.dumps({"profiler_options": EVERY_FIELD}))
    result = cluster.capture(*hosts, "--options", "o.json", duration=None)
    assert result.status == 0
    for path in result.files:
        space = load(path)
        seen = profiler_pb2.ProfileOptions.FromString(environment_of(space)["profile_options"])
        assert abs(seen.start_timestamp_ns - result.manifest["start_ns"]) < 10**9
        sent = ProfileOptions(
            **EVERY_FIELD,
            start_timestamp_ns=seen.start_timestamp_ns,
            repository_path=str(cluster.out),
        )
        assert seen == sent.to_proto()
        names = [entry.name for plane in space.planes for entry in plane.event_metadata.values()]
        assert any(name.startswith("$") for name in names), "Python calls were not traced"


def test_tracer_levels_take_effect(cluster, hosts):
    (cluster.folder / "o.yaml").write_text("profiler_options: {host_tracer_level: 0}")
    assert cluster.capture(*hosts, "--options", "o.yaml").statuses == ["empty", "empty"]


WIRE_CHECK = """
from tensorflow.core.profiler import profiler_options_pb2 as options
from tensorflow.tsl.profiler.protobuf import xplane_pb2 as xplane
from xbaton import RemoteProfilerSessionManagerOptions as Model
from xbaton_protos import profiler_pb2, xplane_pb2

def compare(theirs, ours):
    for field in theirs.fields:
        mine = ours.fields_by_number[field.number]
        assert all(getattr(mine, a) == getattr(field, a) for a in ("name", "type", "is_repeated"))
        if field.message_type:
            compare(field.message_type, mine.message_type)

Theirs = options.RemoteProfilerSessionManagerOptions
compare(Theirs.DESCRIPTOR, profiler_pb2.RemoteProfilerSessionManagerOptions.DESCRIPTOR)
compare(xplane.XSpace.DESCRIPTOR, xplane_pb2.XSpace.DESCRIPTOR)
message = Theirs(service_addresses=["w0:1"], profiler_options={"version": 1, "duration_ms": 5})
assert Theirs.FromString(Model.from_proto(message).to_proto().SerializeToString()) == message
"""


def test_our_messages_match_tensorflows_field_for_field():
    done = subprocess.run(
        [sys.executable, "-c", WIRE_CHECK], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
