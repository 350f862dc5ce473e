"""Putting the hook on a container's PYTHONPATH, without losing what its image has there.

A variable in a manifest replaces the image's value, which we cannot see. So unless the manifest or
--pythonpath gives that value, a shell extends PYTHONPATH as the container starts. The shell does
not call the hook's `run` script, so that the job starts even if the hook was never copied.
"""

import re

from xbaton._inject.pod import Container, Json, upsert
from xbaton._inject.sidecar import HOOK_FOLDER, SOCKET, shared_mount
from xbaton_agent._hook.wire import SOCKET_VARIABLE

_EXTEND_AND_EXEC = f'PYTHONPATH={HOOK_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}} exec "$@"'
_WRAPPER = ["/bin/sh", "-c", _EXTEND_AND_EXEC, "xbaton"]
_PYTHONPATH_ADVICE = "give --pythonpath with the image's own PYTHONPATH, which may be ''"


def add_hook(entry: Json, container: Container, image_pythonpath: str | None) -> str | None:
    """Edit `entry`, the container's JSON. Return why the hook cannot be added, or None."""
    upsert(entry, "volumeMounts", shared_mount())
    upsert(entry, "env", {"name": SOCKET_VARIABLE, "value": SOCKET})
    is_wrapped = container.command[: len(_WRAPPER)] == _WRAPPER
    command = container.command[len(_WRAPPER) :] if is_wrapped else container.command
    variable = container.variable("PYTHONPATH")
    pythonpath = image_pythonpath
    if variable:
        pythonpath = None if variable.value_from else variable.value
    if pythonpath is not None:
        # An empty entry would mean the current folder, so none is added.
        folders = pythonpath.split(":") if pythonpath else []
        others = [folder for folder in folders if folder != HOOK_FOLDER]
        upsert(entry, "env", {"name": "PYTHONPATH", "value": ":".join([HOOK_FOLDER, *others])})
        if is_wrapped:
            del entry["command"][: len(_WRAPPER)]
        return None
    remedy = "write its PYTHONPATH as a plain value" if variable else _PYTHONPATH_ADVICE
    if not command:
        return f"it has no `command` to wrap; add one, or {remedy}"
    for each in container.env:
        if not re.fullmatch(r"(?!\d)\w+", each.name):
            return f"a shell would drop its variable {each.name}; {remedy}"
    if not is_wrapped:
        entry["command"] = [*_WRAPPER, *entry["command"]]
    return None
