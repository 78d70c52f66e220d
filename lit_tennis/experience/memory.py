"""One estimate of the memory that a run needs, so that one that cannot fit is refused before it starts."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from lit_tennis.core.errors import UserError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Need(NamedTuple):
    bytes: float
    what: str
    settings: str
    on_device: bool = False
    """Whether it lies on the learner's device, and not always with the CPU."""


def require_room(needs: list[Need], device: torch.device, processes: int) -> None:
    """`needs` are those of each of the processes on this machine."""
    on_gpu = [need for need in needs if need.on_device and device.type == "cuda"]
    in_main = [need for need in needs if need not in on_gpu]
    _require_room(in_main, processes, _main_memory(), "this machine has")
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        _require_room(in_main, 1, limit - psutil.Process().memory_info().vms, "`ulimit -v` leaves this process")
    if on_gpu:
        _require_room(on_gpu, 1, torch.cuda.mem_get_info(device)[1], "the GPU has")


def _require_room(needs: list[Need], copies: int, memory: int, place: str) -> None:
    if (total := copies * sum(need.bytes for need in needs)) > memory:
        largest = max(needs)
        raise UserError(
            f"this run needs about {total / 1e9:,.1f} GB, and {place} {memory / 1e9:,.1f} GB. "
            f"Most of it is for {largest.what}: lower {largest.settings}."
        )


def _main_memory() -> int:
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        return min(int(CONTAINER_LIMIT.read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total
