"""Validating a daemon's configuration, and the firing times of its schedules."""

import json
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import jsonschema
import pytest
import yaml

from tests.support.cli import invoke
from tests.support.paths import ROOT
from xbaton._daemon.config.schema import Config, Schedule, json_schema
from xbaton._daemon.config.settings import read_config
from xbaton._daemon.schedules.firings import firings_after
from xbaton_core.status import SetupError

PARIS = ZoneInfo("Europe/Paris")
GROUP = "groups: {train: {service_addresses: [w0:1]}}\n"


def scheduled(fields):
    return GROUP + f"schedules: [{{name: s, group: train, {fields}}}]"


def triggered(fields):
    return GROUP + f"triggers: [{{name: t, group: train, {fields}}}]"


def test_check_tells_at_which_steps_a_schedule_fires(tmp_path):
    (path := tmp_path / "xbaton.yaml").write_text(scheduled("everySteps: 1_000"))
    assert "captures train at steps 1000, 2000, 3000 and so on." in invoke("check", path).stdout
    assert json.loads(invoke("check", path, "--json").stdout)["every_steps"] == {"s": 1000}


def test_check_tells_what_a_trigger_does_with_its_defaults(tmp_path):
    (path := tmp_path / "xbaton.yaml").write_text(triggered("when: 'Hang, memory-growth'"))
    assert (
        "Trigger t diagnoses train on: hang, memory_growth.\n  Its cooldown is 10 min."
        in invoke("check", path).stdout
    )
    assert json.loads(invoke("check", path, "--json").stdout)["triggers"]["t"] == {
        "group": "train",
        "when": ["hang", "memory_growth"],
        "captures": False,
        "cooldown_ms": 600_000,
        "alert_after_ms": 120_000,
    }


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: path.name
)
def test_every_example_passes_check_and_the_schema(path):
    assert invoke("check", path).returncode == 0
    if path.name.startswith("daemon"):
        as_an_editor_reads_it = json.loads(
            json.dumps(yaml.safe_load(path.read_text()), default=str)
        )
        jsonschema.validate(as_an_editor_reads_it, json.loads(json_schema()))


