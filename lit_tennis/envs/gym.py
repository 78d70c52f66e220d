"""Tasks that are named by an id, a class or a function."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Literal, Self, cast, get_args

import gymnasium
from gymnasium.vector import VectorEnv
from pettingzoo import ParallelEnv

from lit_tennis.core.errors import require, require_range
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs import making
from lit_tennis.envs.base import BatchedEnv, Task
from lit_tennis.envs.copies import GymnasiumEnv, Rules
from lit_tennis.envs.masks import with_masks_observed
from lit_tennis.envs.parallel import PettingZooEnv
from lit_tennis.envs.pictures import Channels, Rendered
from lit_tennis.envs.vector import VectorCourts


@dataclass
class Gymnasium(Task):
    """This is any Gymnasium Env or VectorEnv, or any PettingZoo parallel task.

    Args:
        id: An id such as `Pendulum-v1`, or `my_module:name` for a class, a function, or an id that it registers.
        courts: How many copies each worker trains on. A VectorEnv has its own number.
        solved_score: The mean return over 100 episodes that solves the task. By default its own, if it has one.
        options: Keyword arguments for `gymnasium.make`, or for the class or function.
        one_at_a_time: Whether a second copy would wait for the first to close, as when each holds a lock.
        wrappers: From the innermost, each as `Name` or `Name: {argument: value}`. Your own is `my_module.Name`.
        teams: For PettingZoo, each team's agents, by name or by kind. By default, all play together.
        state: For PettingZoo, whether centralised critics see `state()` in place of their team's observations.
        action_repeat: For how many of the task's steps each action is held. A frame is then one decision.
        side_by_side: Whether the copies step at once, on threads. That suits slow ones which share no state.
        pixels: Whether a single Gymnasium task is seen through `render`, in place of its observation.
        channels: Where a picture has them, if its shape does not tell.
        info_keys: Keys of `info`, each with one number, that are stored with every step for your own loss.
    """

    id: str
    courts: int = 1
    solved_score: float | Literal["own"] | None = "own"
    options: dict[str, Any] | None = None
    one_at_a_time: bool = False
    wrappers: list[str | dict[str, Any]] | None = None
    teams: dict[str, list[str]] | None = None
    state: bool = False
    action_repeat: int = 1
    side_by_side: bool = False
    pixels: bool = False
    channels: Channels = "auto"
    info_keys: list[str] | None = None

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 10_000)
        require_range("data.task.action_repeat", self.action_repeat, 1, 10_000)
        require(isinstance(self.side_by_side, bool), "data.task.side_by_side must be true or false")
        require(self.channels in get_args(Channels), "data.task.channels must be auto, first or last")
        for wrapper in self.wrappers or ():
            making.parts_of(wrapper)
        self.evaluation_courts = self.courts
        self._maker: making.Maker | None = None
        self._order: Spaces | None = None

    def use(self, source: making.Maker | making.Env) -> Self:
        """Play this class, function or environment, whether or not `id` could import it."""
        if isinstance(source, making.Env):
            require(
                self.courts == 1 or isinstance(source, VectorEnv),
                "data.task.courts must be 1 for one environment. For more, pass what makes it.",
            )
            self._maker, self.one_at_a_time = lambda: making.borrowed(source), True
        else:
            self._maker = source
        return self

    def in_order_of(self, spaces: Spaces) -> Self:
        task = copy.copy(self)
        task._order = spaces
        return task

    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        with ExitStack() as opened:  # so that a failure releases whatever the earlier copies hold
            envs = [opened.enter_context(closing(self.make_one()))]
            if not isinstance(envs[0], VectorEnv):
                envs += [opened.enter_context(closing(self.make_one())) for _ in seeds[1:]]
            env = self.as_courts(envs, seeds)
            require(
                self.action_repeat == 1 or not any(agent.mask for agent in env.spaces.by_agent),
                "data.task.action_repeat must be 1 with an action mask, since a held action may become masked",
            )
            env.keep_info(self.info_keys or ())
            opened.pop_all()
        return env

    def as_courts(self, envs: Sequence[Any], seeds: Sequence[int]) -> BatchedEnv:
        first = envs[0]
        solved_score = making.reward_threshold(first) if self.solved_score == "own" else self.solved_score
        rules = Rules(solved_score, self._order, self.action_repeat, self.side_by_side, self.channels)
        if isinstance(first, ParallelEnv):
            return PettingZooEnv(envs, seeds, rules, self.teams, self.state)
        require(not (self.teams or self.state), "data.task.teams and data.task.state are for PettingZoo tasks")
        making.refuse_own_statistics(first)
        if not isinstance(first, VectorEnv):
            return GymnasiumEnv(envs, seeds, rules)
        require(
            self.courts in (1, first.num_envs),
            f"data.task.courts is {self.courts}, but this VectorEnv has {first.num_envs} environments, "
            f"which are its courts. Set it to {first.num_envs}, or make the VectorEnv with another num_envs.",
        )
        return VectorCourts(first, seeds, rules)

    def make_one(self, *, to_render: bool = False) -> making.Env:
        maker = self._maker or making.find_maker(self.id)
        env = making.make_env(self.id, maker, self.options or {}, to_render=to_render or self.pixels)
        for wrapper in self.wrappers or ():
            env = making.wrapped(env, wrapper)
        if self.pixels:
            require(isinstance(env, gymnasium.Env), "data.task.pixels is for a single gymnasium.Env")
            env = Rendered(cast(gymnasium.Env, env), self.id)
        env = with_masks_observed(env)
        return making.for_filming(env, self.action_repeat) if to_render else env


def name_of(source: making.Maker | making.Env) -> str:
    """Return a task's name. An instance gets one that cannot be imported, since it cannot be made again."""
    if isinstance(source, making.Env):
        spec = getattr(source, "spec", None)
        return f"__main__:<{spec.id if spec else type(source.unwrapped).__name__}>"
    require(
        callable(source),
        f"a task is an id, or an environment or its class or function, and not a {type(source).__name__}",
    )
    name = getattr(source, "__qualname__", f"<{type(source).__name__}>")
    return f"{'__main__' if '<' in name else source.__module__}:{name}"
