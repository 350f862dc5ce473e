"""Checks of a configuration that need more than its schema: the disk, or the environment."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from xbaton._daemon.config.admission import refusals
from xbaton._daemon.config.requests import Fault, InvalidError, no_such_group, read_request
from xbaton._daemon.config.schema import SET_BY_THE_SCHEDULE, Config
from xbaton._model.destinations import find_typo
from xbaton._model.options.fields import normalise_key, with_field_names
from xbaton._model.options.scalars import parsed
from xbaton._storage.layout import is_daemon_folder
from xbaton_core.address import Address
from xbaton_core.rpc.tokens import API_TOKEN_VARIABLE

READ_TOKEN_VARIABLE = "XBATON_API_READ_TOKEN"


def mistyped_paths(config: Config, base: Path) -> tuple[list[Fault], list[Fault]]:
    """Return the mistyped paths that lead nowhere, and those that may already be in use."""
    paths = {"data_dir": config.data_dir, "storage": config.storage, **config.secret_paths}
    paths |= {f"groups.{name}.file": group.file for name, group in config.groups.items()}
    paths |= {f"repository_roots.{n}": root for n, root in enumerate(config.repository_roots)}
    unusable: list[Fault] = []
    in_use: list[Fault] = []
    for field_name, text in paths.items():
        if text and (typo := find_typo(text, base)):
            (in_use if typo.may_be_in_use else unusable).append(((field_name,), typo.cause))
    return unusable, in_use


def earlier_data_dir(document: Mapping[Any, Any], config: Config, base: Path) -> str | None:
    """Return the folder that an earlier release used as data_dir, if the data is still there.

    Those releases read a name such as `2026_12` as a number, and so wrote to `202612`.
    """
    number = parsed(with_field_names(document, ["data_dir"]).get("data_dir"))
    if type(number) is not int or is_daemon_folder(base / config.data_dir):
        return None
    return str(number) if is_daemon_folder(base / str(number)) else None


def schedule_faults(config: Config, base: Path) -> Iterator[Fault]:
    """Yield what would keep each schedule's request from being admitted."""
    for schedule in config.schedules:
        if key := _first_of(SET_BY_THE_SCHEDULE, schedule.options):
            yield ("schedules", schedule.name, "options", key), "the schedule's own fields set this"
            continue
        if schedule.every_steps and (key := _first_of(["delay_ms"], schedule.options)):
            yield ("schedules", schedule.name, "options", key), "cannot be used with every_steps"
        for field, cause in _request_faults(schedule.request_body, "schedule", config, base):
            section = () if field.partition(".")[0] in SET_BY_THE_SCHEDULE else ("options",)
            yield ("schedules", schedule.name, *section, field), cause


def trigger_faults(config: Config, base: Path) -> Iterator[Fault]:
    """Yield what would keep each trigger's diagnosis or capture from being admitted."""
    for trigger in config.triggers:
        place, options = ("triggers", trigger.name), trigger.capture or {}
        if trigger.group not in config.groups:
            yield (*place, "group"), no_such_group(config.groups)
        elif key := _first_of(("group", "labels", "service_addresses", "since_ms"), options):
            yield (*place, "capture", key), "the trigger sets this itself; leave it out"
        else:
            diagnosis = {"since_ms": 1, "group": trigger.group}
            for field, cause in _request_faults(diagnosis, "trigger", config, base):
                yield (*place, field), cause
            if trigger.capture is not None:
                body = {**options, "group": trigger.group}
                for field, cause in _request_faults(body, "trigger's capture", config, base):
                    yield (*place, "capture", field), cause


def token_faults(config: Config) -> Iterator[Fault]:
    for token in config.tokens:
        for name in token.groups:
            if name not in config.groups and not config.parent_of(name):
                yield ("tokens", token.name, "groups"), f"{name}: {no_such_group(config.groups)}"


def _first_of(names: Iterable[str], options: Mapping[str, Any]) -> str | None:
    wanted = set(map(normalise_key, names))
    return next((key for key in options if normalise_key(key) in wanted), None)


def _request_faults(
    body: Mapping[str, Any], owner: str, config: Config, base: Path
) -> Iterator[tuple[str, str]]:
    try:
        request, _ = read_request(body, config.members, time.time_ns())
    except InvalidError as error:
        yield from error.faults
        return
    yield from InvalidError(refusals(request, config, base, config.members)).faults
    if not (request.profiler_options.duration_ms or request.steps or request.since_ms):
        cause = f"a {owner} may not be open-ended; give a duration, or steps"
        yield "profiler_options.duration_ms", cause
    if request.profiler_options.start_timestamp_ns:
        yield "profiler_options.start_timestamp_ns", f"a {owner} sets the start itself"
    if request.first_step:
        yield "first_step", f"a {owner} sets the start itself; a schedule can have every_steps"


def open_listener_faults(config: Config) -> list[Fault]:
    """Return a fault for an unauthenticated listener beyond loopback, unless `insecure` is set."""

    def is_open(listener: str) -> bool:
        return not (config.insecure or Address.parse(listener, any_port=True).is_loopback)

    variables = API_TOKEN_VARIABLE, READ_TOKEN_VARIABLE
    has_token = config.tokens or any(os.environ.get(name, "").strip() for name in variables)
    if is_open(config.listen) and not has_token:
        fix = f"add `tokens`, set {API_TOKEN_VARIABLE}, or say `insecure: true`"
        risk = f"anyone who can reach {config.listen} could profile the cluster"
        return [(("listen",), f"{risk}; {fix}")]
    if config.profiler_listen and is_open(config.profiler_listen):
        fix = "keep it on loopback, or say `insecure: true`"
        return [(("profiler_listen",), f"the stock protocol cannot authenticate; {fix}")]
    return []
