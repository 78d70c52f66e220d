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
from lit_tennis.envs.pictures import is_picture

Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From achieved and desired goals, each [rows, size], to a number for each row."""

TRIAL_ROWS = 13
PLAIN_WRAPPERS = ("gymnasium.wrappers.common", "gymnasium.wrappers.vector.common", "lit_tennis.")


class Unfit(UserError):
    """Why the reward for another goal cannot be known."""


class Goals:
    """One task's formulas. They are only called, so they serve even after its environment has closed."""

    def __init__(self, layers: list[Any], space: Dict) -> None:
        """`layers` are its wrappers, from the outermost, and then itself."""
        self.layers, self.space = layers, space
        depth = next(place for place, layer in enumerate(layers) if hasattr(layer, "compute_reward"))
        self._rewrites = [each.reward for each in reversed(layers[:depth]) if isinstance(each, gymnasium.RewardWrapper)]
        self.meddlers = [type(each).__name__ for each in layers[:depth] if _may_meddle(each)]
        """The wrappers that may change a reward or a goal in a way that cannot be repeated."""
        self.terminated: Formula | None = None

    def try_out(self) -> None:
        """Find how its formulas take their rows, or raise `Unfit`. It comes before any other call."""
        parts = [copy.deepcopy(self.space[key]) for key in (ACHIEVED, DESIRED)]
        if not all(isinstance(part, Box | MultiBinary) and part.shape == parts[0].shape for part in parts):
            raise Unfit(f"{ACHIEVED} and {DESIRED} are not two arrays of one shape")
        if is_picture(parts[0]):
            raise Unfit("its goals are pictures")
        parts[0].seed(0)
        achieved, desired = np.reshape([parts[0].sample() for _ in range(2 * TRIAL_ROWS)], (2, TRIAL_ROWS, -1))
        desired[::2] = achieved[::2]
        self._reward = self._formula("compute_reward", achieved, desired)
        if any(hasattr(layer, "compute_terminated") for layer in self.layers):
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
        method = next(getattr(layer, name) for layer in self.layers if hasattr(layer, name))

        def formula(call: Callable[..., Any]) -> Formula:
            def of_rows(*goals: np.ndarray) -> np.ndarray:
                spaces = (self.space[ACHIEVED], self.space[DESIRED])
                own = [
                    rows.astype(of.dtype).reshape(-1, *of.shape or ()) for rows, of in zip(goals, spaces, strict=True)
                ]
                values = np.asarray(call(*own, _NoInfo(name)), float).reshape(len(goals[0]))
                if not np.isfinite(values).all():
                    raise Unfit(f"{name} gave a value that is not finite")
                return values

            return lambda *goals: of_rows(*goals) if len(goals[0]) else np.zeros(0)

        singly = formula(lambda achieved, desired, info: [*map(method, achieved, desired, [info] * len(achieved))])
        at_once = formula(method)
        expected, found = (_attempt(each, *trial) for each in (singly, at_once))
        if isinstance(expected, np.ndarray):
            return at_once if isinstance(found, np.ndarray) and np.allclose(found, expected) else singly
        if isinstance(expected, Unfit) or (isinstance(expected, NotImplementedError) and name != "compute_reward"):
            raise expected
        if isinstance(found, np.ndarray):
            return at_once
        raise Unfit(f"{name} fails before any reset, on goals from its own space ({first_line(expected)})")


def goals_of(env: Any) -> Goals | None:
    """Of a Gymnasium Env or VectorEnv, if it has them."""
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
            yield from _layers(own)


def _may_meddle(layer: Any) -> bool:
    known = gymnasium.ActionWrapper, gymnasium.RewardWrapper, SyncVectorEnv, AsyncVectorEnv
    return not (isinstance(layer, known) or type(layer).__module__.startswith(PLAIN_WRAPPERS))


def _attempt(formula: Formula, *goals: np.ndarray) -> np.ndarray | Exception:
    try:
        return formula(*goals)
    except Exception as error:
        return error


class _NoInfo(dict):
    """Stands for a step's `info`, which is not stored. A formula that reads it would go wrong without an error."""

    def __init__(self, reader: str) -> None:
        self.reader = reader

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unfit(f"{self.reader} reads `info`, which is not stored. Put what it needs in {ACHIEVED}")

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = pop = _refuse
