"""What the suite's tasks share."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

TASKS: dict[str, type["Ordinary"]] = {}


class Ordinary(gymnasium.Env):
    """A task has a `start`, a `move` that returns the reward, and a scripted `rule` to be compared with."""

    length: int
    actions: Any = (-1.0, 1.0)
    """These are the bounds of a Box, or else another space."""
    is_regulator = False
    """Whether its score is a cost, which a policy must bring within 1.5 times the rule's."""
    rule_is_constant = has_failed = False
    data: ClassVar[dict[str, Any]] = {}
    """What a user would have to say about the task, such as that it needs a history."""

    def __init_subclass__(cls) -> None:
        TASKS[cls.__name__] = cls

    def __init__(self) -> None:
        is_box = not isinstance(self.actions, gymnasium.Space)
        self.action_space = Box(*(np.atleast_1d(np.float32(each)) for each in self.actions)) if is_box else self.actions
        self.observation_space = Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.has_failed = 0, False
        self.start(self.np_random)
        return np.float32(self.observe()), {}

    def step(self, action):
        self.time += 1
        reward = float(self.move(*map(float, np.hstack(action if isinstance(action, tuple) else [action]))))
        return np.float32(self.observe()), reward, bool(self.has_failed), self.time == self.length, {}

    def start(self, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def move(self, *action: float) -> float:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def rule(self) -> Any:
        """The scripted action. It reads only what the observations and its own earlier actions show."""
        raise NotImplementedError
