"""The flags of `merge` and `convert` that change events, each of which selects the slower merge."""

import re
from decimal import Decimal
from functools import wraps

import click

from xbaton._cli.flags import Command
from xbaton_core.units import parse_duration_ms

_NS_IN = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_FINE_TIME = re.compile(rf"([0-9]{{0,20}}\.?[0-9]{{1,20}})\s*({'|'.join(_NS_IN)})")


def _parse_ns(_: object, __: object, text: str | None) -> int | None:
    """Any duration, and also those finer than a millisecond, which only events need."""
    if text is None:
        return None
    if match := _FINE_TIME.fullmatch(text.strip().lower()):
        return round(Decimal(match[1]) * _NS_IN[match[2]])
    try:
        return parse_duration_ms(text) * 10**6
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time; write it like 10us, 1.5ms or 2s"
        ) from None


def edits(command: Command) -> Command:
    """Add the flags, and pass them on as `edits`, which is None if none was given."""

    @click.option(
        "--from",
        "from_ns",
        metavar="TIME",
        callback=_parse_ns,
        help="Cut what ends before this, counted from the timeline's start.",
    )
    @click.option(
        "--to", "to_ns", metavar="TIME", callback=_parse_ns, help="Cut what begins after this."
    )
    @click.option(
        "--min-duration",
        metavar="TIME",
        callback=_parse_ns,
        help="Drop shorter events, as in 10us. Steps, counters and instants stay.",
    )
    @click.option("--correct-drift", is_flag=True, help="Remove the drift that a session measured.")
    @click.option(
        "--keep-arrows",
        is_flag=True,
        help="Keep XProf's flow arrows. The four flags above do too; all five are slower.",
    )
    @wraps(command)
    def with_edits(
        *,
        from_ns: int | None,
        to_ns: int | None,
        min_duration: int | None,
        correct_drift: bool,
        keep_arrows: bool,
        **rest: object,
    ) -> None:
        from xbaton_xspace._merge.editing.edits import Edits

        if to_ns is not None and to_ns <= (from_ns or 0):
            raise click.UsageError("--to must be later than --from, which is 0 unless given")
        asked = Edits(from_ns, to_ns, min_duration or 0, correct_drift)
        command(edits=asked if keep_arrows or asked != Edits() else None, **rest)

    return with_edits
