"""Parsing and printing `host:port` addresses."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^\[\]]*)):(?P<port>[^:\]]*)")
_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, *, any_port: bool = False) -> Self:
        """Read `host:port`, or raise ValueError. `any_port` admits port 0, for listeners."""
        scheme, _, rest = text.strip().rpartition("://")
        if scheme.lower() not in ("", "grpc"):
            raise ValueError(f"{text!r} starts with {scheme}://; write it as host:port")
        match = _HOST_AND_PORT.fullmatch(rest.removesuffix("/"))
        if not match:
            raise ValueError(f"{text!r} has no port; write it as host:port, such as w0:8471")
        host, port = match["ipv6"] or match["host"].lower(), match["port"]
        if ":" in host and not match["ipv6"]:
            raise ValueError(f"{text!r} is ambiguous; put IPv6 in brackets, such as [::1]:8471")
        if not re.fullmatch(r"[0-9]{1,5}", port) or not (0 if any_port else 1) <= int(port) < 2**16:
            raise ValueError(f"{text!r} has the port {port!r}; a port is a number from 1 to 65535")
        if match["ipv6"]:
            try:
                host = str(ipaddress.IPv6Address(host))
            except ValueError:
                raise ValueError(f"{text!r} has no valid IPv6 address in its brackets") from None
        elif not _HOST_NAME.fullmatch(host):
            raise ValueError(f"{text!r} has no valid host name; write it as host:port")
        return cls(host, int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
