"""The flags that several commands share, and shorthands for declaring others."""
# ruff: noqa: ANN401  Click passes values of any type.

import re
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbaton._cli.exits import fail
from xbaton_core.units import parse_duration_ms, parse_size_bytes

if TYPE_CHECKING:
    from xbaton_core.address import Address

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


class _LocalPath(click.Path):
    """Refuses a URL, which would otherwise be reported as a missing folder named `s3:`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isinstance(value, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", value):
            self.fail(f"{value} is a URL; download it, and give its path", param, ctx)
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path)

ADDRESS_FORMS = """\b
An ADDRESS is one of these. A PORT left out is 8471.
  w0:8471                       one host
  'node[01-64]:8471'            a range
  k8s://ml/app=train[:PORT]     the pods of a namespace that match a label selector
  slurm://4242[:PORT]           the nodes of a Slurm job, at the job's own port if it has one
  dns://train.ml.svc[:PORT]     every address of a name
  srv://_xbaton._tcp.train      the hosts and ports in SRV records
  @hosts.txt                    the hosts in a file"""


class _Quantity(click.ParamType):  # type: ignore[type-arg]  # Generic only in the newest Click.
    """A number with a unit. A time is passed on in milliseconds, and a size in bytes."""

    def __init__(self, name: str, parse: Callable[[str], int], *, allow_zero: bool) -> None:
        self.name, self._parse, self._allow_zero = name, parse, allow_zero

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not (number or self._allow_zero):
            self.fail(f"{value!r} must be more than 0", param, ctx)
        return number


# `click.option`, for each common kind of value.
time = partial(click.option, type=_Quantity("time", parse_duration_ms, allow_zero=True))
positive_time = partial(click.option, type=_Quantity("time", parse_duration_ms, allow_zero=False))
size = partial(click.option, type=_Quantity("size", parse_size_bytes, allow_zero=True))
positive_size = partial(click.option, type=_Quantity("size", parse_size_bytes, allow_zero=False))
count = partial(click.option, type=click.IntRange(0), metavar="N")
file = partial(click.option, type=PATH, metavar="FILE")
folder = partial(click.option, type=PATH, metavar="DIR")
named = partial(click.option, metavar="NAME")
url = partial(click.option, metavar="URL")
switch = partial(click.option, is_flag=True)

job_budget = size(
    "--job-budget",
    "job_budget_bytes",
    help="End early before recording costs a process more memory; 0 lifts it.  [default: 250MB]",
)


def repeatable(name: str, parameter: str, metavar: str, help_text: str) -> Decorator:
    """Declare a flag that takes many values, one at a time or separated by commas."""

    def split(_: object, __: object, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(part.strip() for value in values for part in value.split(",") if part.strip())

    option = partial(click.option, multiple=True, callback=split)
    return option(name, parameter, metavar=metavar, help=help_text)


def parse_address(flag: str, text: str, *, any_port: bool = False) -> "Address":
    from xbaton_core.address import Address

    try:
        return Address.parse(text, any_port=any_port)
    except ValueError as error:
        fail(f"{flag}: {error}")


def _labels(_: object, __: object, values: tuple[str, ...]) -> dict[str, str]:
    if bad := next((value for value in values if "=" not in value), None):
        raise click.BadParameter(f"{bad!r} is not NAME=VALUE")
    return dict(value.partition("=")[::2] for value in values)


labels: Decorator = click.option(
    "--label", "labels", metavar="NAME=VALUE", multiple=True, callback=_labels, help="Repeatable."
)
socket: Decorator = click.option(
    "--socket",
    type=PATH,
    metavar="PATH",
    envvar="XBATON_SOCKET",
    help="Where the job's processes meet the agent.  [default: $XBATON_SOCKET, or one in /tmp]",
)
as_json = switch("--json", "as_json", help="Print JSON, and nothing else.")
verify = switch("--verify", help="Parse every event, not only the framing.")
api_token_file = file("--api-token-file", help="The daemon's token.  [default: $XBATON_API_TOKEN]")
targets = repeatable(
    "--target", "targets", "HOST:PORT", "A JAX or TensorFlow profiler server. Repeatable."
)
quota = partial(positive_size, "--quota", "quota_bytes", help="The most that the spool may hold.")


fetch = click.option(
    "--fetch",
    type=click.Choice(["all", "suspects", "none"], case_sensitive=False),
    default="all",
    help="Which traces to bring. The rest stay on agents; findings cover all.  [default: all]",
)


def gather_choices(command: Command) -> Command:
    """Add the flags that choose what a `gather` fetches and merges."""
    only = repeatable("--only", "only", "PATTERN", "Of what --fetch left, bring only such sources.")
    merge = switch("--merge", help="Merge all, whatever was asked at first.")
    some = repeatable("--merge-only", "merge_only", "PATTERN", "Merge only such hosts or sources.")
    return only(merge(some(command)))


def security(command: Command) -> Command:
    """Add the token and TLS flags, and pass them on as `security`."""

    @file("--token-file", help="The agents' token.  [default: $XBATON_TOKEN]")
    @file("--tls-cert", help="This side's certificate (PEM).")
    @file("--tls-key", help="That certificate's key (PEM).")
    @file("--tls-ca", help="Accept only peers that this authority signed.")
    @wraps(command)
    def with_security(token_file: Path | None, **rest: Any) -> None:
        from xbaton_core.rpc.security import Security
        from xbaton_core.rpc.tokens import read_token

        tls_files = [rest.pop(name) for name in ("tls_cert", "tls_key", "tls_ca")]
        command(security=Security(read_token(token_file), *tls_files), **rest)

    return with_security


def connection(command: Command) -> Command:
    """Add the flags that say how to connect to hosts, and pass them on as `connection`."""

    @positive_time(
        "--host-timeout", default="10s", help="Give up on a host that is silent this long."
    )
    @switch("--use-proxy", help="Honour proxy variables, which are else ignored.")
    @security
    @named("--tls-server-name", help="The name in the agents' certificates, if not their address.")
    @wraps(command)
    def wrapper(
        host_timeout: int, use_proxy: bool, tls_server_name: str | None, **rest: Any
    ) -> None:
        from xbaton._engine.links.link import ConnectionSettings

        settings = ConnectionSettings(
            rest.pop("security"), tls_server_name, use_proxy, timeout_s=host_timeout / 1000
        )
        command(connection=settings, **rest)

    return wrapper


def remote(command: Command) -> Command:
    """Add the flags that say how to connect to a daemon, and pass its client on as `remote`."""

    @url("--coordinator", help="[default: $XBATON_COORDINATOR, or http://127.0.0.1:8470]")
    @api_token_file
    @file("--tls-ca", help="The authority that signed its certificate.")
    @wraps(command)
    def with_remote(
        coordinator: str | None, api_token_file: Path | None, tls_ca: Path | None, **rest: object
    ) -> None:
        from xbaton._cli.workflows.remote import talking_to

        with talking_to(coordinator, api_token_file, tls_ca) as daemon:
            command(remote=daemon, **rest)

    return with_remote
