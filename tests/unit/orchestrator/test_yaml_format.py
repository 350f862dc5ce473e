"""Our YAML means what it meant in the first release, which read it with PyYAML."""

import pytest
import yaml

from xbaton._model.options.documents import DocumentError
from xbaton._model.options.scalars import parsed
from xbaton._model.options.yaml_format import format_yaml, parse_yaml

SCALARS = [
    *["yes", "No", "ON", "off", "y", "N", "True", "~", "null", "", "w0:8471", "s3://b/p"],
    *["0x1e5", "0b11", "0o17", "089", "1_000", "-_1", "+5", "1:30.5"],
    *["1.5", "1.", ".5", "-.5", "._5", "1e3", "1e+3", "1.0e3", "1.0e+3", "-.inf"],
    *["2027-01-04", "2027-1-4", "2027-01-04 09:00:00", "2027-01-04T09:00:00+02:00"],
]
STRUCTURES = [
    "a: {b:[w0:1], c:{d: 1}, e:, f :[2], g:}",
    "a: &name x\n*name: 1\nb: {*name: *name}",
    "a: &a {k: 1, l: 1}\nb: &b {k: 2, m: 2}\nc: {l: 3, <<: [*a, *b]}",
    "a: |\n \n\n   x\n\nb: >-\n  y\n  z",
    "a: 1\x85b: 2\u2028c: 3",
    "%YAML 1.2\n---\na: no",
    "%YAML 1.0\n---\na: no",
    "a: [!!str 1, !!int '2', !!float 3, !!binary eA==, !!omap [k: 1, k: 2]]",
    "---\na: 1\n...\n",
]


def values(node):
    if isinstance(node, dict):
        return {key: values(value) for key, value in node.items()}
    return type(node)(map(values, node)) if isinstance(node, list | tuple) else parsed(node)


@pytest.mark.parametrize("text", [*(f"a: {scalar}" for scalar in SCALARS), *STRUCTURES])
def test_it_reads_what_pyyaml_reads(text):
    assert values(parse_yaml(text)) == yaml.safe_load(text)


def test_every_merge_inside_a_merged_mapping_counts():
    # PyYAML 6.0.3 reads this the same way. 6.0.5 silently drops the first inner merge.
    text = "<<: {l: 3, <<: {j: 1, k: 1, l: 1}, <<: [{k: 2, m: 2}, {k: 0}]}\nm: 4"
    assert values(parse_yaml(text)) == {"j": 1, "k": 2, "l": 3, "m": 4}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {<<: {k: 1}, l: 1, l: 2}", "column 23: l is given twice"),
        ("a: &x 1\nb: &x 2", "line 2, column 4: &x is given twice"),
        ("a: &x.y", "column 6: expected alphabetic or numeric character, but found '.'"),
        ("a: {[{b: c}]: 1}", "column 5: found unhashable key"),
        ("  a: 1\nb: 2", "but found '<block mapping start>'$"),
        ("a: \x01", "unacceptable character"),
    ],
)
def test_a_refusal_says_where_and_why(text, cause):
    with pytest.raises(DocumentError, match=cause):
        parse_yaml(text)


def test_it_writes_what_pyyaml_writes():
    document = {"z": [*SCALARS, "007", "12:30", "[::1]:1", "caf\xe9"], "a": {}, "path": "x" * 200}
    assert format_yaml(document) == yaml.safe_dump(document, sort_keys=False)
