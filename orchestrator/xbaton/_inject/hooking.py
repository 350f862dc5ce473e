"""Putting the hook on a container's PYTHONPATH, without losing what its image has there.

A variable in a manifest replaces the image's value, which we cannot see. So the variable is set
only if the manifest or a user gives that value. Otherwise the command extends it.
"""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from xbaton._inject import commands
from xbaton._inject.choices import Choices
from xbaton._inject.pod import Container, Json, Metadata, upsert
from xbaton._inject.roles import Role, ray_keeps_command
from xbaton._inject.sidecar import HOOK_FOLDER, JOB_VOLUMES, SOCKET, mounts_of
from xbaton_agent._hook.wire import SOCKET_VARIABLE

_GIVE_PYTHONPATH = "give --pythonpath with the image's own PYTHONPATH, which may be ''"
_IDLING = re.compile(r"(\S*sh -\w*c (-- )?)?(\S*/)?(sleep|tail -f) \S+\s*")
# Intel MPI and MPICH, which are told of their hosts by these variables, pass on all variables.
_HYDRA_VARIABLES = "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE"
_PASSING_ON = re.compile(r"-x\s+PYTHONPATH\b(?!=)|\b(horovodrun|deepspeed)\b")
_STARTING_SSHD = re.compile(r"\bsshd\b|\bssh (re)?start\b")
_OVERWRITING = re.compile(rf"\bPYTHONPATH=(?![^;\n]{{0,300}}(\$\W?PYTHONPATH|{HOOK_FOLDER}))")
_REPLACING = re.compile(rf"-x\s+PYTHONPATH=(?!\W?{HOOK_FOLDER})")


@dataclass(frozen=True, slots=True)
class Hooking:
    obstacle: str | None = None
    """Why the container gets no hook."""
    caveats: tuple[str, ...] = ()
    """Why some of its processes may lack the hook all the same."""


def add_hook(entry: Json, choices: Choices, role: Role, metadata: Metadata) -> Hooking:
    """Edit `entry`, which is a container's JSON."""
    commands.unwrap(entry)
    container = Container.read(entry)
    for mount in mounts_of(*JOB_VOLUMES):
        upsert(entry, "volumeMounts", mount)
    upsert(entry, "env", {"name": SOCKET_VARIABLE, "value": SOCKET})
    if commands.program_of(container.words) == "sshd":
        # Any other sshd may have a ForceCommand that restricts its users.
        if role is not Role.MPI_WORKER and not choices.containers:
            return Hooking("it is an SSH server; if ranks start there, name it with --container")
        commands.wrap_sessions(entry)
        return Hooking()
    if flag := _isolating_flag(container.words):
        return Hooking(f"python {flag} does not load it; drop that option")
    if (pythonpath := _known_pythonpath(container, choices)) is not None:
        _set_pythonpath(entry, pythonpath)
    elif role is Role.RAY_TEMPLATE and _is_rebuilt_by_ray(container, metadata):
        commands.wrap_for_ray(entry)
    elif container.command:
        commands.wrap(entry)
    else:
        return Hooking(f"it has no `command` that can be wrapped; {_remedy(container)}")
    caveats = [*gaps_of(entry, role)]
    if pythonpath is not None and container.env_from and not container.variable("PYTHONPATH"):
        caveats.append("the value of --pythonpath replaces any PYTHONPATH of its envFrom")
    return Hooking(caveats=tuple(caveats))


def gaps_of(entry: Json, role: Role) -> Iterator[str]:
    """Say why the ranks of a container that has the hook are likely to start without it."""
    commands.unwrap(entry := copy.deepcopy(entry))
    container = Container.read(entry)
    if commands.program_of(container.words) == "sshd":
        return
    line, variable = " ".join(container.words), container.variable("PYTHONPATH")
    if role is Role.MPI_WORKER or _STARTING_SSHD.search(line):
        yield (
            "ranks that start through its sshd lack the hook; make sshd its command, or give "
            f"mpirun -x PYTHONPATH={HOOK_FOLDER}[:OWN] -x {SOCKET_VARIABLE}={SOCKET}"
        )
    elif _IDLING.fullmatch(line) and not (variable and HOOK_FOLDER in variable.value):
        yield f"what `kubectl exec` starts there lacks the hook; {_remedy(container)}"
    if _OVERWRITING.search(line):
        yield "its command overwrites PYTHONPATH, which loses the hook; add :$PYTHONPATH to that"


def hook_passed_pythonpath(entry: Json, choices: Choices) -> Hooking:
    """Edit an MPI launcher, whose PYTHONPATH may replace that of its ranks.

    If it has none, it gets none: ours alone would replace what the ranks have.
    """
    container = Container.read(entry)
    line = " ".join(container.words)
    if _REPLACING.search(line):
        return Hooking(f"its -x PYTHONPATH= takes the hook from the ranks; put {HOOK_FOLDER} first")
    if pythonpath := _known_pythonpath(container, choices):
        _set_pythonpath(entry, pythonpath)
    is_hydra = any(map(container.variable, _HYDRA_VARIABLES))
    if pythonpath is None and (is_hydra or _PASSING_ON.search(line)):
        danger = "if it has a PYTHONPATH, it passes that to the ranks in place of the hook"
        return Hooking(f"{danger}; {_remedy(container)}")
    return Hooking()


def has_hook(container: Container) -> bool:
    return container.variable(SOCKET_VARIABLE) is not None


def _known_pythonpath(container: Container, choices: Choices) -> str | None:
    if variable := container.variable("PYTHONPATH"):
        return None if variable.value_from else variable.value
    return choices.pythonpath


def _set_pythonpath(entry: Json, pythonpath: str) -> None:
    # An empty entry would mean the current folder, so none is added.
    folders = pythonpath.split(":") if pythonpath else []
    others = [folder for folder in folders if folder != HOOK_FOLDER]
    upsert(entry, "env", {"name": "PYTHONPATH", "value": ":".join([HOOK_FOLDER, *others])})


def _remedy(container: Container) -> str:
    if container.variable("PYTHONPATH"):
        return "write its PYTHONPATH as a plain value"
    if container.env_from:
        return "give --pythonpath with the PYTHONPATH of its envFrom or its image, which may be ''"
    return _GIVE_PYTHONPATH


def _isolating_flag(words: list[str]) -> str | None:
    """Return the option, if any, that makes the command's Python ignore sitecustomize."""
    options = takewhile(re.compile(r"-[^cm]+").fullmatch, words[1:])
    isolating = (each for each in options if re.match(r"-[bBdiOPqRsuvx]*[IES]", each))
    return next(isolating, None) if commands.is_python(words) else None


def _is_rebuilt_by_ray(container: Container, metadata: Metadata) -> bool:
    # KubeRay puts two spaces between words, so only a single word can match.
    starts_ray = any("ray start" in each for each in container.words)
    return not (starts_ray or ray_keeps_command(metadata))
