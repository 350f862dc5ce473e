import json
import socket
import time

import pytest
import yaml
from google.protobuf import json_format, text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.cli import invoke
from tests.support.paths import ROOT
from xbaton import OptionsError, ProfileOptions, load_options
from xbaton import RemoteProfilerSessionManagerOptions as Options
from xbaton._model.options.yaml_format import format_yaml
from xbaton_core.units import parse_duration_ms, parse_size_bytes
from xbaton_protos import profiler_pb2 as pb

EXPECTED = Options(
    service_addresses=["w0:8471", "[::1]:9012"],
    max_session_duration_ms=60_000,
    profiler_options=ProfileOptions(duration_ms=500, device_type="GPU", host_tracer_level=0),
)
TEXTS = {
    "o.yaml": """# Café
service_addresses: [w0:8471, "[::1]:9012"]
max_session_duration_ms: 1m
profiler_options:
  duration_ms: 500ms
  device_type: gpu
  host_tracer_level: 0
""",
    "o.json": """{"serviceAddresses": "W0:8471, grpc://[0::1]:9012",
 "maxSessionDurationMs": "60000", "profilerOptions":
 {"durationMs": 500.0, "deviceType": 2.0, "hostTracerLevel": 0, "sessionId": null}}
""",
    "o.toml": """service_addresses = ["w0:8471", "[::1]:9012"]
max_session_duration_ms = 60_000
[profiler_options]
duration_ms = "0.5s"
device_type = "Gpu"
host_tracer_level = 0
""",
    "o.pbtxt": """service_addresses: "w0:8471"
service_addresses: "[::1]:9012"
max_session_duration_ms: "1m"
profiler_options { duration_ms: 500 device_type: gpu host_tracer_level: 0 }
""",
}
SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "pasted from a web page": lambda text: text.replace(" ", "\xa0").encode(),
}
ADDRESS = "service_addresses: [w0:1]\n"
ALIAS_BOMB = "delay_ms:\n- &a0 x\n" + "".join(
    f"- &a{level + 1} [{f'*a{level},' * 9}]\n" for level in range(9)
)


# The quick tests try a sample of each property.
examples = pytest.mark.parametrize("count", [10, pytest.param(100, marks=pytest.mark.heavy)])


