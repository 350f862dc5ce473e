"""The flags of `merge` and `convert` that change events. Any of them selects the slower merge."""

import re
from decimal import Decimal
from functools import partial, wraps

import click

from xbaton._cli.flags import Command, switch
from xbaton_core.units import parse_duration_ms

_NS_PER_UNIT = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_PRECISE_TIME = re.compile(rf"([0-9]{{0,20}}\.?[0-9]{{1,20}})\s*({'|'.join(_NS_PER_UNIT)})")


def _parse_ns(_: object, __: object, text: str | None) -> int | None:
    """Parse a duration into nanoseconds. Unlike other flags, these may be finer than 1 ms."""
    if text is None:
        return None
    if match := _PRECISE_TIME.fullmatch(text.strip().lower()):
        return round(Decimal(match[1]) * _NS_PER_UNIT[match[2]])
    try:
        return parse_duration_ms(text) * 10**6
    except ValueError:
        cause = f"{text!r} is not a time; write it like 10us, 1.5ms or 2s"
        raise click.BadParameter(cause) from None


_time = partial(click.option, metavar="TIME", callback=_parse_ns)


def edits(command: Command) -> Command:
    """Add the flags, and pass them on as `edits`, which is None if none was given."""

    @_time(
        "--from", "from_ns", help="Cut what ends before this, counted from the timeline's start."
    )
    @_time("--to", "to_ns", help="Cut what begins after this.")
    @_time(
        "--min-duration", help="Drop shorter events, as in 10us. Steps, counters and instants stay."
    )
    @switch("--correct-drift", help="Remove the drift that a session measured.")
    @switch(
        "--keep-arrows",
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
