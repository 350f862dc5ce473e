from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, TypeVar

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, print_result, say

T = TypeVar("T")

_DEFAULT_PORT = 8471


def _secret_name(_: object, __: object, name: str | None) -> str | None:
    from xbaton._inject.checks import secret_name

    try:
        return None if name is None else secret_name(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _require(flag: str, check: Callable[[T], T], value: T) -> None:
    try:
        check(value)
    except ValueError as error:
        fail(f"{flag}: {error}")


_secret = partial(flags.named, callback=_secret_name)


@click.command(short_help="Add the agent as a sidecar to a Kubernetes manifest.")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--image",
    metavar="IMAGE",
    envvar="XBATON_IMAGE",
    help="As built from deploy/Dockerfile.  [default: $XBATON_IMAGE, or xbaton:VERSION]",
)
@flags.repeatable(
    "--container",
    "containers",
    "NAME",
    "The job's container. Repeatable.  [default: those with a GPU or TPU, or else the first]",
)
@click.option(
    "--pythonpath",
    metavar="VALUE",
    help="The job image's own PYTHONPATH, or ''. Its command is then left as it is.",
)
@click.option(
    "--port",
    type=click.IntRange(1024, 65535),
    metavar="PORT",
    help=f"The agent's.  [default: {_DEFAULT_PORT}, or another if the job may use that]",
)
@flags.targets
@_secret("--token-secret", default="xbaton-agent", help="The Secret with the agents' `token`.")
@_secret("--tls-secret", help="A Secret with tls.crt, tls.key and ca.crt, for mutual TLS.")
@flags.quota(default="4GB")
@flags.positive_size("--memory", "memory_bytes", default="2GiB", help="The sidecar's memory limit.")
@click.option(
    "--outside-stacks",
    type=click.Choice(["same-user", "ptrace"]),
    help="Let py-spy read a stuck job: as the job's user, or as root with SYS_PTRACE.",
)
def inject(
    *,
    file: BinaryIO,
    image: str | None,
    containers: tuple[str, ...],
    pythonpath: str | None,
    port: int | None,
    targets: tuple[str, ...],
    memory_bytes: int,
    outside_stacks: str | None,
    **rest: Any,  # noqa: ANN401  The other flags are named after the fields of Sidecar.
) -> None:
    """Print the manifests in FILE with the agent and the hook added to each pod.

    FILE is YAML or JSON, or - for standard input. It may hold Kubernetes' own workloads, a JobSet,
    PyTorchJob, MPIJob, LeaderWorkerSet, RayCluster, RayJob or Volcano Job, a TrainJob with its
    runtime, or any other kind with a pod template. Injecting twice changes nothing.

    \b
    xbaton inject job.yaml --image IMAGE | kubectl apply -f -
    """
    from xbaton._inject.checks import enough_memory, image_name
    from xbaton._inject.choices import Choices
    from xbaton._inject.documents import ManifestFile
    from xbaton._inject.pod import ManifestError
    from xbaton._inject.rights import OutsideStacks
    from xbaton._inject.sidecar import Sidecar
    from xbaton._inject.workloads import Injection

    if image is not None:
        _require("--image", image_name, image)
    _require("--memory", enough_memory, memory_bytes)
    addresses = tuple(str(flags.parse_address("--target", text)) for text in targets)
    sidecar = Sidecar(
        image,
        port or _DEFAULT_PORT,
        addresses,
        memory_bytes=memory_bytes,
        outside_stacks=OutsideStacks(outside_stacks) if outside_stacks else None,
        **rest,
    )
    injection = Injection(Choices(sidecar, containers, pythonpath, is_port_fixed=bool(port)))
    origin = getattr(file, "name", "<stdin>")
    try:
        manifests = ManifestFile(file.read())
        injection.apply(manifests.documents)
        text = manifests.render()
    except ManifestError as error:
        fail(f"{origin}: {error}")
    except RecursionError:
        fail(f"{origin}: it is nested too deeply, or an anchor holds itself")
    for warning in injection.warnings:
        say("warning", warning)
    if manifests.lost_layout:
        loss = "that object has its anchors written out, and no comments"
        say("note", f"an anchor was in the way, so {loss}")
    print_result(text.removesuffix("\n"))
    raise SystemExit(Exit.PARTIAL if injection.is_partial else Exit.COMPLETE)