@pytest.fixture
def read(tmp_path):
    def read(content, name="o.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_options(tmp_path / name)

    return read


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", TEXTS)
def test_every_format_reads_the_same_however_it_was_saved(read, name, saved_as):
    content = SAVED_AS[saved_as](TEXTS[name])
    assert read(content, name) == EXPECTED
    assert read(content, "options.txt") == EXPECTED


def test_the_example_shows_the_defaults():
    example = load_options(ROOT / "config/options.yaml")
    assert example == Options(service_addresses=example.service_addresses)


def test_defaults_apply_until_a_version_says_that_the_input_is_complete(read):
    partial = read(ADDRESS + "profiler_options: {python_tracer_level: 1, version: 0}")
    assert partial.profiler_options == ProfileOptions(python_tracer_level=1)
    assert (partial.profiler_options.duration_ms, partial.max_session_duration_ms) == (
        2000,
        602_000,
    )
    assert partial.profiler_options.to_proto() == pb.ProfileOptions(
        version=1,
        host_tracer_level=2,
        device_tracer_level=1,
        python_tracer_level=1,
        enable_hlo_proto=True,
        duration_ms=2000,
    )
    complete = read(ADDRESS + "profiler_options: {python_tracer_level: 1, version: 1}")
    assert complete.profiler_options.to_proto() == pb.ProfileOptions(
        version=1, python_tracer_level=1
    )
    assert complete.max_session_duration_ms == 0


def test_a_proto_without_a_version_has_default_levels_but_no_default_times(read):
    wire = pb.RemoteProfilerSessionManagerOptions(service_addresses=["w0:1"])
    for options in read(wire.SerializeToString(), "o.pb"), read(str(wire), "o.textproto"):
        assert options.profiler_options == ProfileOptions(duration_ms=0)
        assert options.max_session_duration_ms == 0


@pytest.mark.parametrize(
    ("duration", "limit", "expected"),
    [(1000, 1001, 1001), (1000, 0, 0), (0, 5, 5), (0, None, 0), (1000, None, 601_000)],
)
def test_the_session_limit_is_zero_or_outlasts_the_duration(duration, limit, expected):
    options = Options(
        service_addresses="w0:1",
        profiler_options={"duration_ms": duration},
        max_session_duration_ms=limit,
    )
    assert options.max_session_duration_ms == expected


def test_the_models_refuse_too():
    with pytest.raises(ValidationError, match="must be greater than"):
        Options(service_addresses="w0:1", max_session_duration_ms=2000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ADDRESS + "max_session_duration_ms: 2000",
            "max_session_duration_ms: must be greater than profiler_options.duration_ms",
        ),
        (ADDRESS + "max_session_duration_ms: 1s", "but it is 1000"),
        (
            ADDRESS + "profiler_options: {host_tracer_level: 4}",
            "profiler_options.host_tracer_level: must be from 0 to 3",
        ),
        (
            ADDRESS + "profiler_options: {host_tracer_level: true}",
            "must be a whole number, not true",
        ),
        (ADDRESS + "profiler_options: {duration_ms: -1}", "duration_ms: must be 0 or more"),
        (ADDRESS + "profiler_options: {duration_ms: 1.5}", "must be a whole number, not 1.5"),
        (ADDRESS + "profiler_options: {duration_ms: 1:30}", "'1:30' is not a duration"),
        (ADDRESS + "profiler_options: {duration_ms: 90d}", "the limit is 30 days"),
        (ADDRESS + "profiler_options: {device_type: npu}", "must be one of UNSPECIFIED, CPU, GPU"),
        (
            ADDRESS + "profiler_options: {enable_hlo_proto: maybe}",
            "must be true or false, not 'maybe'",
        ),
        (
            ADDRESS + "profiler_options: {duraton_ms: 5}",
            "profiler_options.duraton_ms: no such option; did you mean duration_ms?",
        ),
        (
            ADDRESS + "duration_ms: 5",
            "did you mean duration_ms, which goes under profiler_options?",
        ),
        (ADDRESS + "profiler_options: {delay_ms: 5}", "which goes at the top level?"),
        (ADDRESS + "profiler_options: 5", "profiler_options: must be a mapping"),
        (ADDRESS + "profiler_options: {start_timestamp_ns: 1700000000}", "start_timestamp_ns: is "),
        (
            ADDRESS + "delay_ms: 5\nprofiler_options: {start_timestamp_ns: 5}",
            "delay_ms: cannot be used with",
        ),
        (ADDRESS + "profiler_options: {repository_path: 'ftp://b'}", "cannot save to ftp://"),
        (
            ADDRESS + "profiler_options: {advanced_configuration: {a: 1.5}}",
            "advanced_configuration.a: must be text",
        ),
        (ADDRESS + "delay_ms: 1\ndelay_ms: 2", "delay_ms is given twice"),
        (ADDRESS + "delay_ms: 1\ndelayMs: 2", "delay_ms is given twice"),
        (ADDRESS + "---\n" + ADDRESS, "2 YAML documents"),
        ("delay_ms: 1", "service_addresses: needs at least one address"),
        ("service_addresses: [w0]", "'w0' has no port"),
        ("service_addresses: [8471]", "must be addresses such as w0:8471, not 8471"),
        ("service_addresses: ['w0:99999']", "a port is a number from 1 to 65535"),
        ("service_addresses: ['::1:80']", "put IPv6 in brackets"),
        ("service_addresses: ['http://w0:80']", "starts with http://"),
        ("service_addresses: [':80']", "no valid host name"),
        ("service_addresses:\n- [::1]:80", "put an IPv6 address in quotes"),
        ("- w0:1", "must map option names to values"),
        ("# nothing\n", "it is empty"),
        ("[" * 5000, "nested too deeply"),
        (ALIAS_BOMB, "its aliases stand for more than 4 MiB"),
        ("delay_ms: &a [*a]", "*a is used inside itself"),
        ("delay_ms: !!timestamp x", "line 1, column 11: this is no !!timestamp"),
        ("delay_ms: !!bool x", "this is no !!bool"),
        ("delay_ms: !!int ''", "this is no !!int"),
        ("delay_ms: !!map x", "expected a mapping node"),
        (ADDRESS + "profiler_options: {repository_path: $HOME/t}", "$HOME are not expanded"),
    ],
    ids=lambda value: value.removeprefix(ADDRESS)[:40],
)
def test_a_refusal_names_the_file_the_field_and_the_cause(read, tmp_path, text, message):
    with pytest.raises(OptionsError) as refusal:
        read(text)
    assert str(refusal.value).startswith(f"{tmp_path / 'o.yaml'}: ")
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("o.json", '{"delay_ms": 1,\n}', "JSON at line .*no comma before"),
        ("o.json", "// options\n{}", "JSON has no comments"),
        ("o.yaml", "profiler_options:\n\tversion: 1", "line 2.*spaces, not tabs"),
        ("o.toml", "delay_ms = ", "not valid TOML"),
        (
            "o.pbtxt",
            "profiler_options {\n duraton_ms: 1 }",
            r"duraton_ms \(line 2\).*duration_ms\?",
        ),
        ("o.pbtxt", "delay_ms: -1", r"line 1 \(delay_ms: -1\)"),
        ("o.pb", b"\x0a\x7f\x01", "not a binary RemoteProfilerSessionManagerOptions"),
        ("o.yaml", b"service_addresses: caf\xe9:1", "line 1 is not UTF-8"),
    ],
)
def test_broken_syntax_is_located(read, name, content, message):
    with pytest.raises(OptionsError, match=message):
        read(content, name)


