"""Validating options or a configuration for `check`, and showing what they mean."""

import time
from collections.abc import Mapping
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from shlex import quote
from zoneinfo import ZoneInfo

import click

from xbaton._cli.exits import print_json, refusing, say
from xbaton._daemon.config.schema import Config, Retention, Schedule, Token, Trigger
from xbaton._daemon.config.settings import absent_secrets, read_config, with_secrets
from xbaton._daemon.schedules.firings import firings_after
from xbaton._discovery.queries import format_query
from xbaton._model.options.documents import DocumentError
from xbaton._model.options.fields import normalise_key
from xbaton._model.options.files import read_document
from xbaton._model.options.loading import OptionsError, read_options
from xbaton._model.options.models import Model, RemoteProfilerSessionManagerOptions
from xbaton._model.options.yaml_format import format_yaml
from xbaton_core.text import format_bytes, format_ns, plural

_FIRINGS_SHOWN = 5
_MAX_KEYS_COMPARED = 50


def is_config(file: Path) -> bool:
    """Whether the file's keys, even if misspelt, look more like a configuration than options."""
    try:
        document = read_document(file) if file.is_file() else None  # A pipe can be read only once.
    except (DocumentError, ValueError, OSError):
        return False
    keys = list(document)[:_MAX_KEYS_COMPARED] if isinstance(document, Mapping) else []
    keys = [normalise_key(key)[:100] for key in keys]

    def resemblance(model: type[Model]) -> int:
        names = [normalise_key(name) for name in model.model_fields]
        return sum(bool(get_close_matches(key, names, cutoff=0.8)) for key in keys)

    return resemblance(Config) > resemblance(RemoteProfilerSessionManagerOptions)


def check_options(file: Path, *, as_json: bool) -> None:
    with refusing(OptionsError):
        loaded = read_options(file, {})
    for text in loaded.warnings:
        say("warning", f"{file}: {text}")
    if as_json:
        click.echo(loaded.options.model_dump_json(indent=2))
    else:
        click.echo("# The options are valid. With every default filled in:")
        click.echo(format_yaml(loaded.options.model_dump(mode="json")), nl=False)


def check_config(file: Path, *, as_json: bool) -> None:
    checked = read_config(file)
    config = checked.config
    say("warning", "\n".join(checked.warnings))
    if absent := absent_secrets(config, file):
        say("warning", f"{file}: not here, so no secret was checked: {', '.join(absent)}")
    else:
        with_secrets(checked, file)
    upcoming = {schedule.name: _next_firings(schedule) for schedule in config.schedules}
    look_ups = {
        name: format_query(query)
        for name, group in config.groups.items()
        if (query := group.query(file.parent))
    }
    if as_json:
        groups = {name: found.addresses for name, found in config.members.items()}
        rules = config.retention.model_dump()
        summary: dict[str, object] = {
            "groups": groups,
            "look_ups": look_ups,
            "next_firings": upcoming,
            "every_steps": {s.name: s.every_steps for s in config.schedules if s.every_steps},
        }
        summary["triggers"] = {each.name: _trigger_json(each) for each in config.triggers}
        print_json({**summary, "retention": {"max_age_ms": rules.pop("max_age"), **rules}})
        return
    click.echo(f"The configuration is valid. It listens on {config.listen}.")
    for name, found in config.members.items():
        if name in config.parents:
            command = f"xbaton doctor --config {quote(str(file))}"
            click.echo(f"Group {name} gives each job a group of its own; try it with: {command}")
        elif name in look_ups:
            command = f"xbaton doctor {quote(look_ups[name])}"
            click.echo(f"Group {name} is looked up; try it with: {command}")
        else:
            click.echo(f"Group {name} has {plural(len(found.members), 'host')}.")
    for schedule in config.schedules:
        times = upcoming[schedule.name]
        when = "next at:" if times else "no more."
        if schedule.every_steps and time.time_ns() <= schedule.validity_ns[1]:
            when = _describe_steps(schedule.every_steps)
        click.echo(f"Schedule {schedule.name} captures {schedule.group} {when}")
        click.echo("".join(f"  {moment}\n" for moment in times), nl=False)
    for trigger in config.triggers:
        click.echo(_describe_trigger(trigger, has_webhook=bool(config.webhook)))
    for token in config.tokens:
        click.echo(_describe_token(token))
    click.echo(_describe_retention(config.retention))


def _describe_token(token: Token) -> str:
    limits = {"namespaces": token.namespaces, "users": token.users, "groups": token.groups}
    named = " and ".join(f"the {key} {', '.join(names)}" for key, names in limits.items() if names)
    return f"Token {token.name} has {token.access} access to {named or 'everything'}."


def _trigger_json(trigger: Trigger) -> dict[str, object]:
    times = {"cooldown_ms": trigger.cooldown, "alert_after_ms": trigger.alert_after}
    return {
        "group": trigger.group,
        "when": trigger.when,
        "captures": trigger.capture is not None,
        **times,
    }


def _describe_trigger(trigger: Trigger, *, has_webhook: bool) -> str:
    action = "diagnoses" if trigger.capture is None else "diagnoses and captures"
    cooldown, patience = (format_ns(ms * 10**6) for ms in (trigger.cooldown, trigger.alert_after))
    alerts = f"A pause alerts after {patience}" if has_webhook else "No webhook is set to alert"
    return (
        f"Trigger {trigger.name} {action} {trigger.group} on: {', '.join(trigger.when)}.\n"
        f"  Its cooldown is {cooldown}. {alerts}."
    )


def _describe_steps(every_steps: int) -> str:
    steps = ", ".join(str(every_steps * number) for number in (1, 2, 3))
    return f"at steps {steps} and so on."


def _next_firings(schedule: Schedule) -> list[str]:
    zone = ZoneInfo(schedule.timezone)
    firings = islice(firings_after(schedule, time.time_ns()), _FIRINGS_SHOWN)
    return [str(datetime.fromtimestamp(each.due_ns // 10**9, zone)) for each in firings]


def _describe_retention(rules: Retention) -> str:
    limits = []
    if rules.max_age:
        limits.append(f"for {format_ns(rules.max_age * 10**6)}")
    if rules.max_count:
        limits.append(f"for the newest {plural(rules.max_count, 'session')}")
    if rules.max_bytes:
        limits.append(f"up to {format_bytes(rules.max_bytes)} in all")
    traces = "Retention keeps all traces."
    if limits:
        traces = f"Retention keeps traces only {', and only '.join(limits)}, unless pinned."
    return f"{traces}\nIt keeps reports up to {format_bytes(rules.max_report_bytes)} in all."
