"""The types of the configuration's values, each with its validation."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from xbaton._model.destinations import destination_fault, local_path_fault, scheme_of
from xbaton._model.options.fields import Text, Uint32, describe, normalise_key
from xbaton._model.options.scalars import parsed
from xbaton_core.address import Address
from xbaton_core.units import parse_duration_ms, parse_size_bytes

_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")

IncidentKind = Literal["hang", "died", "stall", "slowdown", "memory_growth", "slow_device"]


def _with_unit(parse: Callable[[str], int]) -> BeforeValidator:
    def validate(value: object) -> int:
        if isinstance(value, Mapping | list):
            raise ValueError(f"must be a number with a unit, not {describe(value)}")
        return parse(str(parsed(value)))

    return BeforeValidator(validate)


def _not_steps(value: object) -> object:
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\S+?)\s*steps?\s*", value.lower())):
        raise ValueError(f"is a time; to count steps write `every_steps: {match[1][:20]}`")
    return value


def _without_separator(value: object) -> object:
    """Refuse `1.000`, which would be read as 1, and to many people means a thousand."""
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,3}([., ][0-9]{3}){1,6}\s*", value):
        digits = re.sub("[^0-9]", "", value)
        raise ValueError(f"{value.strip()} could be misread; write only digits, like {digits}")
    return value


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _incident_kinds(value: object) -> tuple[str, ...]:
    """Read a list of kinds, or a text that has them separated by commas."""
    known = get_args(IncidentKind)
    spellings = {normalise_key(kind): kind for kind in known}
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not words:
        raise ValueError(f"must list one or more of {', '.join(known)}")
    for word in words:
        if normalise_key(word) not in spellings:
            raise ValueError(f"{describe(word)} is no kind; the kinds are {', '.join(known)}")
    return tuple(spellings[normalise_key(word)] for word in words)


def _words(pattern: str, what: str) -> BeforeValidator:
    """Read a list of names, or a text that has them separated by commas or spaces."""

    def read(value: object) -> tuple[str, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            if type(item) is bool or not isinstance(item, str | int):
                raise ValueError(f"{describe(item)} is not {what}")
        words = " ".join(map(str, items)).replace(",", " ").split()
        for word in words or [""]:
            if not re.fullmatch(pattern, word):
                raise ValueError(f"{word[:70]!r} is not {what}")
        return tuple(words)

    return BeforeValidator(read)


def _positive(value: int) -> int:
    if value <= 0:
        raise ValueError("must be more than 0")
    return value


def _local_path(text: str) -> str:
    if fault := local_path_fault(text) if text else "must not be empty":
        raise ValueError(fault)
    return text


def _destination(text: str) -> str:
    if fault := destination_fault(text) if text else "must not be empty":
        raise ValueError(fault)
    return text


def _bucket(text: str) -> str:
    if not scheme_of(_destination(text)):
        raise ValueError("must be an s3:// or gs:// URL; data_dir sets the folder")
    return text


def database_url(text: str) -> str:
    if not re.match("postgres(ql)?://", text):
        raise ValueError("must be a postgresql:// URL; without one, SQLite is used in data_dir")
    return text


def _web_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// URL")
    return text


def _address_rule(text: str) -> str:
    if "/" in text:
        ipaddress.ip_network(text, strict=False)
    return text.lower()


def _cron(text: str) -> str:
    if len(text.split()) != 5:
        raise ValueError(f"{text!r} must have five fields: minute, hour, day, month and weekday")
    try:
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error) or "it never fires"
        raise ValueError(f"{text!r} is no valid cron line ({cause})") from None
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        spellings = {known.lower(): known for known in available_timezones()}
        if known := spellings.get(name.strip().lower().replace(" ", "_")):
            return known
        raise ValueError(f"{name!r} is no time zone; write it like Europe/Paris or UTC") from None
    return name


def _moment(typed: object) -> datetime:
    value = parsed(typed)
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    text = str(value).strip() if isinstance(value, str | int) else ""
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    for form in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007  The schedule's zone applies.
    fix = "must be like 2027-01-31 or 2027-01-31T09:00Z"
    if re.match(r"[0-9]{1,2}[./-][0-9]{1,2}[./-]", text):
        fix += ", as day and month could be mixed up"
    raise ValueError(f"{fix}, not {describe(typed)}")


_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "integer"]})

Duration = Annotated[int, _with_unit(parse_duration_ms), _TEXT_OR_NUMBER]
"""A duration that is written like `90s`, and held in milliseconds."""
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Interval = Annotated[PositiveDuration, BeforeValidator(_not_steps)]
Size = Annotated[int, _with_unit(parse_size_bytes), AfterValidator(_positive), _TEXT_OR_NUMBER]
"""A size that is written like `50GB`, and held in bytes."""
Count = Annotated[Uint32, AfterValidator(_positive)]
StepCount = Annotated[Count, BeforeValidator(_without_separator)]
Listener = Annotated[Text, AfterValidator(lambda text: str(Address.parse(text, any_port=True)))]
LocalPath = Annotated[Text, AfterValidator(_local_path)]
Moment = Annotated[datetime, BeforeValidator(_moment), WithJsonSchema({"type": "string"})]
Cron = Annotated[Text, AfterValidator(_cron)]
TimeZone = Annotated[Text, AfterValidator(_zone)]
WebUrl = Annotated[Text, AfterValidator(_web_url)]
DatabaseUrl = Annotated[Text, AfterValidator(database_url)]
BucketUrl = Annotated[Text, AfterValidator(_bucket)]
Destination = Annotated[Text, AfterValidator(_destination)]
AddressRule = Annotated[Text, AfterValidator(_address_rule)]
IncidentKinds = Annotated[tuple[IncidentKind, ...], BeforeValidator(_incident_kinds)]
WebhookFormat = Annotated[Literal["json", "slack"], BeforeValidator(_lower_case)]
Access = Annotated[Literal["full", "read"], BeforeValidator(_lower_case)]
Namespaces = Annotated[tuple[str, ...], _words(r"[a-z0-9][a-z0-9-]{0,62}", "a namespace's name")]
UserNames = Annotated[tuple[str, ...], _words(r"[\w.@$\\-]{1,256}", "a user's name")]
GroupNames = Annotated[tuple[str, ...], _words(r"[A-Za-z0-9._-]{1,63}", "a group's name")]