@examples
def test_nonsense_gives_our_own_error(read, count):
    syntax = st.text(" :{}[]\n-=\"'#&*!aversion_ms019", max_size=60)

    @settings(max_examples=count)
    @given(st.binary(max_size=60) | syntax)
    def check(content):
        for suffix in ".yaml", ".json", ".toml", ".pbtxt", ".pb":
            with pytest.raises(OptionsError):
                read(content, f"nonsense{suffix}")

    check()


def test_a_leading_zero_is_not_octal(read):
    assert read(ADDRESS + "delay_ms: 0500").delay_ms == 500
    assert read('service_addresses: "w0:1" delay_ms: 0500', "o.pbtxt").delay_ms == 500


def test_an_unquoted_value_is_text_or_not_as_its_field_needs(read):
    options = read(
        ADDRESS + "delay_ms: &long 1_000\nprofiler_options: {session_id: 007, duration_ms: *long, "
        "enable_hlo_proto: off, advanced_configuration: {1: 0x10, b: yes, c: {bool_value: no}}}"
    )
    assert options.delay_ms == 1000
    assert options.profiler_options == ProfileOptions(
        session_id="007",
        duration_ms=1000,
        enable_hlo_proto=False,
        advanced_configuration={"1": 16, "b": True, "c": False},
    )


def test_doubtful_options_warn(read):
    with pytest.warns(UserWarning, match="w0:1 is listed twice"):
        assert read("service_addresses: [w0:1, 'grpc://W0:1']").service_addresses == ("w0:1",)
    with pytest.warns(UserWarning, match="trace nothing"):
        read(ADDRESS + "profiler_options: {version: 1, duration_ms: 5}")


def test_fields_from_a_newer_tensorflow_are_kept(read):
    wire = EXPECTED.to_proto()
    wire.profiler_options.MergeFromString(b"\xf8\x01\x07")
    with pytest.warns(UserWarning, match="profiler_options.31 is unknown"):
        assert read(wire.SerializeToString(), "o.pb").to_proto() == wire


uint32, words = st.integers(0, 2**32 - 1), st.text(st.characters(categories=["L", "N"]), max_size=5)
any_options = st.builds(
    Options,
    service_addresses=st.just(["w0:1", "[::1]:2"]),
    session_creation_timestamp_ns=st.integers(0, 2**64 - 1),
    max_session_duration_ms=st.sampled_from([None, 0, 10**7]),
    delay_ms=st.integers(0, 10**6),
    profiler_options=st.fixed_dictionaries(
        {},
        optional={
            "version": uint32,
            "duration_ms": st.integers(0, 10**6),
            "host_tracer_level": st.integers(0, 3),
            "device_tracer_level": uint32,
            "python_tracer_level": uint32,
            "device_type": st.integers(0, 4),
            "trace_options": st.fixed_dictionaries({"host_traceme_filter_mask": uint32}),
            "advanced_configuration": st.dictionaries(words, words | st.booleans() | uint32),
            **dict.fromkeys(["repository_path", "session_id", "override_hostname"], words),
            **dict.fromkeys(
                [
                    "include_dataset_ops",
                    "enable_hlo_proto",
                    "raise_error_on_start_failure",
                    "enable_multipass",
                ],
                st.booleans(),
            ),
        },
    ),
)


