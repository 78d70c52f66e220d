"""Tasks with discrete actions. Each refuses an action that lies outside its space, or that its mask forbids."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from pettingzoo import ParallelEnv

SPACES = {
    "one": Discrete(3, start=-1),
    "several": MultiDiscrete([[2, 3]], start=[[1, 0]]),
    "bits": MultiBinary(2),
    "whole": Box(-2, 5, (2,), np.int32),
    "mixed": Dict([("z", Discrete(3)), ("a", Tuple([Box(-3, 1, (2,)), Box(0, 9, (1,), np.int64), MultiBinary(1)]))]),
}


class Anything(gymnasium.Env):
    observation_space = Box(-1, 1, (2,))

    def __init__(self, kind="mixed"):
        self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        reward = float(gymnasium.spaces.flatten(self.action_space, action)[0])
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), reward, False, self.time == 5, {}


class Doors(gymnasium.Env):
    """A door pays its number, but some are locked. The mask is in the `observation`, in `info`, or from a `method`."""

    action_space = Discrete(4)

    def __init__(self, where="info", fault=None):
        self.where, self.fault, self.observation_space = where, fault, Box(0, 9, (1,))
        if where == "observation":
            self.observation_space = Dict(action_mask=MultiBinary(4), time=self.observation_space)
        if where == "method":
            self.action_masks = lambda: list(self.mask > 0)

    def seen(self):
        self.mask, time = (self.np_random.random(4) < 0.4).astype(np.int8), np.float32([self.time])
        self.mask[self.np_random.integers(3)] = 1
        if self.time == 3 and self.fault:
            self.mask = np.zeros(4, np.int8) if self.fault == "empty" else np.ones(5, np.int8)
        observation = {"action_mask": self.mask, "time": time} if self.where == "observation" else time
        return observation, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen()

    def step(self, action):
        assert self.mask[action], "a locked door was tried"
        self.time += 1
        observation, info = self.seen()
        return observation, float(action), False, self.time == 5, info


class Hall(ParallelEnv):
    """Two guests each have such doors. With a `host`, a third agent has mixed actions and no mask."""

    metadata = {}  # noqa: RUF012

    def __init__(self, host=True):
        self.own = {"guest_0": Doors(), "guest_1": Doors()} | ({"host": Anything()} if host else {})
        self.possible_agents = list(self.own)

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.own)
        results = [env.reset(seed=seed if seed is None else seed + n) for n, env in enumerate(self.own.values())]
        return tuple(dict(zip(self.own, column, strict=True)) for column in zip(*results, strict=True))

    def step(self, actions):
        results = [env.step(actions[agent]) for agent, env in self.own.items()]
        self.agents = [] if results[0][3] else self.agents
        return tuple(dict(zip(self.own, column, strict=True)) for column in zip(*results, strict=True))
