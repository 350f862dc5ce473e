"""A configuration file, checked, with the secrets that it points to."""

import hmac
import os
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from xbaton._daemon.config.admission import refusals
from xbaton._daemon.config.ambiguity import ambiguous_retention
from xbaton._daemon.config.requests import Fault, InvalidError, enrol, manifest_for, read_request
from xbaton._daemon.config.schema import SET_BY_THE_SCHEDULE, Config, Schedule, database_url
from xbaton._daemon.wording import in_daemon_terms
from xbaton._discovery.members import Found
from xbaton._discovery.queries import Query
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.destinations import find_typo, local_path
from xbaton._model.manifest import Manifest
from xbaton._model.options.documents import DocumentError
from xbaton._model.options.fields import squash, with_field_names
from xbaton._model.options.files import read_document
from xbaton._model.options.scalars import parsed
from xbaton._model.options.validation_errors import explain
from xbaton._storage.layout import is_daemons
from xbaton_core.address import Address
from xbaton_core.rpc.security import Security
from xbaton_core.rpc.tokens import API_TOKEN_VARIABLE, read_token
from xbaton_core.status import SetupError

DATABASE_VARIABLE = "XBATON_DATABASE_URL"
READ_TOKEN_VARIABLE = "XBATON_API_READ_TOKEN"


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    access: Literal["full", "read"]


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """A valid configuration, and what is doubtful about the way that it was written."""

    config: Config
    faults: tuple[str, ...]
    """These fail `check` and a reload. A daemon starts despite them, as earlier releases did."""
    warnings: tuple[str, ...]
    suspends_retention: bool


@dataclass(frozen=True, slots=True)
class Settings:
    file: ConfigFile
    base: Path
    """The folder from which the configuration's relative paths count."""
    reach: ConnectionSettings
    callers: Mapping[str, Caller] = field(repr=False)
    """By token."""
    webhook_token: str | None = field(repr=False)
    database_url: str | None = field(repr=False)

    @property
    def config(self) -> Config:
        return self.file.config

    @property
    def warnings(self) -> list[str]:
        """What an operator should mend in the file that is in force."""
        suspension = ["retention is suspended, and removes nothing until the file is mended"]
        return [
            *self.file.faults,
            *(suspension if self.file.suspends_retention else []),
            *self.file.warnings,
        ]

    @property
    def data_dir(self) -> Path:
        return local_path(self.base, self.config.data_dir)

    @property
    def queries(self) -> dict[str, Query]:
        """For each group that is looked up."""
        groups = self.config.groups.items()
        return {name: query for name, group in groups if (query := group.query(self.base))}

    def admit(
        self, body: Mapping[Any, Any], requested_by: str, groups: Mapping[str, Found], now_ns: int
    ) -> Manifest:
        """Turn a request into a pending session, or raise InvalidError."""
        request, warnings = read_request(body, self.config.members, now_ns)
        if faults := list(refusals(request, self.config, self.base, groups)):
            raise InvalidError(faults)
        manifest = manifest_for(request, warnings, self.config.limits.max_duration, now_ns)
        if request.group in self.queries:  # Until it starts, these only give it its turn.
            enrol(groups.get(request.group, Found()), manifest, is_final=False)
        else:
            enrol(Found.listed(request.service_addresses), manifest)
        manifest.requested_by = requested_by
        return manifest

    def caller_with(self, token: str) -> Caller | None:
        offered = token.encode(errors="replace")
        found = [
            who
            for known, who in self.callers.items()
            if hmac.compare_digest(offered, known.encode())
        ]
        return found[0] if found else None

    def load_certificate(self, context: ssl.SSLContext) -> None:
        if tls := self.config.tls:
            certificate, key = (
                local_path(self.base, tls.cert_file),
                local_path(self.base, tls.key_file),
            )
            try:
                context.load_cert_chain(certificate, key, password=b"")
            except OSError as error:
                cause = f"not a PEM certificate with its own unencrypted key ({error.strerror})"
                raise SetupError(f"tls: {certificate} and {key}: {cause}") from None


