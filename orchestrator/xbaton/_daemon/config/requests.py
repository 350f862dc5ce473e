"""A request for a session, from the API or a schedule: validating it, and making its manifest."""

import random
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from xbaton._discovery.members import Membership
from xbaton._engine.coordinator import pending_manifest
from xbaton._model.manifest import FetchMode, Manifest, Policy
from xbaton._model.options.fields import (
    HOSTS_COME_LATER,
    Bytes,
    Milliseconds,
    Text,
    Uint32,
    Uint64,
    with_field_names,
)
from xbaton._model.options.loading import option_warnings, start_faults
from xbaton._model.options.models import ProfileOptions, RemoteProfilerSessionManagerOptions
from xbaton._model.options.validation_errors import explain
from xbaton_core.text import first_few, plural

Fault = tuple[tuple[str, ...], str]
"""A field's path, and what is wrong with it."""

_MAX_LABELS = 32
_MAX_SINCE_MS = 86_400_000
_EXAMPLE: Any = {"group": "train", "profiler_options": {"duration_ms": "1s"}}


class InvalidError(Exception):
    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = [(".".join(path), cause) for path, cause in faults]
        super().__init__("\n".join(": ".join(filter(None, fault)) for fault in self.faults))


def _validate_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", text):
        raise ValueError(f"{text[:70]!r} is not a name; use up to 63 letters, digits and ._-")
    return text


def _validate_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > _MAX_LABELS:
        raise ValueError(f"at most {_MAX_LABELS} labels are allowed")
    if any(len(value) > 256 or not value.isprintable() for value in labels.values()):
        raise ValueError("a label's value is at most 256 printable characters")
    return labels


Name = Annotated[Text, AfterValidator(_validate_name)]
Labels = Annotated[
    dict[Name, Text],
    AfterValidator(_validate_labels),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "integer"]}}),
]


class SessionRequest(RemoteProfilerSessionManagerOptions):
    """A session's options, with `service_addresses` or `group`, and what flags would add."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    group: Name | None = Field(None, description="A configured group, instead of addresses.")
    sample: Uint32 = Field(0, description="Capture only this many hosts, chosen at random.")
    labels: Labels = Field(default_factory=dict)
    wait_ms: Milliseconds = 0
    min_hosts: Uint32 = 0
    expected_sources: Uint32 = 0
    trust_clocks: bool = False
    cap_ms: Milliseconds = Field(0, description="0: the daemon's limits.max_duration.")
    merge: bool = True
    merge_only: tuple[Text, ...] = Field((), max_length=256)
    verify: bool = False
    steps: Uint32 = Field(0, description="Record this many steps, instead of a duration.")
    first_step: Uint64 = Field(
        0, description="With `steps`: begin at this step, waiting up to cap_ms. 0: at once."
    )
    job_budget_bytes: Bytes | None = Field(
        None, description="The memory that recording may cost each process, like 500MB. 0: any."
    )
    stack_samples: bool = Field(True, description="Have the hook sample Python stacks.")
    fetch: FetchMode = Field(
        FetchMode.ALL, description="Which traces to bring from the agents. The findings cover all."
    )
    since_ms: Milliseconds | None = Field(
        None,
        description="Diagnose instead of capturing: start no profiler, and gather this much of "
        "each history, like 10m, up to 24h. It takes no duration, steps, delay or start time.",
    )


def read_request(
    body: Mapping[Any, Any], groups: Mapping[str, Membership], now_ns: int
) -> tuple[SessionRequest, list[str]]:
    """Return a request with its group's listed addresses, and warnings; or raise InvalidError."""
    try:
        data = with_field_names(body, SessionRequest.model_fields)
        inner = data.get("profiler_options", {})
        has_no_duration = data.get("steps") not in (None, 0, "0") or "since_ms" in data
        if has_no_duration and isinstance(inner, Mapping):
            named = with_field_names(inner, ProfileOptions.model_fields)
            data["profiler_options"] = {"duration_ms": 0, **named}
    except ValueError as error:
        raise InvalidError([((), str(error))]) from None
    if "group" in data:
        if data.get("service_addresses"):
            raise InvalidError([(("group",), "cannot be used with service_addresses; keep one")])
        if not isinstance(data["group"], str | int) or str(data["group"]) not in groups:
            raise InvalidError([(("group",), no_such_group(groups))])
        data["service_addresses"] = groups[str(data["group"])].addresses
    warnings: list[str] = []
    try:
        context = {"warnings": warnings, HOSTS_COME_LATER: "group" in data}
        request = SessionRequest.model_validate(data, context=context)
    except ValidationError as error:
        raise InvalidError(explain(error, SessionRequest)) from None
    faults = [*start_faults(request, now_ns), *_contradictions(request)]
    if 0 < (count := host_count(request)) < request.min_hosts:
        faults.append((("min_hosts",), f"is more than the {plural(count, 'host')} to be captured"))
    if faults:
        raise InvalidError(faults)
    return request, warnings + option_warnings(request.profiler_options)


