"""Gymnasium tasks, as courts of one agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from lit_tennis.core.errors import UserError, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome, Task


class GymnasiumEnv(BatchedEnv):
    def __init__(
        self, envs: Sequence[gymnasium.Env], spaces: Spaces, seeds: Sequence[int], solved_score: float | None
    ) -> None:
        super().__init__(len(envs), agents=1, spaces=spaces, solved_score=solved_score)
        self.envs = envs
        self.observation = np.zeros((len(envs), 1, spaces.observation_size), np.float32)
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.unused_seeds = dict(enumerate(seeds))

    def restart(self, mask: np.ndarray) -> np.ndarray:
        for court in np.flatnonzero(mask).tolist():
            self.observation[court, 0], _ = self.envs[court].reset(seed=self.unused_seeds.pop(court, None))
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        steps = [env.step(action[court, 0].copy()) for court, env in enumerate(self.envs)]
        self.observation[:, 0], reward, terminated, truncated, _ = zip(*steps, strict=True)
        reward_by_agent = np.array(reward, np.float32).reshape(-1, 1)
        return Outcome(self.observation.copy(), reward_by_agent, np.array(terminated, bool), np.array(truncated, bool))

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
    """

    id: str
    courts: int = 1
    solved_score: float | Literal["own"] | None = "own"
    options: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 10_000)

    def make(self, seeds: Sequence[int]) -> GymnasiumEnv:
        try:
            envs = [gymnasium.make(self.id, **self.options or {}) for _ in seeds]
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise UserError(f"data.task.id: Gymnasium cannot make {self.id}: {error}") from error
        own = envs[0].spec.reward_threshold if envs[0].spec else None
        solved_score = own if self.solved_score == "own" else self.solved_score
        return GymnasiumEnv(envs, self._spaces(envs[0]), seeds, solved_score)

    def _spaces(self, env: gymnasium.Env) -> Spaces:
        seen, acted = env.observation_space, env.action_space
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            raise UserError(f"data.task.id: {self.id} observes {seen}, but only a vector (a 1-D Box) is supported")
        if not (isinstance(acted, Box) and len(acted.shape) == 1 and np.issubdtype(acted.dtype, np.floating)):
            raise UserError(
                f"data.task.id: {self.id} acts in {acted}, but TD3 and D4PG need continuous actions (a 1-D Box)"
            )
        if not (acted.is_bounded() and (acted.low < acted.high).all()):
            raise UserError(f"data.task.id: {self.id} acts in {acted}, but each action needs a finite range")
        return Spaces(
            seen.shape[0], tuple(acted.low.tolist()), tuple(acted.high.tolist()), game=env.metadata.get("game")
        )