def read_config(path: Path, *, strict: bool = True) -> ConfigFile:
    """Raise SetupError with a line for each fault. Unless `strict`, return those that can wait."""
    try:
        document = _read_mapping(path)
        config = Config.model_validate(document)
        faults = [
            fault
            for schedule in config.schedules
            for fault in _schedule_faults(schedule, config, path)
        ]
    except ValidationError as error:
        faults = list(explain(error, Config))
    except (DocumentError, ValueError) as error:
        raise SetupError(f"{path}: {error}") from None
    if faults:
        raise SetupError("\n".join(_lines(path, faults)))
    _require_closed(config, path)
    ambiguous = list(ambiguous_retention(document, config.retention))
    unusable, warnings = _path_faults(config, _base(path))
    if folder := _earlier_data_dir(document, config, _base(path)):
        cause = f"an earlier xbaton read it as {folder}, which holds the data and is still used"
        warnings.append((("data_dir",), f"{cause}; rename that folder to {config.data_dir}"))
        config = config.model_copy(update={"data_dir": folder})
    lines = _lines(path, ambiguous + unusable)
    if lines and (strict or ("data_dir",) in dict(unusable)):
        raise SetupError("\n".join(lines))
    return ConfigFile(config, lines, _lines(path, warnings), suspends_retention=bool(ambiguous))


def load_settings(path: Path) -> Settings:
    """Read a file as a daemon does when it starts."""
    return with_secrets(read_config(path, strict=False), path)


def with_secrets(file: ConfigFile, path: Path) -> Settings:
    config, base = file.config, _base(path)
    agents = config.agents
    token_file, ca, certificate, key = (
        local_path(base, name) if name else None
        for name in (agents.token_file, agents.ca_file, agents.cert_file, agents.key_file)
    )
    try:
        reach = ConnectionSettings(
            Security(read_token(token_file), certificate, key, ca),
            agents.server_name,
            agents.use_proxy,
            agents.timeout / 1000,
            agents.memory_budget,
        )
        hook_file = config.webhook and config.webhook.token_file
        hook_token = read_token(local_path(base, hook_file)) if hook_file else None
        settings = Settings(
            file, base, reach, _callers(config, base), hook_token, _database(config)
        )
        settings.load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    except SetupError as error:
        raise SetupError(f"{path}: {in_daemon_terms(str(error))}") from None
    return settings


def secret_files(config: Config, path: Path) -> list[Path]:
    return [local_path(_base(path), name) for name in _secret_paths(config).values()]


def absent_secrets(config: Config, path: Path) -> list[str]:
    """The files and variables that the configuration names, but that this machine lacks."""
    files = [str(file) for file in secret_files(config, path) if not os.access(file, os.R_OK)]
    return files + [
        f"${token.env}" for token in config.tokens if token.env and not os.environ.get(token.env)
    ]


def _base(path: Path) -> Path:
    # Not resolved: a ConfigMap's file is a link into a folder that each update replaces.
    return path.absolute().parent


def _read_mapping(path: Path) -> Mapping[Any, Any]:
    if not isinstance(document := read_document(path), Mapping):
        raise DocumentError("the configuration must be YAML, JSON or TOML")
    return document


def _lines(path: Path, faults: Iterable[Fault]) -> tuple[str, ...]:
    return tuple(f"{path}: {line}" for line in str(InvalidError(faults)).splitlines())


def _secret_paths(config: Config) -> dict[str, str]:
    """By field."""
    sections = {"agents": config.agents, "tls": config.tls, "webhook": config.webhook}
    paths = {f"tokens.{token.name}.file": token.file for token in config.tokens if token.file}
    for section, fields in sections.items():
        paths |= {
            f"{section}.{name}": value
            for name, value in fields or ()
            if name.endswith("_file") and value
        }
    return paths


