"""Tasks that are named by an id, a class or a function. Gymnasium's are courts of one agent."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, Self

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from lit_tennis.core.errors import require, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs import making
from lit_tennis.envs.base import BatchedEnv, Outcome, Task
from lit_tennis.envs.parallel import PettingZooEnv
from lit_tennis.envs.spaces import as_spaces, one_number, one_observation, success_in
from lit_tennis.policy.layouts import as_action

NUMBERS = ("a reward", "`terminated`", "`truncated`")


class GymnasiumEnv(BatchedEnv):
    def __init__(
        self, envs: Sequence[gymnasium.Env], seeds: Sequence[int], solved_score: float | None, order: Spaces | None
    ) -> None:
        spaces = as_spaces(envs[0].observation_space, envs[0].action_space, envs[0].metadata.get("game"))
        spaces = spaces.in_order_of(order or spaces)
        super().__init__(len(envs), agents=1, spaces=spaces, solved_score=solved_score)
        self.envs = envs
        self.observation = np.zeros((len(envs), 1, self.spaces.observation_size), np.float32)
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
        action = as_action(self.spaces, action[:, 0])
        reward, ends = np.empty((self.courts, 1), np.float32), np.empty((2, self.courts), bool)
        for court, env in enumerate(self.envs):
            observation, *numbers, info = env.step(action[court, ...])
            require(
                len(numbers) == 3, "the task's `step` must return (observation, reward, terminated, truncated, info)"
            )
            self._see(court, observation)
            reward[court], ends[0, court], ends[1, court] = map(
                one_number, numbers, NUMBERS, repeat(self.frames_played)
            )
            if (ends[0, court] or ends[1, court]) and (success := success_in(info)) is not None:
                self._successes[court] = one_number(success, "a success", self.frames_played)
        return Outcome(self.observation.copy(), reward, *ends)

    def _see(self, court: int, observation: Any) -> None:
        self.observation[court, 0] = one_observation(self.spaces, observation, court, self.frames_played)

    def close(self, *, raise_if_closed: bool = True) -> None:
        for env in self.envs:
            env.close()
        super().close(raise_if_closed=raise_if_closed)


@dataclass
class Gymnasium(Task):
    """Any Gymnasium or PettingZoo parallel task with bounded, continuous actions, and observations that are not images.

    Args:
        id: An id such as `Pendulum-v1`, or `my_module:name` for a class, a function, or an id that it registers.
        courts: How many copies each worker trains on.
        solved_score: The mean return over 100 episodes that solves the task. By default its own, if it has one.
        options: Keyword arguments for `gymnasium.make`, or for the class or function.
        one_at_a_time: Whether a second copy would wait for the first to close, as when each holds a lock.
        wrappers: From the innermost, each as `Name` or `Name: {argument: value}`. Your own is `my_module.Name`.
        teams: For PettingZoo, each team's agents, by name or by kind. By default, all play together.
        state: For PettingZoo, whether centralised critics see `state()` in place of their team's observations.
    """

    id: str
    courts: int = 1
    solved_score: float | Literal["own"] | None = "own"
    options: dict[str, Any] | None = None
    one_at_a_time: bool = False
    wrappers: list[str | dict[str, Any]] | None = None
    teams: dict[str, list[str]] | None = None
    state: bool = False

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 10_000)
        for wrapper in self.wrappers or ():
            making.parts_of(wrapper)
        self._maker: making.Maker | None = None
        self._order: Spaces | None = None

    def use(self, source: making.Maker | making.Env) -> Self:
        """Play this class, function or environment, whether or not `id` could import it."""
        if isinstance(source, making.Env):
            require(self.courts == 1, "data.task.courts must be 1 for one environment. For more, pass what makes it.")
            self._maker, self.one_at_a_time = lambda: making.borrowed(source), True
        else:
            self._maker = source
        return self

    def in_order_of(self, spaces: Spaces) -> Self:
        task = copy.copy(self)
        task._order = spaces
        return task

    def make(self, seeds: Sequence[int]) -> GymnasiumEnv | PettingZooEnv:
        with ExitStack() as opened:  # so that a failure releases whatever the earlier copies hold
            env = self.as_courts([opened.enter_context(closing(self.make_one())) for _ in seeds], seeds)
            opened.pop_all()
        return env

    def as_courts(self, envs: Sequence[Any], seeds: Sequence[int]) -> GymnasiumEnv | PettingZooEnv:
        own = getattr(getattr(envs[0], "spec", None), "reward_threshold", None)
        solved_score = own if self.solved_score == "own" else self.solved_score
        if isinstance(envs[0], ParallelEnv):
            return PettingZooEnv(envs, seeds, solved_score, self.teams, self.state, self._order)
        require(not (self.teams or self.state), "data.task.teams and data.task.state are for PettingZoo tasks")
        making.refuse_own_statistics(envs[0])
        return GymnasiumEnv(envs, seeds, solved_score, self._order)

    def make_one(self, *, to_render: bool = False) -> making.Env:
        maker = self._maker or making.find_maker(self.id)
        env = making.make_env(self.id, maker, self.options or {}, to_render=to_render)
        for wrapper in self.wrappers or ():
            env = making.wrapped(env, wrapper)
        return env


def name_of(source: making.Maker | making.Env) -> str:
    """For the record. The name of an instance is one that cannot be imported, since it cannot be made again."""
    if isinstance(source, making.Env):
        spec = getattr(source, "spec", None)
        return f"__main__:<{spec.id if spec else type(source.unwrapped).__name__}>"
    require(
        callable(source),
        f"a task is an id, or an environment or its class or function, and not a {type(source).__name__}",
    )
    name = getattr(source, "__qualname__", f"<{type(source).__name__}>")
    return f"{'__main__' if '<' in name else source.__module__}:{name}"
