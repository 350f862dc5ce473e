"""Writing the difference between two JSON values as a JSON Patch (RFC 6902).

A patch names only what changed. So the API server keeps the rest of a pod as it was, and its audit
log shows what we did.
"""

from collections.abc import Iterator, Sequence

Operation = dict[str, object]


def json_patch(old: object, new: object, path: str = "") -> Iterator[Operation]:
    """Yield the operations that turn `old` into `new`, in the order in which they apply."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            elif key not in old:
                yield {"op": "add", "path": inner, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], inner)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_patch(old, new, path)
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}


def _list_patch(old: Sequence[object], new: Sequence[object], path: str) -> Iterator[Operation]:
    """Leave the common end alone, so that an insertion does not rewrite the entries after it."""
    old_end, new_end = len(old), len(new)
    while old_end and new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    paired = min(old_end, new_end)
    for index in range(paired):
        yield from json_patch(old[index], new[index], f"{path}/{index}")
    for index in range(paired, new_end):
        yield {"op": "add", "path": f"{path}/{index}", "value": new[index]}
    for _ in range(paired, old_end):
        yield {"op": "remove", "path": f"{path}/{paired}"}
