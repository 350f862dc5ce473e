"""Splitting Chrome's trace JSON into its events, and repairing what its writers get wrong.

A streaming JSON library gives up at the first fault, and Kineto pastes names into its output
without escaping them. So we cut a long piece from a sliding window, where one event seems to end,
and msgspec splits it without decoding it. A guess cannot mislead: the piece is a valid list only if
it holds whole and sound events. If it is not, we try shorter pieces, and so close in on the fault.
There the text up to the start of the next event is repaired or left out, and counted.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from xbaton_core.text import plural
from xbaton_xspace._errors import TraceError
from xbaton_xspace._importing.text_stream import TextStream, open_text

EVENTS = "traceEvents"
MEMBERS = ("baseTimeNanoseconds", "deviceProperties", "distributedInfo", "host_name")
# The first member of every file that xbaton exports.
EXPORT_MARK = "xbatonExport"

MAX_CHARACTERS = 16 << 20
MAX_NESTING = 100
RUN_CHARACTERS = 1 << 20
MIN_PIECE_CHARACTERS = 2048
_LOOK_AHEAD_CHARACTERS = 4096

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
# A float cannot hold a timestamp to the nanosecond, so fractions stay as their digits, in bytes.
_decode = json.JSONDecoder(parse_float=str.encode).raw_decode
_decode_leniently = json.JSONDecoder(parse_float=str.encode, strict=False).decode

_JSON_START = re.compile(r'\s*(\{\s*("[^"\x00-\x1f]*"\s*:|\})|\[\s*(\{\s*["}]|\]))')
_GAP = re.compile(r"[ \t\r\n,]*")
_KEY = re.compile(r'"([^"]*)"\s*:\s*')
_UP_TO_LAST_EVENT = re.compile(r".*\}(?=\s*+,\s*+\{)", re.DOTALL)
# Python refuses an integer of over 4,300 digits, which shows so in every 256th character.
_SAMPLED_DIGITS = re.compile("[0-9]{16}")
_AFTER_MEMBER = re.compile(rf'"(?:{"|".join([EVENTS, *MEMBERS])})"\s*+:|\}}\s*+\Z')
_AFTER_EVENT = re.compile(
    r'\{\s*+"ph"\s*+:|,\s*+\{\s*+"(?:name|cat|pid|tid|ts|dur|args|id)"\s*+:'
    r'|(?<=\})[\s,]*+\]\s*+(?:\}?\s*+\Z|,\s*+"\w++"\s*+:)'
)
# A string value ends at the first quote that is followed by what may follow a value.
_VALUE = re.compile(
    r':\s*+(?:"(?P<text>.*?)(?:"(?=\s*+(?:,\s*+"[^"\\\n]{0,100}"\s*+:|,?\s*+\}\s*+(?:[,}]|\Z)))|\Z)'
    r"|(?P<word>-?(?:inf|nan)\b|(?=[,}])))",
    re.DOTALL,
)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)
_NO_OPENING = bytes(range(256)).translate(None, b"[{")
_CONTROL = re.compile(r"[\x00-\x1f]")
_LAST_COMMA = re.compile(r",\s*+(?=\}\s*+(?:[,}]|\Z))")


class Member(NamedTuple):
    """A member of the outermost object."""

    key: str
    value: Any
    text: str
    """The value as valid JSON."""


@dataclass(slots=True)
class Run:
    """Consecutive events, each as valid JSON in UTF-8."""

    texts: list[bytes | msgspec.Raw] = field(default_factory=list)
    characters: int = 0
    pieces: dict[int, str] = field(default_factory=dict)
    """The text that msgspec has split, by its place in the file."""

    def decode(self, index: int) -> Any:  # noqa: ANN401
        """Decode an event. Its fractions stay as their digits, in bytes."""
        text = (encoded := bytes(self.texts[index])).decode()
        with suppress(RecursionError):
            if not is_too_deep(value := _decode(text)[0], encoded):
                return value
        at = next((at + it.index(text) for at, it in self.pieces.items() if text in it), 0)
        raise _too_deep(at)


def is_json(path: Path) -> bool:
    return bool(_JSON_START.match(_first_block(path)))


def is_export(path: Path) -> bool:
    return _first_block(path).startswith(f'{{"{EXPORT_MARK}"')


def _first_block(path: Path) -> str:
    with suppress(TraceError), open_text(path) as stream:
        return next(iter(stream))
    return ""


def is_trace(path: Path) -> bool:
    """Whether this is a Chrome trace, other than one that xbaton exported."""
    if is_json(path) and not is_export(path):
        with suppress(TraceError), open_text(path) as stream:
            document = TraceJson(stream)
            for item in document:
                if isinstance(item, Run):
                    return isinstance(first := item.decode(0), dict) and "ph" in first
                if item.key == EVENTS and not document.is_bare:
                    return True
    return False


class TraceJson:
    """Iterates over a trace's members. `traceEvents` is an empty list, followed by its runs."""

    def __init__(self, stream: TextStream) -> None:
        self._stream = stream
        self._blocks = iter(stream)
        self._text = ""
        self._at = self._offset = 0
        self._repaired = self._lost = self._lost_members = 0
        self._piece_characters = RUN_CHARACTERS
        self._is_cut_off = False
        self._member: str | None = None
        """The top-level member being read, or None once `traceEvents` has been seen."""
        self.is_bare = False
        """Whether the file is only a list of events, with no object around it."""

    def warnings(self) -> Iterator[str]:
        if invalid := self._stream.invalid_bytes:
            yield f"repaired {plural(invalid, 'byte')} of invalid UTF-8, with U+FFFD"
        if self._repaired:
            yield (
                f"repaired the JSON of {plural(self._repaired, 'event')}: "
                "raw quotes, backslashes, control characters or malformed values"
            )
        if self._lost:
            yield f"left out {plural(self._lost, 'damaged event')} or more"
        if self._lost_members:
            values = plural(self._lost_members, "damaged value")
            yield f"left out {values} or more from the metadata around the events"
        if self._is_cut_off or self._stream.is_cut_off:
            yield (
                f"the file is cut off after {plural(self._offset + len(self._text), 'character')}, "
                "so the events after that are lost; copy it again, or wait until it is written"
            )

    def __iter__(self) -> Iterator[Member | Run]:
        first = self._peek()
        self._at += 1
        if first == "[":
            self.is_bare = True
            yield from self._events()
        elif first == "{":
            yield from self._members()
        else:
            raise TraceError("it is not JSON" if first else "it is empty")
        if self._peek():
            raise TraceError(f"more follows the end of the trace, {self._where}; split the file")

    @property
    def _where(self) -> str:
        return f"at character {self._offset + self._at:,}"

    def _members(self) -> Iterator[Member | Run]:
        has_events = False
        while (first := self._peek()) and first != "}":
            key = None
            if match := _KEY.match(self._text, self._at):
                key, self._at = match[1], match.end()
            if key == "rocprofiler-sdk-tool":
                raise TraceError(
                    "it is in rocprofv3's own JSON format, which xbaton cannot read; "
                    "have rocprofv3 write pftrace, and export that from Perfetto as JSON"
                )
            self._member = None if has_events or key == EVENTS else key
            if key == EVENTS and self._peek() == "[":
                has_events = True
                self._at += 1
                yield from self._events()
            elif key and key != EVENTS and (value := self._member_value()):
                yield Member(key, *value)
            elif self._peek():
                self._lost_members += self._take_until(_AFTER_MEMBER)[1]
        self._close("}")
        if not has_events:
            if self._is_cut_off:
                raise TraceError("it is cut off before its first event; copy it again")
            raise TraceError(f"it is JSON, but not a trace: it has no list named {EVENTS}")

    def _member_value(self) -> tuple[Any, str] | None:
        value = self._value()
        # At the very end, a number may have lost digits.
        return value if self._at < len(self._text) else None

    def _events(self) -> Iterator[Member | Run]:
        yield Member(EVENTS, [], "[]")
        run, is_first = Run(), True
        while (first := self._peek()) and first != "]":
            if is_first or not self._take_piece(run):
                self._take_event(run)
            # The first event comes alone, so that recognising a trace reads no further.
            if run.texts and (is_first or 2 * run.characters >= RUN_CHARACTERS):
                yield run
                run, is_first = Run(), False
        if run.texts:
            yield run
        self._close("]")

    def _take_piece(self, run: Run) -> bool:
        """Add many sound events to the run. Return False if the next one must be read alone."""
        wanted = self._piece_characters
        if self._at + wanted > len(self._text):
            self._read_more(wanted)
        while match := _UP_TO_LAST_EVENT.match(self._text, self._at, self._at + wanted):
            if texts := _events_in(piece := match[0]):
                run.texts += texts
                run.characters += len(piece)
                run.pieces[self._offset + self._at] = piece
                self._at = match.end()
                break
            if (wanted := len(piece) // 4) < MIN_PIECE_CHARACTERS:
                match = None
                break
        self._piece_characters = min(max(2 * wanted, MIN_PIECE_CHARACTERS), RUN_CHARACTERS)
        return bool(match)

    def _take_event(self, run: Run) -> None:
        if (event := self._value()) is None:
            piece, is_whole = self._take_until(_AFTER_EVENT, at_least=1)
            try:
                event = _repair(piece)
            except (ValueError, RecursionError):
                self._lost += is_whole
                return
            self._repaired += 1
            self._check(*event)
        run.texts.append(event[1].encode())
        run.characters += len(event[1])

    def _close(self, bracket: str) -> None:
        if self._peek() == bracket:
            self._at += 1
        else:
            self._is_cut_off = True

    def _peek(self) -> str:
        """Skip to the next token and return its first character, or nothing at the end."""
        while True:
            self._at = _GAP.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at + _LOOK_AHEAD_CHARACTERS < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[Any, str] | None:
        """Consume the next value and return it with its text, or None if it is not valid JSON."""
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                wants_more = error.pos + 16 > len(self._text) or "Unterminated" in error.msg
                if wants_more and self._read_more():
                    continue
                return None
            except ValueError:  # An integer of thousands of digits.
                return None
            except RecursionError:
                raise _too_deep(self._offset + self._at) from None
            text = self._text[self._at : end]
            self._check(value, text)
            self._at = end
            return value, text

    def _check(self, value: object, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise self._too_large()
        if is_too_deep(value, text.encode()):
            raise _too_deep(self._offset + self._at)

    def _take_until(self, boundary: re.Pattern[str], at_least: int = 0) -> tuple[str, bool]:
        """Consume text up to `boundary`. Also return whether one came before the file's end."""
        while True:
            match = boundary.search(self._text, self._at + at_least)
            if (match and match.end() < len(self._text)) or not self._read_more():
                break
        end = match.start() if match else len(self._text)
        piece, self._at = self._text[self._at : end], end
        return piece.rstrip(", \t\r\n"), bool(match)

    def _read_more(self, characters: int = 0) -> bool:
        """At least double the unread text in the buffer. Return whether the file had any more."""
        ahead = self._text[self._at :]
        if len(ahead) > MAX_CHARACTERS:
            raise self._too_large()
        blocks, wanted = [], max(len(ahead), characters)
        while wanted >= 0 and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            wanted -= len(block)
        if blocks:
            self._text = "".join([ahead, *blocks])
            self._offset, self._at = self._offset + self._at, 0
        return bool(blocks)

    def _too_large(self) -> TraceError:
        if self._member is not None:
            return TraceError(
                f"it is JSON, but seems to be in another format: its member {self._member[:80]!r} "
                f"is over the limit of 16 MiB, and no list named {EVENTS} comes before it"
            )
        return TraceError(f"the value {self._where} is over the limit of 16 MiB for one event")


def _too_deep(at: int) -> TraceError:
    return TraceError(f"the value at character {at:,} nests deeper than the limit of {MAX_NESTING}")


def _events_in(piece: str) -> list[msgspec.Raw]:
    """Split a piece that holds only whole and sound events. For any other, return nothing."""
    with suppress(msgspec.DecodeError, RecursionError):
        if not _SAMPLED_DIGITS.search(piece[::256]):
            return _split(f"[{piece}]".encode())
    return []


def _repair(piece: str) -> tuple[Any, str]:
    if "\0" * 8 in piece:  # A hole in the file, whose two sides belong to different events.
        raise ValueError
    text = _LAST_COMMA.sub("", _VALUE.sub(_repair_value, piece))
    if not isinstance(value := _decode_leniently(text), dict):
        raise ValueError
    with suppress(ValueError):
        return _decode(text)[0], text
    # Only strings in lists, or keys, still hold control characters.
    return value, _STRING.sub(lambda string: _CONTROL.sub(_escaped, string[0]), text)


def _escaped(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def _repair_value(match: re.Match[str]) -> str:
    if (word := match["word"]) is not None:
        return f": {json.dumps(word or None)}"
    text = match["text"]
    with suppress(ValueError):
        text = _decode_leniently(f'"{text}"')
    return f": {json.dumps(text)}"


def is_too_deep(value: object, text: bytes) -> bool:
    if len(text.translate(None, _NO_OPENING)) <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return False
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    return True


def nanoseconds(microseconds: object) -> int:
    """Convert a `ts` or `dur` exactly. Raises ValueError for what is not a number."""
    if not isinstance(microseconds, bytes):
        if type(microseconds) is int:
            return microseconds * 1000
        if not isinstance(microseconds, str):
            raise ValueError
        microseconds = microseconds.encode()
    whole, _, fraction = microseconds.partition(b".")
    if len(fraction) <= 3 and fraction.isdigit():
        return int(whole + fraction.ljust(3, b"0"))
    if not (size := abs(float(microseconds))) < 1e19:
        raise ValueError
    return round(Decimal(microseconds.decode()) * 1000) if size else 0


def as_uint(value: object) -> int | None:
    """Read a count or an id, or return None. Tools that rewrite traces turn 7 into 7.0 or "7"."""
    if type(value) is not int:
        try:
            thousandths = nanoseconds(str(value) if isinstance(value, float) else value)
        except ValueError:
            return None
        value = -1 if thousandths % 1000 else thousandths // 1000
    return value if 0 <= value < 2**63 else None
