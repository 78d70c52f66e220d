"""Gymnasium tasks, as courts of one agent."""

import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from lit_tennis.core.errors import UserError, first_line, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome, Task

NUMBERS = ("a reward", "`terminated`", "`truncated`")
STATISTICS = re.compile(r"(^|_)(rms|running|moving)(_|$)|normali[sz]e|RunningMean", re.IGNORECASE)


class GymnasiumEnv(BatchedEnv):
    def __init__(
        self, envs: Sequence[gymnasium.Env], spaces: Spaces, seeds: Sequence[int], solved_score: float | None
    ) -> None:
        super().__init__(len(envs), agents=1, spaces=spaces, solved_score=solved_score)
        self.envs, self.action_box = envs, envs[0].action_space
        self.observation = np.zeros((len(envs), 1, spaces.observation_size), np.float32)
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.unused_seeds = dict(enumerate(seeds))

    def restart(self, mask: np.ndarray) -> np.ndarray:
        for court in np.flatnonzero(mask).tolist():
            self._see(court, self.envs[court].reset(seed=self.unused_seeds.pop(court, None))[0])
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        action = action.astype(
            self.action_box.dtype
        )  # a narrower type rounds to the nearest, which its own bounds contain
        reward, ends = np.empty((self.courts, 1), np.float32), np.empty((2, self.courts), bool)
        for court, env in enumerate(self.envs):
            observation, *numbers, _ = env.step(action[court, 0])
            self._see(court, observation)
            reward[court], ends[0, court], ends[1, court] = map(self._one_number, numbers, NUMBERS)
        return Outcome(self.observation.copy(), reward, *ends)

    def _see(self, court: int, observation: Any) -> None:
        if np.shape(observation) != self.observation.shape[2:]:  # or numpy would spread one number over them all
            raise UserError(
                f"the task gave an observation of shape {np.shape(observation)}, on court {court} after frame "
                f"{self.frames_played:,}. Its observation_space has the shape {self.observation.shape[2:]}."
            )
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
    """Any Gymnasium task with vector observations and bounded, continuous actions.

    Args:
        id: The task's id, such as `Pendulum-v1`. `my_module:MyTask-v0` imports the module that registers it.
        courts: How many copies each worker trains on.
        solved_score: The mean return over 100 episodes that solves the task. By default its own, if it has one.
        options: Keyword arguments for `gymnasium.make`.
        one_at_a_time: Whether a second copy would wait for the first to close, as when each holds a lock.
    """

    id: str
    courts: int = 1
    solved_score: float | Literal["own"] | None = "own"
    options: dict[str, Any] | None = None
    one_at_a_time: bool = False

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 10_000)

    def make(self, seeds: Sequence[int]) -> GymnasiumEnv:
        with ExitStack() as opened:  # so that a failure releases whatever the earlier copies hold
            try:
                envs = [opened.enter_context(gymnasium.make(self.id, **self.options or {})) for _ in seeds]
            except Exception as error:
                raise UserError(f"data.task.id: Gymnasium cannot make {self.id}: {first_line(error)}") from error
            _warn_of_own_statistics(envs[0])
            own = envs[0].spec.reward_threshold if envs[0].spec else None
            env = GymnasiumEnv(
                envs, self._spaces(envs[0]), seeds, own if self.solved_score == "own" else self.solved_score
            )
            opened.pop_all()
        return env

    def _spaces(self, env: gymnasium.Env) -> Spaces:
        seen, acted = env.observation_space, env.action_space
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            raise UserError(f"data.task.id: {self.id} observes {seen}, but only a vector (a 1-D Box) is supported")
        if not (isinstance(acted, Box) and len(acted.shape) == 1 and np.issubdtype(acted.dtype, np.floating)):
            raise UserError(
                f"data.task.id: {self.id} acts in {acted}, but TD3 and D4PG need continuous actions (a 1-D Box)"
            )
        return Spaces(
            seen.shape[0], tuple(acted.low.tolist()), tuple(acted.high.tolist()), game=env.metadata.get("game")
        )


def _warn_of_own_statistics(env: gymnasium.Env) -> None:
    """Each copy of the task would have its own, and an exported policy has none."""
    while isinstance(env, gymnasium.Wrapper):
        names = [type(env).__name__, *vars(env), *(type(value).__name__ for value in vars(env).values())]
        if any(map(STATISTICS.search, names)) or {"mean", "count"} <= {name.strip("_") for name in names}:
            warnings.warn(
                f"The wrapper {names[0]} seems to keep running statistics, which evaluations and exported policies "
                "lack. Remove it, and set model.normalise to RunningStatistics, or data.reward.scale for rewards.",
                stacklevel=1,
            )
        env = env.env
