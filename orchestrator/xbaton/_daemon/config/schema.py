"""The daemon's configuration. docs/configuration.md describes each field."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Self, get_args
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import Field, model_validator

from xbaton._daemon.config import values
from xbaton._daemon.config.injector import Injector
from xbaton._daemon.config.requests import Labels, Name, SessionRequest
from xbaton._daemon.config.values import Count, Duration, LocalPath, PositiveDuration, Size
from xbaton._discovery.members import Membership
from xbaton._discovery.queries import Dns, Kubernetes, Query, Slurm, Srv
from xbaton._model.destinations import local_path
from xbaton._model.manifest import FetchMode
from xbaton._model.options.fields import Addresses, Text, Uint32, with_field_names
from xbaton._model.options.models import Model, ProfileOptions

SET_BY_THE_SCHEDULE = ("group", "sample", "labels", "service_addresses")
_DEFAULT_STEPS = 5
# A job's group or schedule is named after the configured one, and needs room for the job's name.
_MAX_PARENT_NAME_LENGTH = 30


class Group(Model):
    """Exactly one way to find hosts. With `per_job`, each job among them is a group instead."""

    service_addresses: Addresses | None = None
    kubernetes: Kubernetes | None = None
    slurm: Slurm | None = None
    dns: Dns | None = None
    srv: Srv | None = None
    file: LocalPath | None = None
    per_job: bool = False

    def query(self, base: Path) -> Query | None:
        """Return the look-up that finds the hosts, or None if the group lists them."""
        if self.file:
            return local_path(base, self.file)
        return self.kubernetes or self.slurm or self.dns or self.srv

    @model_validator(mode="after")
    def _validate(self) -> Self:
        sources = {name: value for name, value in self if name != "per_job"}
        if sum(value is not None for value in sources.values()) != 1:
            example = ", such as `slurm: {}` for all of Slurm's jobs" if self.per_job else ""
            raise ValueError(f"needs exactly one of {', '.join(sources)}{example}")
        if self.per_job and not (self.kubernetes or self.slurm):
            raise ValueError("per_job needs `kubernetes` or `slurm`, which know what a job is")
        if self.slurm and self.per_job == bool(self.slurm.job):
            raise ValueError("needs either `slurm.job` or `per_job: true`, and not both")
        if self.kubernetes and self.kubernetes.namespace_selector and not self.per_job:
            raise ValueError("kubernetes.namespace_selector needs `per_job: true` beside it")
        return self


class Schedule(Model):
    name: Name
    group: Name
    every: values.Interval | None = None
    cron: values.Cron | None = None
    every_steps: values.StepCount | None = None
    timezone: values.TimeZone = "UTC"
    jitter: Duration = 0
    not_before: values.Moment | None = None
    not_after: values.Moment | None = None
    sample: Uint32 = 0
    labels: Labels = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def request_body(self) -> dict[str, Any]:
        """The request of a run. One that counts steps and states no length records a few."""
        options = with_field_names(self.options, SessionRequest.model_fields)
        if self.every_steps and not _states_length(options):
            options["steps"] = min(_DEFAULT_STEPS, self.every_steps)
        return {**options, "group": self.group, "sample": self.sample, "labels": self.labels}

    @cached_property
    def period_ms(self) -> int:
        """The shortest time between two firings, or 0 if the schedule counts steps."""
        if not self.cron:
            return self.every or 0
        slots = islice(CronSim(self.cron, datetime.now(UTC)), 100)
        return round(min((b - a).total_seconds() for a, b in pairwise(slots)) * 1000)

    @property
    def validity_ns(self) -> tuple[int, int]:
        """The first and the last Unix time at which the schedule may fire."""

        def unix_ns(moment: datetime) -> int:
            zoned = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(self.timezone))
            return round(zoned.timestamp()) * 10**9

        first_ns = unix_ns(self.not_before) if self.not_before else 0
        return first_ns, unix_ns(self.not_after) if self.not_after else 2**63 - 1

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if sum(each is not None for each in (self.every, self.cron, self.every_steps)) != 1:
            raise ValueError("needs either `every` or `cron` or `every_steps`, and only one")
        _ = self.request_body  # It refuses an option that is spelt in two ways.
        if self.every_steps and self.jitter:
            raise ValueError("jitter cannot be used with every_steps, which names exact steps")
        if self.jitter and self.jitter >= self.period_ms:
            raise ValueError("jitter must be shorter than the time between two firings")
        if self.validity_ns[0] >= self.validity_ns[1]:
            raise ValueError("not_after must be later than not_before")
        return self


def _states_length(options: Mapping[str, Any]) -> bool:
    inner = options.get("profiler_options")
    named = (
        with_field_names(inner, ProfileOptions.model_fields) if isinstance(inner, Mapping) else {}
    )
    return "steps" in options or "since_ms" in options or "duration_ms" in named


class Trigger(Model):
    name: Name
    group: Name
    when: values.IncidentKinds = get_args(values.IncidentKind)
    fetch: FetchMode = FetchMode.ALL
    capture: dict[str, Any] | None = None
    cooldown: Duration = Field(600_000, json_schema_extra={"default": "10m"})
    alert_after: Duration = Field(120_000, json_schema_extra={"default": "2m"})


class Token(Model):
    name: Name
    access: values.Access = "full"
    file: LocalPath | None = None
    env: Text | None = None
    namespaces: values.Namespaces = ()
    users: values.UserNames = ()
    groups: values.GroupNames = ()

    never_blank = ("namespaces", "users", "groups")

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
    never_blank = ("tenant_key_file",)

    token_file: LocalPath | None = None
    tenant_key_file: LocalPath | None = None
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
    url: values.WebUrl = Field(repr=False)
    format: values.WebhookFormat = "json"
    token_file: LocalPath | None = None


class Config(Model):
    """The configuration of `xbaton serve`."""

    listen: values.Listener = "127.0.0.1:8470"
    data_dir: LocalPath = "data"
    database: values.DatabaseUrl | None = Field(None, repr=False)
    allow_unrecorded_traces: bool = False
    storage: values.BucketUrl | None = None
    repository_roots: tuple[values.Destination, ...] = ()
    profiler_listen: values.Listener | None = None
    profiler_group: Name | None = None
    groups: dict[Name, Group] = Field(default_factory=dict)
    allowed_addresses: tuple[values.AddressRule, ...] = ("loopback",)
    schedules: tuple[Schedule, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    retention: Retention = Field(default_factory=Retention)
    limits: Limits = Field(default_factory=Limits)
    tokens: tuple[Token, ...] = ()
    tls: Tls | None = None
    insecure: bool = False
    agents: Agents = Field(default_factory=Agents)
    webhook: Webhook | None = None
    injector: Injector | None = None
    kubernetes_events: bool = True
    perfetto_url: values.WebUrl = "https://ui.perfetto.dev"
    drain_timeout: Duration = 25_000

    @cached_property
    def members(self) -> Mapping[str, Membership]:
        """The hosts that the file lists for each group. A group that is looked up has none here."""
        groups = self.groups.items()
        return {name: Membership.listed(group.service_addresses or ()) for name, group in groups}

    @cached_property
    def parents(self) -> frozenset[str]:
        """The groups with `per_job`."""
        return frozenset(name for name, group in self.groups.items() if group.per_job)

    @property
    def parents_schedules(self) -> list[str]:
        """The names of the schedules of which each job gets a copy."""
        return [each.name for each in self.schedules if each.group in self.parents]

    def parent_of(self, name: str) -> str | None:
        """The group with `per_job` whose jobs have names like this one."""
        return next((each for each in self.parents if name.startswith(f"{each}.")), None)

    @property
    def secret_paths(self) -> dict[str, str]:
        """The files that hold tokens, certificates and keys, by the field that names each."""
        paths = {f"tokens.{token.name}.file": token.file for token in self.tokens}
        for section in "agents", "tls", "webhook", "injector":
            paths |= {f"{section}.{name}": value for name, value in getattr(self, section) or ()}
        return {name: path for name, path in paths.items() if path and name.endswith("file")}

    @model_validator(mode="after")
    def _validate(self) -> Self:
        for what in "schedules", "triggers", "tokens":
            for name, uses in Counter(entry.name for entry in getattr(self, what)).items():
                if uses > 1:
                    raise ValueError(f"{what}: the name {name} is used twice")
        _reserve_names("groups", self.parents, self.groups)
        _reserve_names("schedules", self.parents_schedules, [each.name for each in self.schedules])
        plain = [name for name in self.groups if name not in self.parents]
        if self.profiler_listen and self.profiler_group not in plain:
            known = ", ".join(plain) or "none is configured without per_job"
            cause = f"must name one of the groups ({known}), for profiler_listen"
            raise ValueError(f"profiler_group: {cause}")
        if self.injector and not self.agents.tenant_key_file:
            raise ValueError("injector: needs agents.tenant_key_file, for each namespace's token")
        return self


def _reserve_names(what: str, parents: Iterable[str], names: Collection[str]) -> None:
    """Refuse the names that a job's copy of a group, or of a schedule, might be given."""
    for parent in parents:
        if len(parent) > _MAX_PARENT_NAME_LENGTH:
            limit = f"at most {_MAX_PARENT_NAME_LENGTH} characters"
            raise ValueError(f"{what}: each job's name is added to {parent}, so give it {limit}")
        if taken := next((name for name in names if name.startswith(f"{parent}.")), None):
            raise ValueError(f"{what}: names like {taken} are kept for the jobs of {parent}")


def json_schema() -> str:
    """Return the JSON Schema, for editors. A schedule's options are part of an API request."""
    schema, request = Config.model_json_schema(), SessionRequest.model_json_schema()
    schema["$defs"] |= request.pop("$defs")
    del request["examples"]
    for name in *SET_BY_THE_SCHEDULE, "first_step":
        del request["properties"][name]
    request["description"] = "A session's options."
    schema["$defs"]["Schedule"]["properties"]["options"] = request
    reference = {"$ref": "#/$defs/Schedule/properties/options"}
    schema["$defs"]["Trigger"]["properties"]["capture"] = reference
    draft = "https://json-schema.org/draft/2020-12/schema"
    return json.dumps({"$schema": draft, **schema}, indent=2)