def _path_faults(config: Config, base: Path) -> tuple[list[Fault], list[Fault]]:
    """Mistyped paths: those that lead nowhere, and those that may be in use."""
    paths = {"data_dir": config.data_dir, "storage": config.storage, **_secret_paths(config)}
    paths |= {f"groups.{name}.file": group.file for name, group in config.groups.items()}
    paths |= {f"repository_roots.{n}": root for n, root in enumerate(config.repository_roots)}
    unusable: list[Fault] = []
    in_use: list[Fault] = []
    for field_name, text in paths.items():
        if text and (typo := find_typo(text, base)):
            (in_use if typo.may_be_in_use else unusable).append(((field_name,), typo.cause))
    return unusable, in_use


def _earlier_data_dir(document: Mapping[Any, Any], config: Config, base: Path) -> str | None:
    """Earlier releases took `data_dir: 2026_12` for a number, and stored in `202612`."""
    number = parsed(with_field_names(document, ["data_dir"]).get("data_dir"))
    if type(number) is not int or is_daemons(base / config.data_dir):
        return None
    return str(number) if is_daemons(base / str(number)) else None


def _schedule_faults(schedule: Schedule, config: Config, path: Path) -> Iterator[Fault]:
    def at(field: str) -> tuple[str, ...]:
        inside = () if field.partition(".")[0] in SET_BY_THE_SCHEDULE else ("options",)
        return ("schedules", schedule.name, *inside, field)

    for key in schedule.options:
        if squash(key) in map(squash, SET_BY_THE_SCHEDULE):
            yield ("schedules", schedule.name, "options", key), "the schedule's own fields set this"
            return
    try:
        request, _ = read_request(schedule.request_body, config.members, time.time_ns())
    except InvalidError as error:
        yield from ((at(field), cause) for field, cause in error.faults)
        return
    yield from (
        (at(".".join(field)), cause)
        for field, cause in refusals(request, config, _base(path), config.members)
    )
    if not (request.profiler_options.duration_ms or request.steps):
        yield (
            at("profiler_options.duration_ms"),
            "a schedule may not be open-ended; give a duration, or steps",
        )
    if request.profiler_options.start_timestamp_ns:
        yield at("profiler_options.start_timestamp_ns"), "a schedule sets the start itself"


def _require_closed(config: Config, path: Path) -> None:
    def is_open(listener: str | None) -> bool:
        return bool(listener) and not Address.parse(listener or "", any_port=True).is_loopback

    if config.insecure:
        return
    has_token = config.tokens or any(
        os.environ.get(name, "").strip() for name in (API_TOKEN_VARIABLE, READ_TOKEN_VARIABLE)
    )
    if is_open(config.listen) and not has_token:
        raise SetupError(
            f"{path}: listen: anyone who can reach {config.listen} could profile the cluster; "
            f"add `tokens`, set {API_TOKEN_VARIABLE}, or say `insecure: true`"
        )
    if is_open(config.profiler_listen):
        raise SetupError(
            f"{path}: profiler_listen: the stock protocol cannot authenticate; "
            "keep it on loopback, or say `insecure: true`"
        )


def _database(config: Config) -> str | None:
    if not (url := os.environ.get(DATABASE_VARIABLE, "").strip()):
        return config.database
    try:
        return database_url(url)
    except ValueError as error:
        raise SetupError(f"${DATABASE_VARIABLE}: {error}") from None


def _callers(config: Config, base: Path) -> dict[str, Caller]:
    callers = {}
    if token := read_token(None, API_TOKEN_VARIABLE):
        callers[token] = Caller(API_TOKEN_VARIABLE, "full")
    if token := read_token(None, READ_TOKEN_VARIABLE):
        callers[token] = Caller(READ_TOKEN_VARIABLE, "read")
    for entry in config.tokens:
        token = read_token(local_path(base, entry.file) if entry.file else None, entry.env or "")
        if token is None:
            raise SetupError(f"tokens.{entry.name}: the variable {entry.env} is not set")
        if token in callers and callers[token].access != entry.access:
            raise SetupError(f"tokens.{entry.name}: it is the same token as {callers[token].name}")
        callers[token] = Caller(entry.name, entry.access)
    return callers
