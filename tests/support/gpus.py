"""GPUs that exist only as a file, behind a stand-in for NVIDIA's libraries. See the `gpus` fixture.

agent = cluster.agent(env=gpus.env)
gpus.set(1, pid=job.process.pid, **SLOWED)
"""

import itertools
import shutil
import subprocess
from pathlib import Path

from tests.support.forking import NEW_INTERPRETER

# Other keys: pid, error (NVML's code for every reading), blocks, init_error (on GPU 0),
# nvlinks_down and is_blackwell. NVLink's counts are those of each link.
HEALTHY = {
    "busy_percent": 98,
    "memory_bytes": 40 * 10**9,
    "sm_mhz": 1800,
    "max_sm_mhz": 1980,
    "memory_mhz": 2600,
    "power_mw": 690_000,
    "power_limit_mw": 700_000,
    "reasons": 0x4,
    "capped_ns": 10**12,
    "hot_ns": 10**12,
    "ecc_errors": 2,
    "pcie_generation": 5,
    "max_pcie_generation": 5,
    "pcie_lanes": 16,
    "max_pcie_lanes": 16,
    "pcie_replays": 500,
    "nvlinks": 4,
    "nvlink_errors": 70,
    "nvlink_recoveries": 3,
}
SLOWED = {"reasons": 0x48, "sm_mhz": 600, "power_mw": 300_000}
LOST = {"error": 15}

_serial_numbers = itertools.count(0xA0)


def build_libraries(folder):
    library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    shutil.copy(library, folder / "libcuda.so.1")
    return folder


class StandInGpus:
    """One host's GPUs."""

    def __init__(self, libraries, path, count=2):
        self.env = {"LD_LIBRARY_PATH": str(libraries), "STAND_IN_GPUS": str(path)} | NEW_INTERPRETER
        self._path = path
        self._gpus = [{"uuid": next(_serial_numbers), **HEALTHY} for _ in range(count)]
        self.uuids = [f"GPU-00000000-0000-0000-0000-{gpu['uuid']:012x}" for gpu in self._gpus]
        self.set(0)

    def set(self, index, **values):
        """Change a GPU at once. None makes a value unsupported."""
        self._gpus[index] |= values
        lines = [
            f"{number} {key} {value}\n"
            for number, gpu in enumerate(self._gpus)
            for key, value in gpu.items()
            if value is not None
        ]
        draft = self._path.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self._path)
