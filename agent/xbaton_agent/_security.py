"""Credentials, checked before anything listens or connects."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from xbaton_agent._address import Address
from xbaton_agent._status import SetupError
from xbaton_agent._tokens import TOKEN_VARIABLE


@dataclass(frozen=True, slots=True)
class Security:
    """One end's credentials. `ca` vouches for the other end."""

    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None
    ca: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key):
            raise SetupError("--tls-cert and --tls-key go together; give both")
        self.tls_context()

    @property
    def authorization(self) -> str | None:
        return self.token and f"Bearer {self.token}"

    def tls_context(self) -> ssl.SSLContext:
        """Load the files as a client would. Python names their faults, and gRPC does not."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except OSError as error:
            cause = _cause(error)
            raise SetupError(f"{self.ca}: not a usable PEM certificate ({cause})") from None
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password=b"")
        except OSError as error:
            raise SetupError(
                f"{self.certificate} and {self.key}: not a PEM certificate with its own "
                f"unencrypted key ({_cause(error)})"
            ) from None
        return context

    def server_credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.key):
            if self.ca:
                raise SetupError("--tls-ca needs the agent's own --tls-cert and --tls-key too")
            return None
        pair = (self.key.read_bytes(), self.certificate.read_bytes())
        return grpc.ssl_server_credentials([pair], _read(self.ca), bool(self.ca))

    def channel_credentials(self) -> grpc.ChannelCredentials | None:
        if not self.ca:
            if self.certificate:
                raise SetupError("--tls-cert needs --tls-ca too, to check the agents' certificates")
            return None
        return grpc.ssl_channel_credentials(
            _read(self.ca), _read(self.key), _read(self.certificate)
        )

    def require_closed(self, listen: Address) -> None:
        if not (listen.is_loopback or self.token or self.ca):
            raise SetupError(
                f"anyone who can reach {listen} could profile this host; give a token "
                f"(--token-file or {TOKEN_VARIABLE}), use mutual TLS (--tls-cert, --tls-key and "
                "--tls-ca), or pass --insecure"
            )


def _read(path: Path | None) -> bytes | None:
    return path.read_bytes() if path else None


def _cause(error: OSError) -> str:
    reason = error.reason if isinstance(error, ssl.SSLError) else error.strerror
    return (reason or "no PEM data").lower().replace("_", " ")
