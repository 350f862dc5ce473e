"""The daemon's configuration. docs/configuration.md describes each field."""

import ipaddress
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from xbaton._daemon.config.requests import Labels, Name, SessionRequest
from xbaton._discovery.members import Found
from xbaton._discovery.queries import Dns, Kubernetes, Query, Slurm, Srv
from xbaton._model.destinations import destination_fault, local_path, local_path_fault, scheme_of
from xbaton._model.options.fields import Addresses, Text, Uint32, describe
from xbaton._model.options.models import Model
from xbaton._model.options.scalars import parsed
from xbaton_core.address import Address
from xbaton_core.units import parse_duration_ms, parse_size_bytes

SET_BY_THE_SCHEDULE = ("group", "sample", "labels", "service_addresses")
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")


def _duration_ms(value: object) -> int:
    return parse_duration_ms(_quantity(value))


def _size_bytes(value: object) -> int:
    return parse_size_bytes(_quantity(value))


def _quantity(value: object) -> str:
    if isinstance(value, Mapping | list):
        raise ValueError(f"must be a number with a unit, not {describe(value)}")
    return str(parsed(value))


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _positive(value: int) -> int:
    if value <= 0:
        raise ValueError("must be more than 0")
    return value


def _listener(text: str) -> str:
    return str(Address.parse(text, any_port=True))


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
        raise ValueError(f"{text!r} is no valid cron line ({error or 'it never fires'})") from None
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
    for form in _DATE_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text, form)  # noqa: DTZ007  The schedule's zone applies.
    fix = "must be like 2027-01-31 or 2027-01-31T09:00Z"
    if re.match(r"[0-9]{1,2}[./-][0-9]{1,2}[./-]", text):
        fix += ", as day and month could be mixed up"
    raise ValueError(f"{fix}, not {describe(typed)}")


_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "integer"]})

Duration = Annotated[int, BeforeValidator(_duration_ms), _TEXT_OR_NUMBER]
"""Written like `90s`, and held in milliseconds."""
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Size = Annotated[int, BeforeValidator(_size_bytes), AfterValidator(_positive), _TEXT_OR_NUMBER]
"""Written like `50GB`, and held in bytes."""
Count = Annotated[Uint32, AfterValidator(_positive)]
Listener = Annotated[Text, AfterValidator(_listener)]
LocalPath = Annotated[Text, AfterValidator(_local_path)]
Moment = Annotated[datetime, BeforeValidator(_moment), WithJsonSchema({"type": "string"})]


class Group(Model):
    """Exactly one of these."""

    service_addresses: Addresses | None = None
    kubernetes: Kubernetes | None = None
    slurm: Slurm | None = None
    dns: Dns | None = None
    srv: Srv | None = None
    file: LocalPath | None = None

    def query(self, base: Path) -> Query | None:
        """How to find the hosts, unless they are listed."""
        if self.file:
            return local_path(base, self.file)
        return self.kubernetes or self.slurm or self.dns or self.srv

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"needs exactly one of {', '.join(type(self).model_fields)}")
        return self


class Schedule(Model):
    name: Name
    group: Name
    every: PositiveDuration | None = None
    cron: Annotated[Text, AfterValidator(_cron)] | None = None
    timezone: Annotated[Text, AfterValidator(_zone)] = "UTC"
    jitter: Duration = 0
    not_before: Moment | None = None
    not_after: Moment | None = None
    sample: Uint32 = 0
    labels: Labels = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def request_body(self) -> dict[str, Any]:
        return {**self.options, "group": self.group, "sample": self.sample, "labels": self.labels}

    @cached_property
    def period_ms(self) -> int:
        """The shortest time between two firings."""
        if self.every:
            return self.every
        slots = islice(CronSim(self.cron or "", datetime.now(UTC)), 100)
        return round(min((b - a).total_seconds() for a, b in pairwise(slots)) * 1000)

    @property
    def validity_ns(self) -> tuple[int, int]:
        def unix_ns(moment: datetime) -> int:
            return (
                round(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(self.timezone)).timestamp())
                * 10**9
            )

        first_ns = unix_ns(self.not_before) if self.not_before else 0
        return first_ns, unix_ns(self.not_after) if self.not_after else 2**63 - 1

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.every is None) == (self.cron is None):
            raise ValueError("needs either `every` or `cron`, and not both")
        if self.jitter >= self.period_ms:
            raise ValueError("jitter must be shorter than the time between two firings")
        if self.validity_ns[0] >= self.validity_ns[1]:
            raise ValueError("not_after must be later than not_before")
        return self


