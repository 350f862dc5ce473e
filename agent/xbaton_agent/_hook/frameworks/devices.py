"""Which GPUs this process uses. NVML cannot say, since in a container its process ids are not ours.

PyTorch, JAX and TensorFlow all work in a GPU's primary context, so the CUDA driver that they have
loaded is asked which of those exist. That also gives UUIDs, whatever CUDA_VISIBLE_DEVICES and the
device order are. These calls initialise nothing, need no context, touch no stream and release the
GIL. PyTorch's memory statistics would instead hold the GIL while they wait for its allocator.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOCAL_RANKS = ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")
_drivers: list[Any] = []


def gpus_in_use() -> list[str]:
    """Return UUIDs as NVML writes them. When in doubt, return none."""
    try:
        by_pytorch = _loaded("torch.cuda", "_initialized")
        if not (by_pytorch or _is_used_by_xla()):
            return []
        ctypes = sys.modules["ctypes"]
        if not _drivers:
            _drivers.append(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD))
        count, uuids = _contexts(ctypes, _drivers[0])
        indexes = _without_strays(list(uuids), count) if by_pytorch else uuids
        return [uuids[index] for index in indexes]
    except Exception:
        return []


def _loaded(module: str, name: str) -> Any:
    """Read a module's variable, without running a `__getattr__` that could import something."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _is_used_by_xla() -> bool:
    backends = _loaded("jax._src.xla_bridge", "_backends") or ()
    context = _loaded("tensorflow.python.eager.context", "_context")
    return "cuda" in backends or "gpu" in backends or bool(getattr(context, "_num_gpus", 0))


def _contexts(ctypes: Any, driver: Any) -> tuple[int, dict[int, str]]:
    """Return how many GPUs are visible, and the UUIDs of those with a context, by CUDA's index."""
    count, device, flags, is_active = (ctypes.c_int() for _ in range(4))
    uuid, pointer = ctypes.create_string_buffer(16), ctypes.byref
    _check(driver.cuDeviceGetCount(pointer(count)))
    uuids = {}
    for index in range(count.value):
        _check(driver.cuDeviceGet(pointer(device), index))
        _check(driver.cuDevicePrimaryCtxGetState(device, pointer(flags), pointer(is_active)))
        if is_active.value:
            _check(driver.cuDeviceGetUuid(uuid, device))
            text = uuid.raw.hex()
            uuids[index] = f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
    return count.value, uuids


def _without_strays(indexes: list[int], visible: int) -> list[int]:
    """A rank of PyTorch often makes a context on GPU 0, or on its neighbours', by accident."""
    local = next((os.environ[name] for name in _LOCAL_RANKS if name in os.environ), None)
    world = _loaded("torch.distributed.distributed_c10d", "_world")
    group = getattr(world, "default_pg", None)
    if visible == 1 or group is None or group.size() == 1:
        return indexes
    if len(indexes) == 1 and (indexes != [0] or local is None):
        return indexes
    if local is not None and int(local) in indexes:
        return [int(local)]
    others = [index for index in indexes if index]
    return others if len(others) == 1 else []


def _check(status: int) -> None:
    if status:
        raise OSError(f"CUDA error {status}")
