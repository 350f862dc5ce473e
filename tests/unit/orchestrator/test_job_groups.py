"""The names of jobs' groups, and what the configuration may say of jobs and limited tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from xbaton._cli.workflows.checking import check_config
from xbaton._daemon.config.requests import Name
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.config.settings import load_settings
from xbaton._daemon.fleet.directory import Directory
from xbaton._daemon.fleet.jobs import name_for_job
from xbaton_core.status import SetupError

ALL = "groups: {all: {kubernetes: {namespace_selector: a=b}, per_job: true}%s}\n"
PARTS = st.text("ab+/é" + "x" * 20, min_size=1, max_size=70)
KEYS = st.tuples(PARTS, PARTS)


def load(tmp_path, text):
    (path := tmp_path / "xbaton.yaml").write_text(text)
    (tmp_path / "token").write_text("secret")
    return load_settings(path)


def token(limits):
    return ALL % "" + f"tokens:\n  - name: team\n    file: token\n    {limits}\n"


def test_a_jobs_group_is_named_after_its_parent_and_itself():
    assert name_for_job("all", ("ml", "pytorchjob", "llama-7b")) == "all.ml.pytorchjob.llama-7b"
    assert name_for_job("jobs", ("4242_7",)) == "jobs.4242_7"


@given(KEYS, KEYS)
def test_any_job_gets_a_valid_name_of_its_own_under_its_parent(one, other):
    name = name_for_job("p" * 30, one)
    assert TypeAdapter(Name).validate_python(name).startswith("p" * 30 + ".")
    assert (name == name_for_job("p" * 30, other)) == (one == other)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("groups: {a: {dns: {name: x}, per_job: true}}", "per_job needs `kubernetes` or `slurm`"),
        ("groups: {a: {slurm: , per_job: true}}", "such as `slurm: {}`"),
        ("groups: {a: {kubernetes: {namespace: a, label_selector: }}}", "selector` is empty"),
        ("groups: {a: {slurm: {}}}", "needs either `slurm.job` or `per_job: true`"),
        ("groups: {a: {slurm: {job: 7}, per_job: true}}", "and not both"),
        ("groups: {a: {kubernetes: {namespace_selector: a=b}}}", "needs `per_job: true`"),
        ("groups: {a: {kubernetes: {label_selector: a=b}, per_job: true}}", "either `namespace`"),
        (f"groups: {{{'a' * 31}: {{slurm: {{}}, per_job: true}}}}", "at most 30 characters"),
        (ALL % ", all.ml: {dns: {name: x}}", "names like all.ml are kept for the jobs of all"),
        (ALL % "" + "profiler_listen: 127.0.0.1:0\nprofiler_group: all", "without per_job"),
        ("groups: {a: {slurm: {user: }, per_job: true}}", "`user` is empty"),
        ("agents: {tenant_key_file: }", "`tenant_key_file` is empty"),
        ("agents: {tenant_key_file: token, token_file: token}", "it is the agents' token"),
        (token("namespaces:"), "`namespaces` is empty"),
        (token("Groups: []"), "`Groups` is empty"),
        (token("users: ' , '"), "'' is not a user's name"),
        (token("namespaces: [ML]"), "'ML' is not a namespace's name"),
        (token("namespace: ml"), "did you mean namespaces?"),
        (token("groups: [al]"), "al: there is no such group; the groups are all"),
        (token("groups: [all]\n  - {name: admin, file: token}"), "it is the same token as team"),
    ],
)
def test_what_would_watch_or_show_the_wrong_jobs_is_refused(tmp_path, text, cause):
    with pytest.raises(SetupError) as refusal:
        load(tmp_path, text)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("limits", "scope"),
    [
        ("access: read", None),
        ("namespaces: ml, 007", Scope(tenants=("namespace/007", "namespace/ml"))),
        ("namespaces: [007, no]", Scope(tenants=("namespace/007", "namespace/no"))),
        ("users: [alice]", Scope(tenants=("user/alice",))),
        ("groups: all", Scope(groups=("all",), prefixes=("all.",))),
        ("groups: [all.ml.job.a]", Scope(groups=("all.ml.job.a",))),
    ],
)
def test_a_tokens_limits_are_read_as_typed(tmp_path, limits, scope):
    assert load(tmp_path, token(limits)).callers["secret"].scope == scope


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ("access: read", "read access to everything"),
        ("users: [a, b]\n    groups: all", "full access to the users a, b and the groups all"),
    ],
)
def test_check_says_what_each_token_may_see(tmp_path, capsys, limits, said):
    load(tmp_path, token(limits))
    check_config(tmp_path / "xbaton.yaml", as_json=False)
    assert f"Token team has {said}." in capsys.readouterr().out


@pytest.mark.parametrize("users", ["'alice,007'", "'alice, 007'", "[alice, 007]"])
def test_slurms_filters_are_lists_as_a_tokens_limits_are(tmp_path, users):
    settings = load(tmp_path, f"groups: {{a: {{slurm: {{user: {users}}}, per_job: true}}}}")
    assert settings.config.groups["a"].slurm.user == "alice,007"


@pytest.mark.parametrize(
    ("scope", "parents"),
    [
        (None, ["all", "bobs", "jobs", "ml"]),
        (Scope(tenants=("namespace/ml",)), ["all", "ml"]),
        (Scope(tenants=("namespace/bob",)), ["all"]),
        (Scope(tenants=("user/bob",)), ["bobs", "jobs"]),
        (Scope(tenants=("user/ml",), groups=("ml.ml.job.a",)), ["jobs", "ml"]),
    ],
)
def test_a_limited_token_hears_only_of_parents_that_could_find_its_jobs(tmp_path, scope, parents):
    others = {
        "ml": "kubernetes: {namespace: ml}",
        "jobs": "slurm: {}",
        "bobs": "slurm: {user: 'al,bob'}",
    }
    text = ALL % "".join(f", {name}: {{{it}, per_job: true}}" for name, it in others.items())
    assert Directory(load(tmp_path, text), {}, {}).parents_for(scope) == parents