class Token(Model):
    name: Name
    access: Annotated[Literal["full", "read"], BeforeValidator(_lower_case)] = "full"
    file: LocalPath | None = None
    env: Text | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.file is None) == (self.env is None):
            raise ValueError("needs either `file` or `env`, and not both")
        if self.env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.env):
            raise ValueError("`env` is the name of a variable, in capitals, and not the token")
        return self


class Tls(Model):
    cert_file: LocalPath
    key_file: LocalPath


class Agents(Model):
    token_file: LocalPath | None = None
    ca_file: LocalPath | None = None
    cert_file: LocalPath | None = None
    key_file: LocalPath | None = None
    server_name: Text | None = None
    use_proxy: bool = False
    timeout: PositiveDuration = 10_000
    memory_budget: Size = 4 * 2**30
    track_every: PositiveDuration = 5000


class Retention(Model):
    max_age: PositiveDuration | None = None
    max_count: Count | None = None
    max_bytes: Size | None = None
    max_report_bytes: Size = 10**9


class Limits(Model):
    max_hosts: Count = 4096
    max_duration: PositiveDuration = 600_000
    max_analysis: PositiveDuration = 600_000
    max_queued: Count = 100
    max_body: Size = 1_000_000


class Webhook(Model):
    url: Annotated[Text, AfterValidator(_web_url)] = Field(repr=False)
    token_file: LocalPath | None = None


class Config(Model):
    """The configuration of `xbaton serve`."""

    listen: Listener = "127.0.0.1:8470"
    data_dir: LocalPath = "data"
    database: Annotated[Text, AfterValidator(database_url)] | None = Field(None, repr=False)
    allow_unrecorded_traces: bool = False
    storage: Annotated[Text, AfterValidator(_bucket)] | None = None
    repository_roots: tuple[Annotated[Text, AfterValidator(_destination)], ...] = ()
    profiler_listen: Listener | None = None
    profiler_group: Name | None = None
    groups: dict[Name, Group] = Field(default_factory=dict)
    allowed_addresses: tuple[Annotated[Text, AfterValidator(_address_rule)], ...] = ("loopback",)
    schedules: tuple[Schedule, ...] = ()
    retention: Retention = Field(default_factory=Retention)
    limits: Limits = Field(default_factory=Limits)
    tokens: tuple[Token, ...] = ()
    tls: Tls | None = None
    insecure: bool = False
    agents: Agents = Field(default_factory=Agents)
    webhook: Webhook | None = None
    drain_timeout: Duration = 25_000

    @cached_property
    def members(self) -> Mapping[str, Found]:
        """As far as the file tells: a group that is looked up has none."""
        return {
            name: Found.listed(group.service_addresses or ()) for name, group in self.groups.items()
        }

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for what, entries in ("schedules", self.schedules), ("tokens", self.tokens):
            for name, uses in Counter(entry.name for entry in entries).items():
                if uses > 1:
                    raise ValueError(f"{what}: the name {name} is used twice")
        if self.profiler_listen and self.profiler_group not in self.groups:
            known = ", ".join(self.groups) or "none is configured"
            raise ValueError(
                f"profiler_group: must name one of the groups ({known}), for profiler_listen"
            )
        return self


def json_schema() -> str:
    """For editors. A schedule's options are a request, less what the schedule itself sets."""
    schema, request = Config.model_json_schema(), SessionRequest.model_json_schema()
    schema["$defs"] |= request.pop("$defs")
    del request["examples"]
    for name in SET_BY_THE_SCHEDULE:
        del request["properties"][name]
    schema["$defs"]["Schedule"]["properties"]["options"] = {
        **request,
        "description": "A session's options.",
    }
    return json.dumps(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2
    )
