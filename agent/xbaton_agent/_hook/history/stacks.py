"""Reading Python stacks as plain values. Keeping a frame would keep its tensors alive."""

from __future__ import annotations

import sys

from xbaton_agent._hook.frameworks.frames import no_new_collections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType, TracebackType
    from typing import Any

    Stack = list[tuple[str, str, int]]
    """Each frame's function, file and line, the innermost first."""

# A stack has to fit a packet. Of a deeper one, the middle is left out.
_INNER_FRAMES, _OUTER_FRAMES = 48, 24
_MAX_DEPTH = 2000
_MAX_CHARS = 200
_MAX_NAMES = 16


def stack_from(frame: FrameType | None) -> Stack:
    lines: list[tuple[CodeType, int]] = []
    while frame and len(lines) < _MAX_DEPTH:
        lines.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return _plain(lines)


def stack_of_error(entry: TracebackType | None) -> Stack:
    lines: list[tuple[CodeType, int]] = []
    while entry and len(lines) < _MAX_DEPTH:
        lines.append((entry.tb_frame.f_code, entry.tb_lineno))
        entry = entry.tb_next
    return _plain(lines[::-1])


def read_thread(ident: int, *, with_names: bool) -> tuple[Stack, list[str]]:
    """Return another thread's stack and, if asked, the names on its innermost line."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return [], []  # Without the GIL, reading another thread's frames can crash.
    if sys.version_info[:2] == (3, 11):
        with no_new_collections():  # Or it crashes or deadlocks (gh-106883).
            frame = sys._current_frames().get(ident)
    else:
        frame = sys._current_frames().get(ident)
    if frame is None:
        return [], []
    stack, code, variables = stack_from(frame), frame.f_code, frame.f_globals
    del frame
    return stack, _names_on_line(code, stack[0][2], variables) if with_names else []


def _plain(lines: list[tuple[CodeType, int]]) -> Stack:
    del lines[_INNER_FRAMES:-_OUTER_FRAMES]
    return [
        (code.co_name[:_MAX_CHARS], code.co_filename[-_MAX_CHARS:], line or 0)
        for code, line in lines
    ]


def _names_on_line(code: CodeType, line: int, variables: dict[str, Any]) -> list[str]:
    """List the names in a line's bytecode. A function that JAX compiles is listed as "jit"."""
    if not (dis := sys.modules.get("dis")):  # Every framework loads it.
        return []
    starts, names, current = dict(dis.findlinestarts(code)), [], None
    for instruction in dis.get_instructions(code):
        current = starts.get(instruction.offset, current)
        if current == line and instruction.opcode in dis.hasname:
            is_jitted = type(variables.get(instruction.argval)).__name__ == "PjitFunction"
            names.append("jit" if is_jitted else instruction.argval[:_MAX_CHARS])
    return names[:_MAX_NAMES]
