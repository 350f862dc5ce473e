"""The kinds of query for hosts: as models for a daemon's groups, and as command-line text."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from xbaton._model.options.fields import Port, Text
from xbaton._model.options.models import Model
from xbaton._model.options.validation_errors import explain
from xbaton_core.address import Address

AGENT_PORT = 8471


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:70]!r} is not {what}")
        return text

    return AfterValidator(check)


def _joined(names: object) -> object:
    """Write a list of names as Slurm does, with commas and no spaces."""
    if isinstance(names, list) and all(isinstance(each, str | int) for each in names):
        names = ",".join(map(str, names))
    return re.sub(r", +", ",", names) if isinstance(names, str) else names


def _name_server(text: str) -> str:
    try:
        address = Address.parse(text if re.search(r":[0-9]+$", text) else f"{text}:53")
        ipaddress.ip_address(address.host)
    except ValueError:
        message = f"{text[:70]!r} is not an IP address, such as 10.0.0.2 or [::1]:53"
        raise ValueError(message) from None
    return str(address)


_Namespace = Annotated[Text, _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace's name")]
_Selector = Annotated[
    Text, _matching(r" *[\w!][\w ./=!,()<>-]*", "a label selector, such as app=train")
]
_DomainName = Annotated[
    Text, _matching(r"(?a)(?=.{1,254}$)([\w-]{1,63}\.)*[\w-]{1,63}\.?", "a DNS name")
]
_NameServer = Annotated[Text, AfterValidator(_name_server)]
_JobId = Annotated[Text, _matching(r"[0-9]{1,10}([_+][0-9]{1,10})?", "a job id, such as 4242")]
_Names = Annotated[
    Text,
    _matching(r"[^\s,]+(,[^\s,]+)*", "a name, or a list of names"),
    BeforeValidator(_joined),
    WithJsonSchema({"type": ["array", "string", "integer"]}, mode="validation"),
]


class Kubernetes(Model):
    """The pods that match a label selector or, without one, those that have the sidecar."""

    never_blank = ("label_selector",)

    namespace: _Namespace | None = None
    namespace_selector: _Selector | None = None
    label_selector: _Selector | None = None
    port: Port = AGENT_PORT

    def __str__(self) -> str:
        where = self.namespace or f"[{self.namespace_selector}]"
        return f"k8s://{where}/{self.label_selector or '*'}:{self.port}"

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.namespace is None) == (self.namespace_selector is None):
            raise ValueError("needs either `namespace` or `namespace_selector`, and not both")
        return self


class Slurm(Model):
    """The nodes of a running job or, for a group with `per_job`, of every job."""

    never_blank = ("partition", "user", "account")

    job: _JobId | None = None
    partition: _Names | None = None
    user: _Names | None = None
    account: _Names | None = None
    port: Port | None = None
    """If None, it is found for each job. Among many jobs, it is only for steps that name none."""

    def __str__(self) -> str:
        filters = " ".join(f"{name}={names}" for name, names in self._filters().items())
        jobs = f"[{filters}]" if filters else self.job or "*"
        return f"slurm://{jobs}:{self.port}" if self.port else f"slurm://{jobs}"

    def _filters(self) -> dict[str, str]:
        return self.model_dump(include={"partition", "user", "account"}, exclude_none=True)

    @model_validator(mode="after")
    def _has_no_needless_filter(self) -> Self:
        if self.job and self._filters():
            raise ValueError("`partition`, `user` and `account` choose among jobs; leave out `job`")
        return self


class Dns(Model):
    """Every address of a name."""

    name: _DomainName
    port: Port = AGENT_PORT
    server: _NameServer | None = None

    def __str__(self) -> str:
        return f"dns://{f'{self.server}/' if self.server else ''}{self.name}:{self.port}"


class Srv(Model):
    """The hosts and ports in a name's SRV records."""

    name: _DomainName
    server: _NameServer | None = None

    def __str__(self) -> str:
        return f"srv://{f'{self.server}/' if self.server else ''}{self.name}"


Query = Kubernetes | Slurm | Dns | Srv | Path

_PORT = r"(?::(?P<port>[^:/]*))?"
_SERVER = r"(?:(?P<server>[^/]+)?/)?"
_PODS = r"(?P<namespace>[^/]+)/(?P<label_selector>[^:]+)"
# For each scheme: its model, a pattern for the text after `://`, and the form that errors show.
_SCHEMES: dict[str, tuple[type[Kubernetes | Slurm | Dns | Srv], str, str]] = {
    "k8s": (Kubernetes, _PODS + _PORT, "NAMESPACE/SELECTOR[:PORT]"),
    "slurm": (Slurm, rf"(?P<job>[^:]+){_PORT}", "JOB[:PORT]"),
    "dns": (Dns, rf"{_SERVER}(?P<name>[^:/]+){_PORT}", "[SERVER/]NAME[:PORT]"),
    "srv": (Srv, rf"{_SERVER}(?P<name>[^:/]+)", "[SERVER/]NAME"),
}


def parse_query(text: str) -> Query | None:
    """Parse an ADDRESS argument, or raise ValueError. Return None if it is a plain address."""
    if text.startswith("@"):
        return Path(os.path.expanduser(text[1:]))  # noqa: PTH111
    scheme, separator, rest = text.partition("://")
    if not separator or not scheme.isalnum() or scheme.lower() == "grpc":
        return None
    if scheme not in _SCHEMES:
        known = ", ".join(f"{each}://" for each in _SCHEMES)
        raise ValueError(f"{text!r} starts with {scheme}://; write host:port, {known} or @FILE")
    kind, pattern, form = _SCHEMES[scheme]
    if not (match := re.fullmatch(pattern, rest)):
        raise ValueError(f"{text!r} is not of the form {scheme}://{form}")
    try:
        return kind.model_validate(match.groupdict())
    except ValidationError as error:
        (field, *_), cause = next(explain(error, kind))
        raise ValueError(f"{text}: {field}: {cause}") from None


def with_port(entry: str) -> str:
    """Add the default agent port to a host that has no port. Raise ValueError for a bare number."""
    if entry.isdigit():  # Resolvers would take it for an IP address.
        raise ValueError(f"{entry} is no host; join a port to its host with a colon, as in w0:8471")
    has_port = ":" in entry.rpartition("://")[2].rpartition("]")[2]
    return entry if has_port else f"{entry.removesuffix('/')}:{AGENT_PORT}"


def format_query(query: Query) -> str:
    """Write a query as the command line does. This is the inverse of `parse_query`."""
    return f"@{query}" if isinstance(query, Path) else str(query)