@pytest.mark.filterwarnings("ignore:.*trace nothing")
@examples
def test_round_trips_change_nothing(read, count):
    @settings(max_examples=count)
    @given(any_options)
    def check(options):
        wire, fields = options.to_proto(), options.model_dump(mode="json")
        assert Options.from_proto(wire) == options
        assert ProfileOptions.from_proto(wire.profiler_options) == options.profiler_options
        for name, content in {
            "o.pb": wire.SerializeToString(),
            "o.pbtxt": text_format.MessageToString(wire),
            "proto.json": json_format.MessageToJson(wire),
            "model.json": options.model_dump_json(),
            "theirs.yaml": yaml.safe_dump(fields),
            "ours.yaml": format_yaml(fields),
        }.items():
            assert read(content, name).to_proto() == wire, name

    check()


def test_units():
    assert [parse_duration_ms(text) for text in ("0", "500ms", "1.5 s", "1m30s", "2H")] == [
        0,
        500,
        1500,
        90_000,
        7_200_000,
    ]
    assert [parse_size_bytes(text) for text in ("7", "1.5kB", "2 GiB")] == [7, 1500, 2**31]
    assert parse_duration_ms("1 week 2 Days 3 hrs 1 second") == parse_duration_ms("219h1s")
    assert parse_size_bytes("2 gigabytes") == parse_size_bytes("2G") == 2 * 10**9
    for text in "2", "", "-1s", "0.5ms", "2 fortnights":
        with pytest.raises(ValueError, match="is not a"):
            parse_duration_ms(text)


def test_check_shows_what_the_options_come_to(tmp_path):
    (tmp_path / "o.toml").write_text(TEXTS["o.toml"])
    assert Options(**yaml.safe_load(invoke("check", tmp_path / "o.toml").stdout)) == EXPECTED
    assert Options(**json.loads(invoke("check", tmp_path / "o.toml", "--json").stdout)) == EXPECTED
    done = invoke("check", tmp_path / "missing.toml")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--duration 1m", "o.yaml: max_session_duration_ms: must be greater"),
        ("--duration 2", "'2' is not a duration"),
        ("--out hdfs://name/x", "cannot save to hdfs://"),
        ("--out s3:/bucket", "names no bucket"),
        ("--out o.yaml/x", "cannot use the session's folder o.yaml/x"),
        ("--min-hosts 2", "--min-hosts is 2"),
        ("--only w9", "'w9' matches none"),
        ("--tls-ca o.yaml", "o.yaml: not a usable PEM certificate"),
        ("--token-file nowhere", "nowhere: cannot read the token"),
        ("w0:0", "command line: service_addresses: 'w0:0' has the port '0'"),
        ("8471", "8471 is no host"),
        ("o.yaml", "o.yaml is a file; write @o.yaml"),
    ],
)
def test_capture_refuses_before_it_contacts_a_host_or_writes_a_file(tmp_path, flags, message):
    with socket.create_server(("127.0.0.1", 0)) as host:
        options = {
            "service_addresses": f"127.0.0.1:{host.getsockname()[1]}",
            "max_session_duration_ms": "1m",
        }
        (tmp_path / "o.yaml").write_text(yaml.safe_dump(options))
        done = invoke("capture", "--options", "o.yaml", *flags.split(), cwd=tmp_path)
        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["o.yaml"]


def test_a_future_start_is_accepted(read):
    start_ns = time.time_ns() + 3600 * 10**9
    text = ADDRESS + f"profiler_options: {{start_timestamp_ns: '{start_ns}'}}"
    assert read(text).profiler_options.start_timestamp_ns == start_ns
