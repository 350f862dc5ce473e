"""Kinds of flag, and flags that several commands share."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbaton._cli.exits import refusing
from xbaton_core.units import parse_duration_ms, parse_size_bytes

if TYPE_CHECKING:
    from xbaton_core.rpc.security import Security

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class _LocalPath(click.Path):
    """Otherwise a URL would be reported as a missing folder named `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:  # noqa: ANN401
        if isinstance(value, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", value):
            self.fail(f"{value} is a URL; download it, and give its path", param, ctx)
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path)

ADDRESS_FORMS = """\b
An ADDRESS is one of these. A PORT left out is 8471.
  w0:8471                       one host
  'node[01-64]:8471'            a range
  k8s://ml/app=train[:PORT]     the pods of a namespace that match a label selector
  slurm://4242[:PORT]           the nodes of a Slurm job
  dns://train.ml.svc[:PORT]     every address of a name
  srv://_xbaton._tcp.train      the hosts and ports in SRV records
  @hosts.txt                    the hosts in a file"""


class _Quantity(click.ParamType):  # type: ignore[type-arg]  # Generic only in the newest Click.
    def __init__(self, name: str, parse: Callable[[str], int], least: int) -> None:
        self.name = name
        self._parse = parse
        self._least = least

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if number < self._least:
            self.fail(f"{value!r} must be more than 0", param, ctx)
        return number


# Written like `2s`, and passed as milliseconds.
TIME = _Quantity("time", parse_duration_ms, 0)
POSITIVE_TIME = _Quantity("time", parse_duration_ms, 1)
# Written like `500MB`, and passed as bytes.
SIZE = _Quantity("size", parse_size_bytes, 1)
SIZE_OR_ZERO = _Quantity("size", parse_size_bytes, 0)


def repeatable(name: str, parameter: str, metavar: str, help_text: str) -> Decorator:
    """A flag that takes many values, one at a time or separated by commas."""

    def split(_: object, __: object, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(part.strip() for value in values for part in value.split(",") if part.strip())

    return click.option(
        name, parameter, metavar=metavar, multiple=True, callback=split, help=help_text
    )


as_json: Decorator = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and nothing else."
)
verify: Decorator = click.option(
    "--verify", is_flag=True, help="Parse every event, not only the framing."
)
socket: Decorator = click.option(
    "--socket",
    "socket_path",
    type=PATH,
    metavar="PATH",
    envvar="XBATON_SOCKET",
    help="Where the job's processes meet the agent.  [default: $XBATON_SOCKET, or one in /tmp]",
)


def security(command: Command) -> Command:
    """Add the token and TLS flags, and pass them on as `security`."""

    @click.option(
        "--token-file",
        type=PATH,
        metavar="FILE",
        help="The agents' token.  [default: $XBATON_TOKEN]",
    )
    @click.option("--tls-cert", type=PATH, metavar="FILE", help="This side's certificate (PEM).")
    @click.option("--tls-key", type=PATH, metavar="FILE", help="That certificate's key (PEM).")
    @click.option(
        "--tls-ca", type=PATH, metavar="FILE", help="Accept only peers that this authority signed."
    )
    @wraps(command)
    def with_security(
        token_file: Path | None,
        tls_cert: Path | None,
        tls_key: Path | None,
        tls_ca: Path | None,
        **rest: object,
    ) -> None:
        from xbaton_core.rpc.security import Security
        from xbaton_core.rpc.tokens import read_token
        from xbaton_core.status import SetupError

        with refusing(SetupError):
            loaded = Security(read_token(token_file), tls_cert, tls_key, tls_ca)
        command(security=loaded, **rest)

    return with_security


def reach(command: Command) -> Command:
    """Add the flags that say how to reach hosts, and pass them on as `reach`."""

    @click.option(
        "--host-timeout",
        type=POSITIVE_TIME,
        default="10s",
        help="Give up on a host that is silent this long.",
    )
    @click.option(
        "--use-proxy", is_flag=True, help="Honour proxy variables, which are else ignored."
    )
    @security
    @click.option(
        "--tls-server-name",
        metavar="NAME",
        help="The name in the agents' certificates, if not their address.",
    )
    @wraps(command)
    def with_reach(
        host_timeout: int,
        use_proxy: bool,
        security: "Security",
        tls_server_name: str | None,
        **rest: object,
    ) -> None:
        from xbaton._engine.links.link import ConnectionSettings
        from xbaton_core.status import SetupError

        with refusing(SetupError):
            built = ConnectionSettings(
                security, tls_server_name, use_proxy, timeout_s=host_timeout / 1000
            )
        command(reach=built, **rest)

    return with_reach


def _parse_labels(_: object, __: object, values: tuple[str, ...]) -> dict[str, str]:
    if bad := next((value for value in values if "=" not in value), None):
        raise click.BadParameter(f"{bad!r} is not NAME=VALUE")
    return dict(value.partition("=")[::2] for value in values)


labels: Decorator = click.option(
    "--label",
    "labels",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_parse_labels,
    help="Repeatable.",
)
api_token_file: Decorator = click.option(
    "--api-token-file",
    type=PATH,
    metavar="FILE",
    help="The daemon's token.  [default: $XBATON_API_TOKEN]",
)


def remote(command: Command) -> Command:
    """Add the flags that say how to reach a daemon, and pass them on as `remote`."""

    @click.option(
        "--coordinator",
        metavar="URL",
        help="[default: $XBATON_COORDINATOR, or http://127.0.0.1:8470]",
    )
    @api_token_file
    @click.option(
        "--tls-ca", type=PATH, metavar="FILE", help="The authority that signed its certificate."
    )
    @wraps(command)
    def with_remote(
        coordinator: str | None, api_token_file: Path | None, tls_ca: Path | None, **rest: object
    ) -> None:
        from xbaton._cli.workflows.remote import talking_to

        with talking_to(coordinator, api_token_file, tls_ca) as daemon:
            command(remote=daemon, **rest)

    return with_remote


def merge_again(command: Command) -> Command:
    only = repeatable("--merge-only", "merge_only", "PATTERN", "Merge only such hosts or sources.")
    every = click.option("--merge", is_flag=True, help="Merge all, whatever was asked at first.")
    return every(only(command))
