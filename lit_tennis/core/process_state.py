"""We run within other people's programs, and leave a process's shared state as we found it."""

import logging
import multiprocessing
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path


@contextmanager
def as_found() -> Iterator[None]:
    """Restore the process's shared state after a run, which seeds every generator, and whose task may do anything."""
    import numpy as np
    import torch  # which `compare` has no need of

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        gpus = range(torch.cuda.device_count() * torch.cuda.is_initialized())
        for context in (chdir(Path.cwd()), environment_kept(), warnings.catch_warnings(), start_method_kept()):
            stack.enter_context(context)
        stack.enter_context(torch.random.fork_rng(gpus))
        yield


@contextmanager
def start_method_kept() -> Iterator[None]:
    """Restore the start method of multiprocessing, which TorchRL sets for the whole process."""
    before = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


@contextmanager
def environment_kept() -> Iterator[None]:
    before = os.environ.copy()
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def replaced(owner: object, **attributes: object) -> Iterator[None]:
    """Give an object other attributes for a while."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own |= attributes
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own |= before


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Round tiny numbers to zero. Adam's moments and a critic's probabilities decay into them, and slow a CPU down."""
    import torch

    was_flushing = sys.float_info.min / 2 == 0  # torch has no call that says
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


@contextmanager
def environment_defaults(defaults: dict[str, str]) -> Iterator[None]:
    missing = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            os.environ.pop(name, None)


@contextmanager
def logging_from(level: int, *names: str) -> Iterator[None]:
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield
