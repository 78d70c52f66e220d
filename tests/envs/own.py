"""Environments as users write them: never registered, and with any kind of space."""

from dataclasses import dataclass

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from lit_tennis.policy import Network


class Reach(gymnasium.Env):
    """Each of four actions should match its goal, or the goal's opposite if the sign is 1. Episodes last `length`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, length=5, render_mode=None, reward_unit=1.0, shift=0.0, observation_unit=1.0):
        self.observation_space = Dict([("sign", Discrete(2)), ("goal", Box(-np.inf, np.inf, (2, 2)))])
        self.action_space = Box(-1, 1, (2, 2), np.float64)
        self.length, self.render_mode = length, render_mode
        self.reward_unit, self.shift, self.observation_unit = reward_unit, shift, observation_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == np.float64
        self.steps += 1
        reward = -np.abs(action - (1 - 2 * self.sign) * self.goal).mean()
        ended = self.steps == self.length
        return self._observe(), self.reward_unit * reward, False, ended, {"is_success": self.sign == 0}

    def render(self):
        picture = np.zeros((32, 48, 3), np.uint8)
        picture[:, 8 * (self.steps % 5) :][:, :8] = 255
        return picture

    def _observe(self):
        self.goal, self.sign = self.np_random.uniform(-0.8, 0.8, (2, 2)), int(self.np_random.integers(2))
        return {"goal": (self.observation_unit * self.goal + self.shift).astype(np.float32), "sign": self.sign}


def make_reach():
    return Reach(length=3)


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=1.0):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Critic(nn.Linear):
    def forward(self, observation, action):
        return super().forward(torch.cat([observation, action], -1))


class Gated(nn.Linear):
    def forward(self, x):
        pairs = nn.functional.linear(x, self.weight, self.bias).view(x.shape[0], 2, -1)
        return pairs[:, 0] * pairs[:, 1].sigmoid()


@dataclass
class Unusual(Network):
    def actor(self, spaces):
        return nn.Sequential(Gated(spaces.observation_size, 16), nn.LayerNorm(8), nn.Linear(8, spaces.action_size))

    def critic(self, spaces, outputs):
        return Critic(spaces.observation_size + spaces.action_size, outputs)


def remote(api_key, length=3, **others):
    """A task behind a service, which takes any of the user's keys."""
    assert str(api_key).startswith(("hush", "9876")), "the service refuses this key"
    return Reach(length)
