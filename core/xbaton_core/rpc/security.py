"""Credentials, checked before anything listens or connects."""

import ssl
from pathlib import Path

import grpc

from xbaton_core.address import Address
from xbaton_core.problems import Code, problem
from xbaton_core.rpc.tokens import TOKEN_VARIABLE
from xbaton_core.status import SetupError


class Security:
    """The token and TLS files of a client or a server. `ca` verifies the peer's certificate."""

    def __init__(
        self,
        token: str | None = None,
        certificate: Path | None = None,
        key: Path | None = None,
        ca: Path | None = None,
    ) -> None:
        if bool(certificate) != bool(key):
            raise SetupError(problem(Code.TLS_PAIR_INCOMPLETE))
        self.authorization = token and f"Bearer {token}"
        self.ca = ca
        self.tls_context = _client_context(certificate, key, ca)
        self._certificate, self._key, self._ca = (
            path.read_bytes() if path else None for path in (certificate, key, ca)
        )

    def server_credentials(self) -> grpc.ServerCredentials | None:
        if not (self._certificate and self._key):
            if self.ca:
                raise SetupError("--tls-ca needs the agent's own --tls-cert and --tls-key too")
            return None
        pair = (self._key, self._certificate)
        return grpc.ssl_server_credentials([pair], self._ca, bool(self.ca))

    def channel_credentials(self) -> grpc.ChannelCredentials | None:
        if not self.ca:
            if self._certificate:
                raise SetupError(problem(Code.TLS_CA_NEEDED))
            return None
        return grpc.ssl_channel_credentials(self._ca, self._key, self._certificate)

    def require_authentication(self, listen: Address) -> None:
        """Refuse to listen beyond loopback without a token or mutual TLS."""
        if not (listen.is_loopback or self.authorization or self.ca):
            raise SetupError(
                f"anyone who can reach {listen} could profile this host; give a token "
                f"(--token-file or {TOKEN_VARIABLE}), use mutual TLS (--tls-cert, --tls-key and "
                "--tls-ca), or pass --insecure"
            )


def _client_context(certificate: Path | None, key: Path | None, ca: Path | None) -> ssl.SSLContext:
    """Load the files with `ssl`, which unlike gRPC says what is wrong with them."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError as error:
        raise SetupError(f"{ca}: not a usable PEM certificate ({_cause(error)})") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise SetupError(
            f"{certificate} and {key}: not a PEM certificate with its own "
            f"unencrypted key ({_cause(error)})"
        ) from None
    return context


def _cause(error: OSError) -> str:
    reason = error.reason if isinstance(error, ssl.SSLError) else error.strerror
    return (reason or "no PEM data").lower().replace("_", " ")