def test_the_schema_is_current_catches_a_typo_and_every_field_is_documented():
    schema = json.loads((ROOT / "config/daemon.schema.json").read_text())
    assert schema == json.loads(json_schema()), "run `make schema`"
    with pytest.raises(jsonschema.ValidationError, match="duraton_ms"):
        jsonschema.validate(
            yaml.safe_load(scheduled("options: {profiler_options: {duraton_ms: 1}}")), schema
        )
    page = (ROOT / "docs/configuration.md").read_text()
    parts = [Config.model_json_schema(), *Config.model_json_schema()["$defs"].values()]
    names = [name for part in parts for name in part.get("properties") or part["enum"]]
    assert [name for name in names if f"{name}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lisen: 127.0.0.1:1", "lisen: no such option; did you mean listen?"),
        ("listen: 8470", "listen: '8470' has no port"),
        ("groups: {train: {service_adresses: [w0:1]}}", "did you mean service_addresses?"),
        ("groups: {train: [w0:1]}", "groups.train: must be a mapping"),
        ("retention: {max_age: 30}", "retention.max_age: '30' is not a duration"),
        ("retention: {max_count: 0}", "retention.max_count: must be more than 0"),
        ("storage: /mnt/traces", "storage: must be an s3:// or gs:// URL"),
        ("data_dir: s3://bucket", "data_dir: cannot save to s3://"),
        ("profiler_listen: 127.0.0.1:1", "profiler_group: must name one of the groups"),
        ("tokens: [{name: a, env: the-token-itself}]", "`env` is the name of a variable"),
        ("allowed_addresses: [10.0.0.0/99]", "allowed_addresses.0: "),
        (
            "schedules: [{name: s, group: none, every: 1h}]",
            "schedules.s.group: there is no such group",
        ),
        ("triggers: [{name: t, group: none}]", "triggers.t.group: there is no such group"),
        (triggered("when: [hung]"), "triggers.0.when: 'hung' is no kind; the kinds are hang, "),
        (triggered("when: []"), "triggers.0.when: must list one or more of hang, "),
        (triggered("cooldown: 10"), "triggers.0.cooldown: '10' is not a duration"),
        (triggered("capture: {step: 5}"), "triggers.t.capture.step: no such option; did you mean"),
        (triggered("capture: {since_ms: 1m}"), "capture.since_ms: the trigger sets this itself"),
        (triggered("capture: {profiler_options: {duration_ms: 0}}"), "may not be open-ended"),
        (triggered("when: hang}, {name: t, group: train"), "triggers: the name t is used twice"),
        (scheduled("jitter: 1s"), "needs either `every` or `cron`"),
        (scheduled("evry: 1h"), "schedules.0.evry: no such option; did you mean every?"),
        (scheduled("every: 1h, every_steps: 9"), "or `every_steps`, and only one"),
        (scheduled("every: 1000 steps"), "to count steps write `every_steps: 1000`"),
        (scheduled("every_steps: 1.000"), "could be misread; write only digits, like 1000"),
        (scheduled("every_steps: 0"), "every_steps: must be more than 0"),
        (scheduled("every_steps: 9, jitter: 1s"), "jitter cannot be used with every_steps"),
        (scheduled("every_steps: 9, options: {delayMs: 1s}"), "cannot be used with every_steps"),
        (scheduled("every: 1h, options: {steps: 1, first_step: 9}"), "sets the start itself"),
        (scheduled("every: 1m, jitter: 1m"), "jitter must be shorter"),
        (scheduled("cron: '*/10 * * * *', jitter: 30m"), "jitter must be shorter"),
        (scheduled("cron: '61 * * * *'"), "is no valid cron line"),
        (scheduled("cron: '0 0 30 2 *'"), "is no valid cron line"),
        (scheduled("cron: '0 * * * *', timezone: Paris"), "'Paris' is no time zone"),
        (scheduled("every: 1h, not_before: 2030-01-02, not_after: 2030-01-01"), "must be later"),
        (
            scheduled("every: 1h, options: {profiler_options: {duration_ms: 0}}"),
            "may not be open-ended",
        ),
        (
            scheduled("every: 1h, options: {profiler_options: {duration_ms: 1h}}"),
            "limits.max_duration",
        ),
        (
            scheduled("every: 1h, options: {max_session_duration_ms: 1s}"),
            "schedules.s.options.max_session_duration_ms: must be greater",
        ),
        (scheduled("every: 1h, options: {service_addresses: [w9:1]}"), "the schedule's own fields"),
        (scheduled("every: 1h}, {name: s, group: train, every: 2h"), "the name s is used twice"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_refusal_names_the_field_and_the_cause(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SetupError) as refusal:
        read_config(tmp_path / "c.yaml")
    assert str(refusal.value).startswith(f"{tmp_path / 'c.yaml'}: ")
    assert message in str(refusal.value)


def local_times(after, count, **fields):
    after_ns = int(datetime.fromisoformat(after).timestamp()) * 10**9
    firings = islice(
        firings_after(Schedule(name="s", group="g", timezone="Europe/Paris", **fields), after_ns),
        count,
    )
    return [f"{datetime.fromtimestamp(each.due_ns / 1e9, PARIS):%d %H:%M%z}" for each in firings]


def test_a_daily_time_fires_once_when_the_clocks_skip_it_or_repeat_it():
    daily = {"cron": "30 2 * * *"}
    assert local_times("2027-03-27T00:00+01", 3, **daily) == [
        "27 02:30+0100",
        "28 03:00+0200",
        "29 02:30+0200",
    ]
    assert local_times("2027-10-30T12:00+02", 2, **daily) == ["31 02:30+0200", "01 02:30+0100"]
    assert local_times("2027-10-31T02:10+01", 1, **daily) == ["01 02:30+0100"]


def test_an_hourly_line_fires_every_real_hour_through_a_change():
    hourly = {"cron": "15 * * * *"}
    assert local_times("2027-10-31T01:30+02", 3, **hourly) == [
        "31 02:15+0200",
        "31 02:15+0100",
        "31 03:15+0100",
    ]
    assert local_times("2027-10-31T02:15+02", 1, **hourly) == ["31 02:15+0100"]
    assert local_times("2027-10-31T02:15+01", 1, **hourly) == ["31 03:15+0100"]
    assert local_times("2027-03-28T01:00+01", 2, **hourly) == ["28 01:15+0100", "28 03:15+0200"]


def test_validity_is_read_in_the_schedules_zone_and_includes_its_ends():
    window = {"every": "1h", "not_before": "2027-06-02", "not_after": "2027-06-02T01:00"}
    assert local_times("2020-01-01T00:00Z", 9, **window) == ["02 00:00+0200", "02 01:00+0200"]


def test_jitter_varies_stays_in_its_range_and_is_the_same_after_a_restart():
    def delays_ns():
        schedule = Schedule(name="s", group="g", every="1m", jitter="10s")
        return [each.due_ns - each.slot_ns for each in islice(firings_after(schedule, 0), 100)]

    assert delays_ns() == delays_ns()
    assert 0 <= min(delays_ns()) < 10**9 < 9 * 10**9 < max(delays_ns()) <= 10**10


def test_check_prints_the_next_firings(tmp_path):
    text = scheduled("cron: '0 9 1 1 *', timezone: Asia/Tokyo, not_before: 2090-01-01")
    (tmp_path / "c.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert (
        "next at:\n  2090-01-01 09:00:00+09:00\n  2091-01-01"
        in invoke("check", tmp_path / "c.yaml").stdout
    )
