"""The log of the agent and the daemon."""

import logging
import os
import sys
from contextlib import suppress

# Keep structlog from loading Rich, which we do not log with: it is a tenth of an agent's memory.
_is_rich_hidden = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
import structlog  # noqa: E402

if _is_rich_hidden:
    del sys.modules["rich"]

log = structlog.get_logger()
add_to_log = structlog.contextvars.bind_contextvars
log_context = structlog.contextvars.get_contextvars


class _StderrLogger:
    """Ignores write errors, so that a closed log pipe or a full disk does not end the process."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))

    debug = info = warning = error = critical = msg


def configure_logging() -> None:
    """Log text to a terminal, and JSON to anything else. This includes libraries' warnings."""
    common: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # As plain text: Rich's tracebacks would show local variables, tokens among them.
        structlog.processors.format_exc_info,
    ]
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure([*common, renderer], logger_factory=_StderrLogger)
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=common))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)


def silence_logging() -> None:
    """Log nothing, for an agent that runs inside a command."""
    structlog.configure([], logger_factory=structlog.ReturnLoggerFactory())
