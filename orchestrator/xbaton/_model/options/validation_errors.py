"""Turning validation errors into sentences that name the field and the fix."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError

from xbaton._model.options.fields import describe, normalise_key

FieldPath = tuple[str, ...]

_MAX_FAULTS = 20
_MAX_KEY_LENGTH = 100
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of names to values",
    "tuple_type": "a list",
    "model_type": "a mapping of option names to values",
}


def explain(error: ValidationError, model: type[BaseModel]) -> Iterator[tuple[FieldPath, str]]:
    """Yield the first faulty fields' paths, and what is wrong with each."""
    # Leave out defaults that could not be computed: that is only a result of another error.
    items = error.errors(include_url=False, include_context=False)
    items = [item for item in items if item["type"] != "default_factory_not_called"]
    for item in items[:_MAX_FAULTS]:
        path, kind = tuple(str(key)[:_MAX_KEY_LENGTH] for key in item["loc"]), item["type"]
        if kind == "extra_forbidden":
            yield path, explain_unknown_key(path, model)
        elif kind == "missing":
            yield path, "is required"
        elif kind in _EXPECTED:
            yield path, f"must be {_EXPECTED[kind]}, not {describe(item['input'])}"
        else:
            yield path, item["msg"].removeprefix("Value error, ")
    if len(items) > _MAX_FAULTS:
        yield (), f"and {len(items) - _MAX_FAULTS:,} more faults"


def explain_unknown_key(path: FieldPath, model: type[BaseModel]) -> str:
    """Suggest the option that was meant: one beside the key, or else one in another section."""
    *parent, key = path
    known = list(_field_paths(model))
    siblings = [each for each in known if _matches(each[:-1], parent)]
    for candidates, cutoff in ((siblings, 0.85), (known, 1.0), (siblings, 0.7), (known, 0.7)):
        by_spelling = {normalise_key(each[-1]): each for each in candidates}
        for spelling in get_close_matches(normalise_key(key), by_spelling, n=1, cutoff=cutoff):
            best = by_spelling[spelling]
            if best in siblings:
                return f"no such option; did you mean {best[-1]}?"
            place = f"under {'.'.join(best[:-1])}" if best[:-1] else "at the top level"
            return f"no such option here; did you mean {best[-1]}, which goes {place}?"
    return f"no such option; the options here are {', '.join(each[-1] for each in siblings)}"


def _matches(pattern: FieldPath, path: list[str]) -> bool:
    return len(pattern) == len(path) and all(
        a in (b, "*") for a, b in zip(pattern, path, strict=True)
    )


def _field_paths(kind: object) -> Iterator[FieldPath]:
    """Yield the path of every field within a type. `*` stands for any key or index."""
    if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (name,)
            yield from ((name, *path) for path in _field_paths(field.annotation))
    step = ("*",) if get_origin(kind) in (dict, tuple) else ()
    for inner in get_args(kind):
        yield from ((*step, *path) for path in _field_paths(inner))
