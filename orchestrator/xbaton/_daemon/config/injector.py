"""The `injector` section, which makes the daemon Kubernetes' admission webhook."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from xbaton._daemon.config.values import Listener, LocalPath, Size
from xbaton._discovery.queries import AGENT_PORT
from xbaton._model.options.fields import Port, Text
from xbaton._model.options.models import Model

_MIN_MEMORY_BYTES = 256 << 20


def _image(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError(f"{text[:70]!r} is no image's name")
    return text


def _secret_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", text):
        raise ValueError(f"{text[:70]!r} is no Secret's name; use lower case, digits and -")
    return text


def _unprivileged(port: int) -> int:
    if port < 1024:
        raise ValueError("must be at least 1024, since the agent is not root")
    return port


def _enough_memory(size_bytes: int) -> int:
    if size_bytes < _MIN_MEMORY_BYTES:
        raise ValueError("the agent needs at least 256MiB")
    return size_bytes


_SecretName = Annotated[Text, AfterValidator(_secret_name)]


class InjectedSidecar(Model):
    """What the flags of `xbaton inject` set. The Secrets are in each pod's own namespace."""

    image: Annotated[Text, AfterValidator(_image)]
    image_pull_secrets: tuple[_SecretName, ...] = ()
    port: Annotated[Port, AfterValidator(_unprivileged)] = AGENT_PORT
    tls_secret: _SecretName | None = None
    quota: Size = Field(4 * 10**9, json_schema_extra={"default": "4GB"})
    memory: Annotated[Size, AfterValidator(_enough_memory)] = Field(
        2 << 30, json_schema_extra={"default": "2GiB"}
    )


class Injector(Model):
    listen: Listener
    cert_file: LocalPath
    key_file: LocalPath
    sidecar: InjectedSidecar
    allow_outside_stacks: bool = False
