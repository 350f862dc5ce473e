"""Reading a Python stack: which frame is the job's own, and whether the thread waits for others."""

import re
from collections.abc import Sequence
from functools import lru_cache

from xbaton_protos.history_pb2 import Frame, Look

Stack = Sequence[Frame]
"""The innermost frame comes first."""

BACKWARD = "the backward pass"
DEVICE = "a computation"

_HOOK = "xbaton_agent/_hook/"
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_FRAMEWORK = re.compile(
    rf"-packages/(?:torch|jax|jaxlib|tensorflow|keras|numpy)/|/torchinductor_|{_HOOK}|^<(?!s)"
)
_STANDARD_LIBRARY = re.compile(r"/lib(?:64)?/python3[^/]*/(?!(?:site|dist)-packages/)")
_WAITS = (
    (re.compile(r"torch/autograd/graph\.py:_engine_run_backward"), BACKWARD),
    (re.compile(r"torch/autograd/__init__\.py:(?:backward|grad)$"), BACKWARD),
    (re.compile(r"torch/nn/parallel/distributed\.py:(?:_pre_forward|_distributed_broad)"), "DDP"),
    (re.compile(r"torch/cuda/.*:synchronize"), DEVICE),
    (re.compile(r"jax/_src/.*:.*(?:block_until_ready|_value|device_get|__call__)$"), DEVICE),
    (re.compile(r"jax/_src/pmap\.py:wrapped$"), DEVICE),
    (re.compile(r"tensorflow/.*:(?:quick_execute|_numpy|_call_tf_sessionrun)$"), DEVICE),
)
_COLLECTIVE_FILES = ("torch/distributed/distributed_c10d.py", "jax/experimental/multihost_utils.py")
# Native calls that wait, known only by their names in the line that makes them.
_WAITING_NAMES = frozenset({"block_until_ready", "item", "jit", "synchronize", "cpu", "tolist"})


def own_frames(stack: Stack) -> list[Frame]:
    """Return the job's own frames or, if it is installed as a package, those of any package."""
    levels = [code_level(frame.file) for frame in stack]
    best = min(levels, default=0)
    return [frame for frame, level in zip(stack, levels, strict=True) if level == best]


def waits_in(look: Look) -> str | None:
    """Name what the thread waits in, if its stack shows that: a collective, BACKWARD or DEVICE."""
    inner = inner_frames(look.stack)
    if calls := [each.function for each in inner if each.file.endswith(_COLLECTIVE_FILES)]:
        return calls[-1]
    if inner and (what := _wait_in(inner[0].file, inner[0].function)):
        return what
    return DEVICE if _WAITING_NAMES.intersection(look.names) else None


def inner_frames(stack: Stack) -> Stack:
    """The frames of the libraries that the job's own code has called."""
    levels = [code_level(frame.file) for frame in stack]
    # A stack of nothing but frameworks has no code of the job's own.
    best = min([*levels, 1])
    return stack[: levels.index(best) if best in levels else len(stack)]


def package_frame(stack: Stack) -> Frame | None:
    """The innermost frame of a package that the job has called, other than its framework."""
    return next((each for each in inner_frames(stack) if code_level(each.file) == 1), None)


def shared_frames(stacks: Sequence[Stack]) -> Stack:
    """The frames of the first stack, without the calls that it has left in one of the others."""
    depth = 0
    for frames in zip(*map(reversed, stacks), strict=False):
        if len({(each.file, each.function) for each in frames}) > 1:
            break
        depth += 1
    return stacks[0][len(stacks[0]) - depth :]


def is_loading(stack: Stack) -> bool:
    """Whether the thread waits for the workers of PyTorch's data loader."""
    return any(frame.function == "_try_get_data" for frame in inner_frames(stack))


def is_in_hook(stack: Stack) -> bool:
    """Whether the thread is starting or stopping a capture."""
    return any(is_capture_file(frame.file) for frame in stack)


def branch_from(loop: Stack, stack: Stack) -> str:
    """Name the line at which a stack leaves `loop`, which is the stack at the end of a step.

    That line stays the same throughout a checkpoint or an evaluation, while the innermost varies.
    """
    ours = (each for each in reversed(loop) if _HOOK not in each.file)
    frames = [each for each in reversed(stack) if _HOOK not in each.file] or [Frame()]
    depth = next((n for n, each in enumerate(frames) if each != next(ours, None)), len(frames) - 1)
    branch = frames[depth]
    # In a library's loop, one line may save, evaluate and log.
    callees = frames[depth + 1 : depth + 3] if code_level(branch.file) else []
    return ":".join([branch.file, str(branch.line), *(each.function for each in callees)])


def short_file(file: str, folder: str) -> str:
    """Name a file from the folder of the job's script, or from that of its installed packages."""
    if installed := list(_INSTALLED.finditer(file)) or list(_STANDARD_LIBRARY.finditer(file)):
        return file[installed[-1].end() :]
    return file.removeprefix(f"{folder}/") if folder else file


def is_hook_file(file: str) -> bool:
    return _HOOK in file


def is_capture_file(file: str) -> bool:
    """Whether this is the part of the hook that starts, watches and stops a capture."""
    return f"{_HOOK}recording/" in file


@lru_cache(4096)
def code_level(file: str) -> int:
    """0 for the job's own file, 1 for a package's, and 2 for a framework's or Python's."""
    if _FRAMEWORK.search(file) or _STANDARD_LIBRARY.search(file):
        return 2
    return int(bool(_INSTALLED.search(file)))


@lru_cache(4096)
def _wait_in(file: str, function: str) -> str | None:
    return next((what for pattern, what in _WAITS if pattern.search(f"{file}:{function}")), None)
