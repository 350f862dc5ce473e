"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from xbaton._units import parse_duration_ms, parse_size_bytes


def _parser(parse: Callable[[str], int], least: int) -> Callable[[str], int]:
    def checked(text: str) -> int:
        try:
            value = parse(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        if value < least:
            raise typer.BadParameter(f"{text!r} must be more than 0")
        return value

    return checked


def duration(name: str, help_text: str, *, least_ms: int = 0) -> Any:  # noqa: ANN401
    """A flag written like `2s`, whose value is milliseconds."""
    parser = _parser(parse_duration_ms, least_ms)
    return typer.Option(name, parser=parser, metavar="TIME", help=help_text)


def size(name: str, help_text: str) -> Any:  # noqa: ANN401
    """A flag written like `500MB`, whose value is bytes."""
    return typer.Option(name, parser=_parser(parse_size_bytes, 1), metavar="SIZE", help=help_text)


def default(text: str) -> int:
    """A default for one of the above. It is parsed too, and `--help` shows it as written."""
    return cast("int", text)


def split_commas(values: list[str] | None) -> tuple[str, ...]:
    return tuple(
        part.strip() for value in values or () for part in value.split(",") if part.strip()
    )


Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
Verify = Annotated[
    bool, typer.Option("--verify", help="Parse every event, not only the framing. Much slower.")
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The agents' shared token.  [default: $XBATON_TOKEN]"),
]
TlsCert = Annotated[
    Path | None, typer.Option(metavar="FILE", help="This side's certificate (PEM).")
]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="That certificate's key (PEM).")]
TlsCa = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Accept only peers with a certificate from this authority."),
]
