"""What the copies of an environment have in common. Threads would change it in any order."""

import hashlib
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import cloudpickle
import numpy as np
import torch

LIBRARIES = {"gymnasium", "pettingzoo", "lit_tennis", *sys.stdlib_module_names}  # their classes keep no state of play


def global_generators() -> tuple[Any, ...]:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False)), torch.get_rng_state().numpy().tobytes()


class SharedState:
    """The attributes of their classes, the globals that their code names, and the objects that two copies hold."""

    def __init__(self, envs: Sequence[Any]) -> None:
        first, second = (
            {id(each): each for layer in _layers(env) for each in vars(layer).values()} for env in envs[:2]
        )
        self._held = [first[key] for key in first if key in second]
        self._classes = [cls for layer in _layers(envs[0]) for cls in type(layer).__mro__]
        self._digest()  # the first pickling leaves notes on some classes
        self._at_first = self._digest()

    def may_have_changed(self) -> bool:
        """What cannot be read, such as a socket or a lock, may have."""
        return self._at_first is None or self._digest() != self._at_first

    def _digest(self) -> bytes | None:
        digest, modules = hashlib.sha256(), {cls.__module__ for cls in self._classes} & set(sys.modules)
        with ExitStack() as registered:
            # A class that is pickled by value takes its attributes along, and the globals that its methods name.
            for name in modules - cloudpickle.list_registry_pickle_by_value():
                if name.partition(".")[0] not in LIBRARIES:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
            try:
                shared = self._classes, self._held
                digest.update(cloudpickle.dumps(shared, buffer_callback=lambda array: digest.update(array.raw())))
            except Exception:  # any object may refuse, with an error of its own
                return None
        return digest.digest()


def _layers(env: Any) -> Iterator[Any]:
    """Its wrappers, from the outermost, and then itself."""
    while hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env", vars(env).get("aec_env"))
