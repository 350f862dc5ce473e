"""Editing a container's command, so that PYTHONPATH is extended as the container starts.

The image cannot be seen, and may have no shell. So a command is started either by the very shell
or Python that it names, or by a static program of ours. Each is replaced by the command, and none
needs the hook to have been copied.
"""

import re
from pathlib import PurePosixPath

from xbaton._inject.pod import Json
from xbaton._inject.sidecar import EXEC_PROGRAM, HOOK_FOLDER, SOCKET
from xbaton_agent._hook.wire import SOCKET_VARIABLE

_EXTEND = f"PYTHONPATH={HOOK_FOLDER}${{PYTHONPATH:+:$PYTHONPATH}}"
_IN_SHELL = ["-c", f'{_EXTEND} exec "$@"', "xbaton"]
# It drops the current folder from its path first, since a file there could hide `os`.
_IN_PYTHON = (
    "import sys; sys.path[:] = filter(None, sys.path); import os; "
    "own = os.getenv('PYTHONPATH'); "
    f"os.environ['PYTHONPATH'] = '{HOOK_FOLDER}' + (':' + own if own else ''); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
# The session's own shell runs this, after PAM and .bashrc have set their PYTHONPATH. SetEnv would
# replace PAM's, and OpenSSH before 7.8 would refuse to start.
_FOR_SESSIONS = (
    f"-oForceCommand=export {_EXTEND} {SOCKET_VARIABLE}={SOCKET}; "
    'eval "${SSH_ORIGINAL_COMMAND:-exec $SHELL -l}"'
)
# As the first word of a Ray node's command, alone or before others.
_FOR_RAY, _FOR_RAY_THEN = f"export {_EXTEND}", f"export {_EXTEND};"


def program_of(words: list[str]) -> str:
    return PurePosixPath(words[0]).name if words else ""


def is_python(words: list[str]) -> bool:
    return bool(re.fullmatch(r"python[\d.]*t?", program_of(words)))


def wrap(entry: Json) -> None:
    entry["command"] = [*_wrapper(entry["command"]), *entry["command"]]


def wrap_for_ray(entry: Json) -> None:
    """KubeRay runs `WORDS && ray start` in bash, without quoting the words."""
    command = entry.get("command") or []
    entry["command"] = [_FOR_RAY_THEN if command or entry.get("args") else _FOR_RAY, *command]


def wrap_sessions(entry: Json) -> None:
    """Have the container's sshd, which passes on none of its variables, hook each session."""
    words = entry.get("command") or entry["args"]
    words.insert(1, _FOR_SESSIONS)


def unwrap(entry: Json) -> None:
    """Undo whatever an earlier injection did to the command."""
    for key in "command", "args":
        words = entry.get(key) or []
        if _FOR_SESSIONS in words:
            words.remove(_FOR_SESSIONS)
    command = entry.get("command") or []
    for prefix in _wrapper(command), [_FOR_RAY], [_FOR_RAY_THEN]:
        if command[: len(prefix)] == prefix:
            del command[: len(prefix)]
            if not command:
                del entry["command"]
            return


def _wrapper(command: list[str]) -> list[str]:
    if program_of(command) == "bash":  # Without --posix, BASH_ENV would be run twice.
        return [command[0], "--posix", *_IN_SHELL]
    if program_of(command) in ("sh", "dash", "ash"):
        return [command[0], *_IN_SHELL]
    if is_python(command):  # With -S, no sitecustomize is run twice.
        return [command[0], "-S", "-c", _IN_PYTHON]
    return [EXEC_PROGRAM, HOOK_FOLDER]
