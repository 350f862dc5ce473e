"""Finding a process's rank, and whether it is only a launcher or a data loader."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

# The variables for rank, world size and ranks on this host, of torchrun, Open MPI, MPICH and Slurm.
# The first match wins, so a launcher is listed before those that may have started it.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
)


def rank_fields(
    from_framework: tuple[int, int] | None, variables: Mapping[str, str] = os.environ
) -> dict[str, int | None]:
    found = ([_number(variables.get(name, "")) for name in names] for names in _LAUNCHERS)
    rank, world_size, local = next((each for each in found if None not in each[:2]), [None] * 3)
    if from_framework and from_framework[1] != world_size:
        local = None  # The launcher's variables describe another group of processes.
    rank, world_size = from_framework or (rank, world_size)
    return {"rank": rank, "world_size": world_size, "local_world_size": local}


def is_launcher() -> bool:
    return "torch.distributed.launcher.api" in sys.modules and "LOCAL_RANK" not in os.environ


def is_data_loader() -> bool:
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(worker, "_worker_info", None) is not None


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
