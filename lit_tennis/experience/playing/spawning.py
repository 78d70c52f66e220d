"""A worker is a new interpreter. It must play the learner's task without running the user's script again."""

import multiprocessing
import os
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import cloudpickle
import gymnasium
import pettingzoo

from lit_tennis.core.describe import describe
from lit_tennis.core.guest import start_method_kept
from lit_tennis.envs import Task


@contextmanager
def spawning() -> Iterator[None]:
    """Python runs in each new process the script that `__main__` names, and looks in the working folder first."""
    script = patch.multiple(sys.modules["__main__"], __spec__=None, __file__=None, create=True)
    with start_method_kept(), script, patch.dict(os.environ, PYTHONSAFEPATH="1"):
        multiprocessing.set_start_method("spawn", force=True)
        yield


def by_value(value: object) -> tuple[Any, ...]:
    """For pickle, which would only name a script's or a notebook's classes."""
    return pickle.loads, (cloudpickle.dumps(value),)


class Names:
    """What a task may refer to by name: registered ids, and members of the user's script."""

    def __init__(self, task: Task) -> None:
        self.specs: list[dict[str, bytes]] = [{}, {}]
        for specs, registry in zip(self.specs, _registries(), strict=True):
            for name, spec in registry.items():
                with suppress(pickle.PicklingError, TypeError):  # it may well be no concern of this task's
                    specs[name] = cloudpickle.dumps(spec)
        named = [describe(task), *(spec.entry_point for each in _registries() for spec in each.values())]
        script = vars(sys.modules["__main__"])
        self.members = {name: script[name] for name in re.findall(r"__main__[.:](\w+)", str(named)) if name in script}

    def define(self) -> None:
        vars(sys.modules["__main__"]).update(self.members)
        for specs, registry in zip(self.specs, _registries(), strict=True):
            registry |= {name: pickle.loads(spec) for name, spec in specs.items()}


def _registries() -> list[dict[str, Any]]:
    return [gymnasium.registry, pettingzoo.parallel_registry]
