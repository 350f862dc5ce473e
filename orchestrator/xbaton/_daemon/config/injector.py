"""The `injector` section, which makes the daemon Kubernetes' admission webhook."""

from typing import Annotated

from pydantic import AfterValidator, Field

from xbaton._daemon.config.values import Listener, LocalPath, Size
from xbaton._discovery.queries import AGENT_PORT
from xbaton._inject import checks
from xbaton._model.options.fields import Port, Text
from xbaton._model.options.models import Model


def _unprivileged(port: int) -> int:
    if port < 1024:
        raise ValueError("must be at least 1024, since the agent is not root")
    return port


_SecretName = Annotated[Text, AfterValidator(checks.secret_name)]


class InjectedSidecar(Model):
    """What the flags of `xbaton inject` set. The Secrets are in each pod's own namespace."""

    image: Annotated[Text, AfterValidator(checks.image_name)]
    image_pull_secrets: tuple[_SecretName, ...] = ()
    port: Annotated[Port, AfterValidator(_unprivileged)] = AGENT_PORT
    tls_secret: _SecretName | None = None
    quota: Size = Field(4 * 10**9, json_schema_extra={"default": "4GB"})
    memory: Annotated[Size, AfterValidator(checks.enough_memory)] = Field(
        2 << 30, json_schema_extra={"default": "2GiB"}
    )


class Injector(Model):
    listen: Listener
    cert_file: LocalPath
    key_file: LocalPath
    sidecar: InjectedSidecar
    allow_outside_stacks: bool = False
