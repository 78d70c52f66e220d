"""Gymnasium tasks, as courts of one agent."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from lit_tennis.core.errors import UserError, require, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs import making
from lit_tennis.envs.base import BatchedEnv, Outcome, Task
from lit_tennis.policy.layouts import flattened, layout_of

NUMBERS = ("a reward", "`terminated`", "`truncated`")


class GymnasiumEnv(BatchedEnv):
    def __init__(self, envs: Sequence[gymnasium.Env], seeds: Sequence[int], solved_score: float | None) -> None:
        super().__init__(len(envs), agents=1, spaces=spaces_of(envs[0]), solved_score=solved_score)
        self.envs, self.action_box = envs, envs[0].action_space
        self.observation = np.zeros((len(envs), 1, self.spaces.observation_size), np.float32)
        self.vector_shape = (self.spaces.observation_size,) if _is_vector(envs[0].observation_space) else None
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.unused_seeds = dict(enumerate(seeds))

    def restart(self, mask: np.ndarray) -> np.ndarray:
        for court in np.flatnonzero(mask).tolist():
            result = self.envs[court].reset(seed=self.unused_seeds.pop(court, None))
            require(
                isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None),
                "the task's `reset` must return (observation, info), as Gymnasium has it",
            )
            self._see(court, result[0])
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        # A narrower type rounds to the nearest, which its own bounds contain.
        action = action.astype(self.action_box.dtype).reshape(-1, *self.action_box.shape or ())
        reward, ends = np.empty((self.courts, 1), np.float32), np.empty((2, self.courts), bool)
        for court, env in enumerate(self.envs):
            observation, *numbers, info = env.step(action[court, ...])
            require(
                len(numbers) == 3, "the task's `step` must return (observation, reward, terminated, truncated, info)"
            )
            self._see(court, observation)
            reward[court], ends[0, court], ends[1, court] = map(self._one_number, numbers, NUMBERS)
            if (ends[0, court] or ends[1, court]) and (success := (info or {}).get("is_success")) is not None:
                self._successes[court] = self._one_number(success, "`is_success`")
        return Outcome(self.observation.copy(), reward, *ends)

    def _see(self, court: int, observation: Any) -> None:
        if not (isinstance(observation, np.ndarray) and observation.shape == self.vector_shape):
            name = f"on court {court} after frame {self.frames_played:,}, the task's observation"
            observation = flattened(self.spaces.observation_layout or {}, observation, name)
            require(observation.ndim == 1, f"{name} has more axes than its observation_space")
        self.observation[court, 0] = observation

    def _one_number(self, value: Any, name: str) -> float:
        try:
            return float(value.item() if hasattr(value, "item") else value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"the task gave {name} of {value!r} after frame {self.frames_played:,}: it must be one number."
            ) from error

    def close(self, *, raise_if_closed: bool = True) -> None:
        for env in self.envs:
            env.close()
        super().close(raise_if_closed=raise_if_closed)


@dataclass
class Gymnasium(Task):
    """Any Gymnasium task with bounded, continuous actions, and observations that are not images.

    Args:
        id: An id such as `Pendulum-v1`, or `my_module:name` for a class, a function, or an id that it registers.
        courts: How many copies each worker trains on.
        solved_score: The mean return over 100 episodes that solves the task. By default its own, if it has one.
        options: Keyword arguments for `gymnasium.make`, or for the class or function.
        one_at_a_time: Whether a second copy would wait for the first to close, as when each holds a lock.
        wrappers: From the innermost, each as `Name` or `Name: {argument: value}`. Your own is `my_module.Name`.
    """

    id: str
    courts: int = 1
    solved_score: float | Literal["own"] | None = "own"
    options: dict[str, Any] | None = None
    one_at_a_time: bool = False
    wrappers: list[str | dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 10_000)
        for wrapper in self.wrappers or ():
            making.parts_of(wrapper)
        self._maker: making.Maker | None = None

    def use(self, source: making.Maker | gymnasium.Env) -> Self:
        """Play this class, function or environment, whether or not `id` could import it."""
        if isinstance(source, gymnasium.Env):
            self._maker, self.courts, self.one_at_a_time = lambda: _Borrowed(source), 1, True
        else:
            self._maker = source
        return self

    def make(self, seeds: Sequence[int]) -> GymnasiumEnv:
        with ExitStack() as opened:  # so that a failure releases whatever the earlier copies hold
            envs = [opened.enter_context(self.make_one()) for _ in seeds]
            making.warn_of_own_statistics(envs[0])
            own = envs[0].spec.reward_threshold if envs[0].spec else None
            env = GymnasiumEnv(envs, seeds, own if self.solved_score == "own" else self.solved_score)
            opened.pop_all()
        return env

    def make_one(self, *, to_render: bool = False) -> gymnasium.Env:
        maker = self._maker or making.find_maker(self.id)
        env = making.make_env(self.id, maker, self.options or {}, to_render=to_render)
        for wrapper in self.wrappers or ():
            env = making.wrapped(env, wrapper)
        return env


class _Borrowed(gymnasium.Wrapper):
    def close(self) -> None:
        """It is its owner's to close."""


def name_of(source: making.Maker | gymnasium.Env) -> str:
    """For the record. The name of an instance is one that cannot be imported, since it cannot be made again."""
    if isinstance(source, gymnasium.Env):
        return f"__main__:<{source.spec.id if source.spec else type(source.unwrapped).__name__}>"
    require(
        callable(source),
        f"a task is an id, or a Gymnasium environment or its class or function, and not a {type(source).__name__}",
    )
    name = getattr(source, "__qualname__", f"<{type(source).__name__}>")
    return f"{'__main__' if '<' in name else source.__module__}:{name}"


def spaces_of(env: gymnasium.Env) -> Spaces:
    seen, acted = env.observation_space, env.action_space
    if not (isinstance(acted, Box) and np.issubdtype(acted.dtype, np.floating)):
        raise UserError(f"data.task: the task acts in {acted}, but TD3 and D4PG need continuous actions (a Box)")
    layout = layout_of(seen)
    require(
        not _has_image(seen),
        "data.task: the task observes images, which are not supported yet. Give it a vector of the state. "
        "If they are small, or are no images, add the wrapper FlattenObservation.",
    )
    low, high = (tuple(bound.ravel().tolist()) for bound in (acted.low, acted.high))
    return Spaces(int(flatdim(seen)), low, high, None, env.metadata.get("game"), layout, layout_of(acted))


def _is_vector(space: gymnasium.Space) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1


def _has_image(space: gymnasium.Space) -> bool:
    """Bytes in rows and columns, or a large grid of shades, or a grid with channels."""
    if isinstance(space, Dict | Tuple):
        return any(map(_has_image, space.values() if isinstance(space, Dict) else space))
    if not isinstance(space, Box) or len(space.shape) < 2:
        return False
    is_grid, is_shades = sorted(space.shape)[-2] >= 8, (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
    is_bytes = space.dtype == np.uint8 and (space.high == 255).all()
    return bool(is_bytes or (is_grid and (len(space.shape) > 2 or (is_shades and math.prod(space.shape) >= 1024))))
