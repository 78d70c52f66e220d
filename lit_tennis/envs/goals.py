"""Tasks that say what any goal would have paid, as Gymnasium-Robotics' and Stable-Baselines3's GoalEnv do."""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from lit_tennis.core.errors import UserError, first_line
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.envs.making import is_borrowed
from lit_tennis.envs.pictures import is_picture

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A formula maps achieved and desired goals, each [rows, size], to a number for each row."""
LEAST_BATCH = 8  # fewer rows go one at a time, since a formula may take them for the values of one goal


class Unfit(UserError):
    """This says why the reward for another goal cannot be known."""


class Goals:
    """These are one task's formulas. A call may change the task, so they come from a copy that is not in play."""

    def __init__(self, layers: list[Any], space: Dict) -> None:
        """`layers` are its wrappers, from the outermost, and then itself."""
        self.layers, self.space = layers, space
        self.terminated: Formula | None = None

    def set_apart(self) -> None:
        """Take the formulas from the layers, or raise `Unfit`. A borrowed environment will play, so it is copied."""
        parts = self.space[ACHIEVED], self.space[DESIRED]
        if not all(isinstance(part, Box | MultiBinary) and part.shape == parts[0].shape for part in parts):
            raise Unfit(f"{ACHIEVED} and {DESIRED} are not two arrays of one shape")
        if is_picture(parts[0]):
            raise Unfit("its goals are pictures")
        methods = {
            name: getattr(layer, name)
            for layer in reversed(self.layers)
            for name in ("compute_reward", "compute_terminated")
            if hasattr(layer, name)
        }
        depth = next(place for place, layer in enumerate(self.layers) if hasattr(layer, "compute_reward"))
        rewrites = [each.reward for each in reversed(self.layers[:depth]) if isinstance(each, gymnasium.RewardWrapper)]
        try:
            own = copy.deepcopy((methods, rewrites)) if is_borrowed(self.layers[0]) else (methods, rewrites)
        except Exception as error:  # any object may refuse, with an error of its own
            raise Unfit(f"the environment cannot be copied ({first_line(error)}). Pass its class instead") from error
        self._methods, self._rewrites = own

    def try_out(self, achieved: np.ndarray, desired: np.ndarray) -> None:
        """Find from these goals how the formulas take their rows, or raise `Unfit`."""
        self._reward = self._formula("compute_reward", achieved, desired)
        if "compute_terminated" in self._methods:
            with suppress(NotImplementedError):
                self.terminated = self._formula("compute_terminated", achieved, desired)

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        reward = self._reward(achieved, desired)
        for rewrite in self._rewrites:
            values, places = np.unique(reward, return_inverse=True)
            reward = np.array([float(rewrite(value)) for value in values])[places]
        return reward

    def _formula(self, name: str, *trial: np.ndarray) -> Formula:
        """It takes all rows at once, if that gives what one row at a time does."""
        method, spaces = self._methods[name], (self.space[ACHIEVED], self.space[DESIRED])

        def formula(least_batch: float) -> Formula:
            def of_rows(*goals: np.ndarray) -> np.ndarray:
                count, info = len(goals[0]), _NoInfo(name)
                own = [
                    rows.astype(of.dtype).reshape(count, *of.shape or ())
                    for rows, of in zip(goals, spaces, strict=True)
                ]
                values = method(*own, info) if count >= least_batch else [*map(method, *own, [info] * count)]
                if not np.isfinite(values := np.asarray(values, float).reshape(count)).all():
                    raise Unfit(f"{name} gave a value that is not finite")
                return values

            return of_rows

        singly, at_once = formula(np.inf), formula(LEAST_BATCH)
        expected, found = _attempt(singly, *trial), _attempt(at_once, *trial)
        if isinstance(expected, Unfit) or (isinstance(expected, NotImplementedError) and name != "compute_reward"):
            raise expected
        if isinstance(expected, Exception):
            if isinstance(found, Exception):
                raise Unfit(f"{name} fails on a copy of the task that is not in play ({first_line(expected)})")
            singly, expected = formula(1), found  # it takes nothing but batches
        if not np.allclose(singly(*(each[::-1] for each in trial))[::-1], expected):
            raise Unfit(f"{name} depends on more than its arguments")
        return (
            at_once
            if found is not expected and isinstance(found, np.ndarray) and np.allclose(found, expected)
            else singly
        )


def goals_of(env: Any) -> Goals | None:
    """Return those of a Gymnasium Env or VectorEnv, if it has them."""
    space = env.single_observation_space if hasattr(env, "num_envs") else env.observation_space
    if not (isinstance(space, Dict) and {ACHIEVED, DESIRED} <= set(space.keys())):
        return None
    layers = list(_layers(env))
    return Goals(layers, space) if any(hasattr(layer, "compute_reward") for layer in layers) else None


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from _layers(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from _layers(env.envs[0])
    elif isinstance(env, AsyncVectorEnv):  # its own are in other processes
        with closing(env.env_fns[0]()) as own:
            own.reset(seed=0)
            yield from _layers(own)


def _attempt(formula: Formula, *goals: np.ndarray) -> np.ndarray | Exception:
    try:
        return formula(*goals)
    except Exception as error:
        return error


class _NoInfo(dict):
    """This stands for a step's `info`, which is not stored. A formula that read it would go wrong in silence."""

    def __init__(self, reader: str) -> None:
        self.reader = reader

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unfit(f"{self.reader} reads `info`, which is not stored. Put what it needs in {ACHIEVED}")

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = pop = _refuse
