"""The Python API's error, and the names by which its messages call the command line's flags."""

from collections.abc import Iterable

from xbaton_core.text import printable

ARGUMENT_TERMS = {
    "--cap": "the limit for an open-ended capture",
    "--fetch suspects": 'fetch="suspects"',
    "--job-budget": "job_budget",
    "--memory-budget": "--memory-budget in `xbaton capture`",
    "--tls-ca": "tls_ca",
    "--tls-cert": "tls_cert",
    "--tls-key": "tls_key",
    "--tls-server-name": "tls_server_name",
    "--token-file": "`token`",
    "--wait": "`wait`",
}
_MAX_LINES = 5


class Error(Exception):
    """An argument is wrong, or nothing could be captured or analysed. The message says why."""

    __module__ = "xbaton"


def first_lines(texts: Iterable[str], prefix: str = "") -> list[str]:
    """Return a line for each of the first few texts, and one that counts the rest."""
    lines = [prefix + printable(text) for text in texts]
    if len(lines) > _MAX_LINES + 1:
        lines[_MAX_LINES:] = [f"{prefix}and {len(lines) - _MAX_LINES:,} more"]
    return lines
