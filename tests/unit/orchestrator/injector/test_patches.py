import copy

from hypothesis import given
from hypothesis import strategies as st

from xbaton._daemon.injector.patches import json_patch

KEYS = st.text("a/~01", max_size=2)
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.just("a"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


def applied(document, patch):
    """RFC 6902's add, remove and replace, which fail on a path that does not exist."""
    root = {"": copy.deepcopy(document)}
    for operation in patch:
        steps = [s.replace("~1", "/").replace("~0", "~") for s in operation["path"].split("/")]
        parent, key = root, steps.pop(0)
        for step in steps:
            parent = parent[key]
            key = int(step) if isinstance(parent, list) else step
        if operation["op"] != "add":
            del parent[key]
        if operation["op"] == "remove":
            continue
        if isinstance(parent, list):
            assert key <= len(parent)
            parent.insert(key, operation["value"])
        else:
            parent[key] = operation["value"]
    return root[""]


@given(VALUES, VALUES)
def test_a_patch_turns_the_old_value_into_the_new(old, new):
    for shape in (lambda value: value), (lambda value: {"a/~1": [0, value, 1]}):
        assert applied(shape(old), json_patch(shape(old), shape(new))) == shape(new)


@given(st.lists(st.integers(0, 2), max_size=6), st.lists(st.integers(0, 2), max_size=6))
def test_lists_may_share_entries_at_either_end(old, new):
    assert applied(old, json_patch(old, new)) == new


def test_a_patch_names_only_what_changed():
    old = {"unknown": {"x": 1}, "list": [{"a": 1}, {"b": 2}], "command": ["python", "train.py"]}
    new = old | {"list": [{"a": 1, "c": 3}, {"b": 2}, {}], "command": ["sh", "python", "train.py"]}
    assert list(json_patch(old, new)) == [
        {"op": "add", "path": "/list/0/c", "value": 3},
        {"op": "add", "path": "/list/2", "value": {}},
        {"op": "add", "path": "/command/0", "value": "sh"},
    ]
