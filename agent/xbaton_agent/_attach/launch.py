"""Getting the hook into a job's processes, through the PYTHONPATH that they all inherit."""

import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from socket import AF_UNIX, SOCK_NONBLOCK, SOCK_SEQPACKET, socket

from xbaton_agent._hook.wire import SOCKET_VARIABLE

_PACKAGE = Path(__file__).parents[1]
_BOOT = _PACKAGE / "_hook" / "boot"


def hooked_environment(base: Mapping[str, str], path_of_socket: Path | None) -> dict[str, str]:
    # An empty entry would mean the current folder, so none is added.
    entries = base["PYTHONPATH"].split(os.pathsep) if base.get("PYTHONPATH") else []
    path = [str(_BOOT), *(entry for entry in entries if entry != str(_BOOT))]
    environment = {**base, "PYTHONPATH": os.pathsep.join(path)}
    if named := path_of_socket or base.get(SOCKET_VARIABLE):
        environment[SOCKET_VARIABLE] = str(Path(named).absolute())  # The job may change folder.
    return environment


def is_listening(path: str) -> bool:
    """Whether an agent takes connections on a socket. This never waits."""
    with socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK) as probe:
        try:
            return probe.connect_ex(path) in (0, errno.EAGAIN)
        except OSError:  # The path is too long.
            return False


def copy_hook(folder: Path) -> None:
    """Copy the hook to a folder that any user can put on PYTHONPATH, without xbaton installed."""
    library = folder / "lib" / _PACKAGE.name
    modules = [path for path in _BOOT.parent.rglob("*.py") if path.parent != _BOOT]
    modules.append(_PACKAGE / "__init__.py")
    copies = {library / path.relative_to(_PACKAGE): path for path in modules}
    # A job may be starting from the folder, so copy these entry points last, and each atomically.
    copies |= {folder / name: _BOOT / name for name in ("run", "sitecustomize.py")}
    for inner in sorted({library.parent, *(copy.parent for copy in copies)}):
        if not inner.is_dir():
            inner.mkdir(parents=True)
            inner.chmod(0o755)
    for copy, original in copies.items():
        shutil.copyfile(original, hidden := copy.with_name(f".{copy.name}.part"))
        hidden.chmod(0o644 if copy.suffix else 0o755)
        hidden.replace(copy)