def no_such_group(groups: Collection[str]) -> str:
    return no_such("group", groups)


def no_such(what: str, names: Collection[str]) -> str:
    known = f"the {what}s are {first_few(names)}" if names else "none is configured"
    return f"there is no such {what}; {known}"


def _contradictions(request: SessionRequest) -> Iterator[Fault]:
    yield from _diagnosis_faults(request)
    if request.steps and request.profiler_options.duration_ms:
        yield ("steps",), "cannot be used with profiler_options.duration_ms; keep one"
    if request.first_step and not (request.steps or request.since_ms):
        yield ("first_step",), "needs `steps`, the number of steps to record from there"
    if request.fetch is FetchMode.NONE and request.merge_only:
        yield ("merge_only",), "cannot be used with fetch: none; keep one"


def _diagnosis_faults(request: SessionRequest) -> Iterator[Fault]:
    if request.since_ms is None:
        return
    if not 0 < request.since_ms <= _MAX_SINCE_MS:
        yield ("since_ms",), "must be more than 0, and at most 24h, the most that an agent can keep"
    of_captures = {
        "profiler_options.duration_ms": request.profiler_options.duration_ms,
        "profiler_options.start_timestamp_ns": request.profiler_options.start_timestamp_ns,
    }
    for name in "steps", "first_step", "delay_ms", "job_budget_bytes":
        of_captures[name] = getattr(request, name)
    for name in filter(of_captures.get, of_captures):
        yield ("since_ms",), f"cannot be used with {name}, as a diagnosis records nothing; keep one"


def host_count(request: SessionRequest) -> int:
    return min(request.sample or len(request.service_addresses), len(request.service_addresses))


def manifest_for(
    request: SessionRequest, warnings: Sequence[str], max_duration_ms: int, now_ns: int
) -> Manifest:
    """Describe a request as a pending session, whose hosts are yet to be enrolled."""
    names = RemoteProfilerSessionManagerOptions.model_fields
    fields = {name: getattr(request, name) for name in names}
    policy = {name: getattr(request, name) for name in Policy.model_fields}
    # An older replica would take a diagnosis for an open-ended capture, so let that end at once.
    policy["cap_ms"] = 1 if request.since_ms else request.cap_ms or max_duration_ms
    options = RemoteProfilerSessionManagerOptions.model_construct(**fields)
    manifest = pending_manifest(options, Policy(**policy), now_ns, warnings)
    manifest.group, manifest.labels = request.group, dict(request.labels)
    manifest.sample, manifest.hosts = request.sample, []
    return manifest


def enrol(found: Membership, manifest: Manifest, *, is_final: bool = True) -> None:
    """Set the session's hosts to those found, or to a random `manifest.sample` of them.

    A sample prefers hosts that the session already has. Warnings are added only if `is_final`.
    """
    members, warnings = found.members, found.warnings
    if 0 < manifest.sample < len(members):
        known = {host.address for host in manifest.hosts}
        shuffled = random.sample(members, len(members))
        chosen = set(sorted(shuffled, key=lambda m: m.address not in known)[: manifest.sample])
        warnings += (f"a sample of {len(chosen)} of the {len(members)} hosts was asked",)
        members = tuple(member for member in members if member in chosen)
    Membership(members, warnings if is_final else (), found.queries).assign_to(manifest)
