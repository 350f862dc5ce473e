"""`xbaton check`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing, say

if TYPE_CHECKING:
    from xbaton._daemon.config.schema import Retention

_FIRINGS_SHOWN = 5
_MAX_KEYS_COMPARED = 50


@click.command(short_help="Check options or a configuration, without contacting a host.")
@click.argument("file", type=flags.PATH)
@flags.as_json
def check(*, file: Path, as_json: bool) -> None:
    """Check a session's options or a daemon's configuration, and show what it comes to.

    FILE is YAML, JSON or TOML; options may also be a text or binary proto. No host is contacted.
    """
    if file.name.endswith((".xplane.pb", ".xplane.pb.gz")):
        fail(f"{file}: that is a trace; check it with `xbaton inspect --verify`")
    (_check_config if _is_config(file) else _check_options)(file, as_json=as_json)


def _is_config(file: Path) -> bool:
    """Tell by which of the two kinds its keys are closer to, even if they are misspelt."""
    from collections.abc import Mapping
    from difflib import get_close_matches

    from xbaton._daemon.config.schema import Config
    from xbaton._model.options.documents import DocumentError
    from xbaton._model.options.fields import squash
    from xbaton._model.options.files import read_document
    from xbaton._model.options.models import RemoteProfilerSessionManagerOptions

    try:
        document = read_document(file) if file.is_file() else None  # A pipe can be read only once.
    except (DocumentError, ValueError, OSError):
        return False
    keys = list(document)[:_MAX_KEYS_COMPARED] if isinstance(document, Mapping) else []
    keys = [squash(key)[:100] for key in keys]

    def known_to(fields: Mapping[str, object]) -> int:
        return sum(bool(get_close_matches(key, map(squash, fields), cutoff=0.8)) for key in keys)

    return known_to(Config.model_fields) > known_to(
        RemoteProfilerSessionManagerOptions.model_fields
    )


def _check_options(file: Path, *, as_json: bool) -> None:
    from xbaton._model.options.loading import OptionsError, read_options
    from xbaton._model.options.yaml_format import format_yaml

    with refusing(OptionsError):
        loaded = read_options(file, {})
    for text in loaded.warnings:
        say("warning", f"{file}: {text}")
    if as_json:
        click.echo(loaded.options.model_dump_json(indent=2))
    else:
        click.echo("# The options are valid. With every default filled in:")
        click.echo(format_yaml(loaded.options.model_dump(mode="json")), nl=False)


def _check_config(file: Path, *, as_json: bool) -> None:
    import json
    import time
    from datetime import datetime
    from itertools import islice
    from shlex import quote
    from zoneinfo import ZoneInfo

    from xbaton._daemon.config.settings import absent_secrets, read_config, with_secrets
    from xbaton._daemon.schedules.firings import firings_after
    from xbaton._discovery.queries import spelling
    from xbaton_core.status import SetupError
    from xbaton_core.text import plural

    with refusing(SetupError):
        checked = read_config(file)
        config = checked.config
        say("warning", "\n".join(checked.warnings))
        if absent := absent_secrets(config, file):
            say("warning", f"{file}: not here, so no secret was checked: {', '.join(absent)}")
        else:
            with_secrets(checked, file)
    upcoming = {
        schedule.name: [
            datetime.fromtimestamp(firing.due_ns // 10**9, ZoneInfo(schedule.timezone)).isoformat(
                " "
            )
            for firing in islice(firings_after(schedule, time.time_ns()), _FIRINGS_SHOWN)
        ]
        for schedule in config.schedules
    }
    look_ups = {
        name: spelling(query)
        for name, group in config.groups.items()
        if (query := group.query(file.parent))
    }
    if as_json:
        groups = {name: found.addresses for name, found in config.members.items()}
        rules = config.retention.model_dump()
        summary = {
            "groups": groups,
            "look_ups": look_ups,
            "next_firings": upcoming,
            "retention": {"max_age_ms": rules.pop("max_age"), **rules},
        }
        click.echo(json.dumps(summary, indent=2))
        return
    click.echo(f"The configuration is valid. It listens on {config.listen}.")
    for name, found in config.members.items():
        if name in look_ups:
            click.echo(
                f"Group {name} is looked up; try it with: xbaton doctor {quote(look_ups[name])}"
            )
        else:
            click.echo(f"Group {name} has {plural(len(found.members), 'host')}.")
    for schedule in config.schedules:
        times = upcoming[schedule.name]
        when = "next at:" if times else "no more."
        click.echo(f"Schedule {schedule.name} captures {schedule.group} {when}")
        click.echo("".join(f"  {moment}\n" for moment in times), nl=False)
    click.echo(_what_is_kept(config.retention))


def _what_is_kept(rules: "Retention") -> str:
    from xbaton_core.text import format_bytes, format_ns, plural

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
