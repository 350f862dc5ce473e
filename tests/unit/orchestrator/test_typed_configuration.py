"""A configuration as people type it reads as they meant it, or is refused with the cause."""

import json
import re

import pytest

from tests.support.cli import invoke
from xbaton._daemon.config.requests import InvalidError, read_request
from xbaton._daemon.config.settings import load_settings, read_config
from xbaton_core.status import SetupError

DAY_MS = 86_400_000
GROUP = "groups: {train: {service_addresses: [w0:1]}}\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="c.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def schedule(*lines):
    return GROUP + "\n  ".join(["schedules:\n- name: s", "group: train", *lines])


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("max_age: 6M", "write 6m for minutes, or 180d for months"),
        ("maxAge: '1.5 M'", "or 45d for months"),
        ("max_age: 1.000d", "write 1000d or 1d"),
        ("max_bytes: 50", "such as 50GB, or 50B for bytes"),
        ("max_bytes: '500000'", "such as 500000GB"),
        ("max_bytes: 1.5", "such as 1.5GB"),
        ("max_bytes: 1.500 GB", "write 1500 GB or 1.5000 GB"),
        ("max_report_bytes: 2", "such as 2GB"),
        ("max_count: 5.000", "write 5000 or 5"),
    ],
)
def test_an_ambiguous_retention_value_is_refused_but_lets_a_daemon_start(write, rule, fix):
    path = write(f"retention: {{{rule}}}")
    with pytest.raises(
        SetupError, match=rf"retention\.max_\w+: .* is ambiguous; .*{re.escape(fix)}"
    ):
        read_config(path)
    assert load_settings(path).file.suspends_retention


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.json", '{"retention": {"max_bytes": 50}}'), ("c.toml", "[retention]\nmax_age = '6M'")],
)
def test_check_refuses_it_in_any_format(write, name, text):
    done = invoke("check", write(text, name))
    assert (done.returncode, done.stdout) == (2, "")
    assert "is ambiguous" in done.stderr


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("max_age", "6m", 360_000),
        ("max_age", "6 MIN", 360_000),
        ("max_age", "1H30M", 5_400_000),
        ("max_age", "14 days", 14 * DAY_MS),
        ("max_age", "2w", 14 * DAY_MS),
        ("max_bytes", "50B", 50),
        ("max_bytes", "50M", 50 * 10**6),
        ("max_bytes", "1.5000 GB", 1_500_000_000),
        ("max_bytes", "50_000_000_000", 50 * 10**9),
        ("max_count", "5_000", 5000),
    ],
)
def test_a_clear_retention_value_is_read(write, name, typed, value):
    rules = read_config(write(f"retention:\n  {name}: {typed}")).config.retention
    assert getattr(rules, name) == value


def test_check_prints_what_retention_keeps(write):
    path = write("retention: {max_age: 6m, max_count: 3, max_bytes: 50GB}")
    assert (
        "keeps traces only for 6 min, and only for the newest 3 sessions, and only up to 50.0 GB"
        in invoke("check", path).stdout
    )
    assert json.loads(invoke("check", path, "--json").stdout)["retention"] == {
        "max_age_ms": 360_000,
        "max_count": 3,
        "max_bytes": 50 * 10**9,
        "max_report_bytes": 10**9,
    }


def test_text_that_looks_like_something_else_stays_as_typed(write):
    labels = {"run": "007", "lr": "1.10", "hex": "0x1F", "on": "no", "01": "2026-13-01"}
    labels |= {"day": "2026-12-01", "at": "12:30", "signed": "+1"}
    config = read_config(
        write(
            "data_dir: 2026_12\ngroups: {007: {slurm: {job: 4242_7}}}\n"
            "schedules: [{name: 1.0, group: 007, every: 1h, labels: {"
            + ", ".join(f"{name}: {value}" for name, value in labels.items())
            + "}}]"
        )
    ).config
    assert (config.data_dir, config.groups["007"].slurm.job) == ("2026_12", "4242_7")
    assert (config.schedules[0].name, config.schedules[0].labels) == ("1.0", labels)


def test_so_it_does_in_toml(write):
    text = """data_dir = 2026_12  # it's = 1_2
    repository_roots = ["a = 1_2", '''b = 1_2''']
    groups.train.slurm = {job = 4242_7, port = 9_012}"""
    config = read_config(write(text, "c.toml")).config
    assert (config.data_dir, config.repository_roots) == ("2026_12", ("a = 1_2", "b = 1_2"))
    assert str(config.groups["train"].slurm) == "slurm://4242_7:9012"


