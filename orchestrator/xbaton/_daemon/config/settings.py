"""Loading a configuration file, and the secrets that it names, into the daemon's settings."""

import hmac
import os
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from xbaton._daemon.config import checks
from xbaton._daemon.config.ambiguity import ambiguous_retention
from xbaton._daemon.config.checks import READ_TOKEN_VARIABLE
from xbaton._daemon.config.requests import Fault, InvalidError
from xbaton._daemon.config.schema import Config
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.config.values import database_url
from xbaton._discovery.lookup import JobsQuery
from xbaton._discovery.queries import Query
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.destinations import local_path
from xbaton._model.options.documents import DocumentError
from xbaton._model.options.files import read_document
from xbaton._model.options.validation_errors import explain
from xbaton._storage.google_credentials import credentials_fault
from xbaton_core.rpc.security import Security
from xbaton_core.rpc.tokens import API_TOKEN_VARIABLE, read_token
from xbaton_core.status import SetupError

DATABASE_VARIABLE = "XBATON_DATABASE_URL"


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    access: Literal["full", "read"]
    scope: Scope | None = None


@dataclass(frozen=True, slots=True)
class ConfigFile:
    """A valid configuration, with the faults and warnings about how it was written."""

    config: Config
    faults: tuple[str, ...]
    """These fail `check` and a reload. A daemon starts despite them, as earlier releases did."""
    warnings: tuple[str, ...]
    suspends_retention: bool


@dataclass(frozen=True, slots=True)
class Settings:
    file: ConfigFile
    base: Path
    """The folder at which the configuration's relative paths start."""
    connection: ConnectionSettings
    callers: Mapping[str, Caller] = field(repr=False)
    """Who may use the API, by token."""
    webhook_token: str | None = field(repr=False)
    database_url: str | None = field(repr=False)

    @property
    def config(self) -> Config:
        return self.file.config

    @property
    def warnings(self) -> list[str]:
        """What an operator should fix in the configuration file."""
        suspension = ["retention is suspended, and removes nothing until the file is mended"]
        file = self.file
        return [*file.faults, *(suspension if file.suspends_retention else []), *file.warnings]

    @property
    def data_dir(self) -> Path:
        return local_path(self.base, self.config.data_dir)

    @property
    def queries(self) -> dict[str, Query]:
        """The look-up of each group that does not list its hosts, and is not split into jobs."""
        groups = ((name, it) for name, it in self.config.groups.items() if not it.per_job)
        return {name: query for name, group in groups if (query := group.query(self.base))}

    @property
    def job_queries(self) -> dict[str, JobsQuery]:
        """The look-up of each group that has `per_job`."""
        groups = ((name, self.config.groups[name]) for name in sorted(self.config.parents))
        return {name: JobsQuery(q) for name, it in groups if (q := it.kubernetes or it.slurm)}

    def caller_with(self, token: str) -> Caller | None:
        """Return whose token this is. All tokens are compared, so that timing reveals nothing."""
        offered, known = token.encode(errors="replace"), self.callers.items()
        found = [who for each, who in known if hmac.compare_digest(offered, each.encode())]
        return found[0] if found else None

    def load_certificate(
        self, context: ssl.SSLContext, section: Literal["tls", "injector"] = "tls"
    ) -> None:
        if tls := getattr(self.config, section):
            certificate = local_path(self.base, tls.cert_file)
            key = local_path(self.base, tls.key_file)
            try:
                context.load_cert_chain(certificate, key, password=b"")
            except OSError as error:
                cause = f"not a PEM certificate with its own unencrypted key ({error.strerror})"
                raise SetupError(f"{section}: {certificate} and {key}: {cause}") from None


def read_config(path: Path, *, strict: bool = True) -> ConfigFile:
    """Read and validate a file, or raise SetupError with a line for each fault.

    Unless `strict`, the faults that a daemon can start with are returned instead.
    """
    base = _base(path)
    try:
        if not isinstance(document := read_document(path), Mapping):
            raise DocumentError("the configuration must be YAML, JSON or TOML")
        config = Config.model_validate(document)
        faults = [*checks.schedule_faults(config, base), *checks.trigger_faults(config, base)]
        faults += checks.token_faults(config)
        faults = faults or checks.open_listener_faults(config)
    except ValidationError as error:
        raise SetupError("\n".join(_lines(path, explain(error, Config)))) from None
    except (DocumentError, ValueError) as error:
        raise SetupError(f"{path}: {error}") from None
    if faults:
        raise SetupError("\n".join(_lines(path, faults)))
    ambiguous = list(ambiguous_retention(document, config.retention))
    unusable, warnings = checks.mistyped_paths(config, base)
    if cause := credentials_fault(config.storage or ""):
        unusable.append((("storage",), cause))
    if folder := checks.earlier_data_dir(document, config, base):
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
    """Read the tokens and certificates that the file names, or raise SetupError."""
    config, base, agents = file.config, _base(path), file.config.agents
    names = agents.token_file, agents.cert_file, agents.key_file, agents.ca_file
    token_file, *tls_files = (local_path(base, name) if name else None for name in names)
    try:
        security, timeout_s = Security(read_token(token_file), *tls_files), agents.timeout / 1000
        connection = ConnectionSettings(
            security,
            agents.server_name,
            agents.use_proxy,
            timeout_s,
            agents.memory_budget,
            tenant_key=_tenant_key(agents.tenant_key_file, base, security),
        )
        webhook_file = config.webhook and config.webhook.token_file
        token = read_token(local_path(base, webhook_file)) if webhook_file else None
        callers = _callers(config, base)
        settings = Settings(file, base, connection, callers, token, _database(config))
        settings.load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        settings.load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "injector")
    except SetupError as error:
        raise SetupError(f"{path}: {error.problem.worded(for_daemon=True)}") from None
    return settings


def secret_files(config: Config, path: Path) -> list[Path]:
    return [local_path(_base(path), name) for name in config.secret_paths.values()]


def absent_secrets(config: Config, path: Path) -> list[str]:
    """Return the files and variables that the configuration names, but this machine lacks."""
    files = [str(file) for file in secret_files(config, path) if not os.access(file, os.R_OK)]
    variables = [token.env for token in config.tokens if token.env]
    return files + [f"${name}" for name in variables if not os.environ.get(name)]


def _base(path: Path) -> Path:
    # Links are not resolved: a ConfigMap's file links into a folder that each update replaces.
    return path.absolute().parent


def _lines(path: Path, faults: Iterable[Fault]) -> tuple[str, ...]:
    return tuple(f"{path}: {line}" for line in str(InvalidError(faults)).splitlines())


def _database(config: Config) -> str | None:
    if not (url := os.environ.get(DATABASE_VARIABLE, "").strip()):
        return config.database
    try:
        return database_url(url)
    except ValueError as error:
        raise SetupError(f"${DATABASE_VARIABLE}: {error}") from None


def _tenant_key(file: str | None, base: Path, shared: Security) -> str | None:
    key = read_token(local_path(base, file)) if file else None
    if key and Security(key).authorization == shared.authorization:
        cause = "it is the agents' token, which jobs can read; make a key of its own"
        raise SetupError(f"agents.tenant_key_file: {cause}")
    return key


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
        caller = Caller(entry.name, entry.access, Scope.of(entry, config.parents))
        if token in callers and replace(callers[token], name=entry.name) != caller:
            raise SetupError(f"tokens.{entry.name}: it is the same token as {callers[token].name}")
        callers[token] = caller
    return callers