def test_data_that_an_earlier_release_put_under_the_number_is_still_used(write, tmp_path):
    (tmp_path / "202612").mkdir()
    (tmp_path / "202612/xbaton.sqlite").touch()
    settings = load_settings(path := write("data_dir: 2026_12"))
    assert settings.data_dir == tmp_path / "202612"
    assert "rename that folder to 2026_12" in settings.warnings[0]
    (tmp_path / "202612").rename(tmp_path / "2026_12")
    assert load_settings(path).data_dir == tmp_path / "2026_12"


@pytest.mark.parametrize("typed", ["2037/02/01", "2037-2-1", "1 Feb 2037", "February 1, 2037"])
def test_a_date_that_can_be_read_in_only_one_way_is_read(write, typed):
    (read,) = read_config(write(schedule("every: 1h", f"not_after: {typed}"))).config.schedules
    assert read.not_after.isoformat() == "2037-02-01T00:00:00"


def test_case_and_tabs_do_not_matter(write):
    clean = schedule("cron: 0 9 * * *", "timezone: America/New_York", "jitter: 2s")
    clean += "\n- {name: t, group: train, every: 1h, timezone: UTC}"
    clean += "\ntokens: [{name: a, access: read, env: A}]\n"
    typed = clean.replace("America/New_York", "america/new_york\t# east").replace("UTC", "utc")
    typed = typed.replace("read", "Read").replace("jitter: 2s", "jitter:\t2 seconds\t")
    typed = typed.replace("\ntokens: [", "\n\t# who\n\t\ntokens:\t[\n\t")
    assert read_config(write(typed)) == read_config(write(clean))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (schedule("cron: */5 * * * *"), "line 5.*put a value that starts with \\* in quotes"),
        (schedule("cron: * * * * *") + '\nlisten: "[::1]:1"', "starts with \\* in quotes"),
        ("allowed_addresses: [*.ml.example]", "starts with \\* in quotes"),
        ("groups: {g: {service_addresses: [node[01-04]:8471]}}", "put a range of hosts in quotes"),
        ("groups: {g: {service_addresses: [[::1]:8471]}}", "put an IPv6 address in quotes"),
        ("groups: {g: {file: @hosts}}", "starts with @"),
        ("data_dir: {{ folder }}", "fill in the template"),
        ('listen: "[::1]:1"\ndata_dir: a: b', "not allowed here$"),
        ("data_dir: $HOME/data", r"data_dir: variables such as \$HOME are not expanded; write ~"),
        ("groups:\n  g:\n    file: ${SCRATCH}/h", r"groups.g.file: variables such as \${SCRATCH}"),
        ("tokens: [{name: a, file: $DIR/t}]", r"tokens.a.file: variables such as \$DIR"),
        ("retention: {max_age: 6 months}", "not a fixed length of time; write it in days"),
        ("retention: {max_age: [1d]}", "must be a number with a unit, not a list"),
        ("data_dir: \u201cdata\u201d", "curly quote"),
        ("```yaml\ninsecure: false\n```", "Markdown fence"),
        (schedule("every: 1h", "not_after: 01/02/2037"), "day and month could be mixed up"),
        ("[" * 600, "nested too deeply"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_refusal_names_the_cause(write, text, cause):
    with pytest.raises(SetupError, match=cause):
        read_config(write(text))


def test_a_variable_keeps_a_daemon_from_starting_only_to_make_a_folder_of_it(write, tmp_path):
    path = write("data_dir: $HOME/data\nrepository_roots: [$SCRATCH]")
    with pytest.raises(SetupError, match="not expanded"):
        load_settings(path)
    (tmp_path / "$HOME/data").mkdir(parents=True)
    settings = load_settings(path)
    assert settings.data_dir == tmp_path / "$HOME/data"
    assert (len(settings.warnings), settings.file.suspends_retention) == (2, False)


def test_only_the_first_of_many_unknown_keys_are_explained():
    with pytest.raises(InvalidError) as refusal:
        read_request(
            {"service_addresses": "w0:1", **{f"key{n}": 1 for n in range(5000)}}, {}, now_ns=0
        )
    assert refusal.value.faults[20:] == [("", "and 4,980 more faults")]
