"""Small tasks with known answers."""

import os
import signal
from dataclasses import dataclass

import gymnasium
import numpy as np

from lit_tennis.envs import BatchedEnv, Outcome, Spaces, Task
from lit_tennis.experience import Reward, Shaping


class Echo(BatchedEnv):
    """The best action repeats the observation, plus 3. Episodes are cut off after five steps."""

    def __init__(self, seeds, trouble):
        super().__init__(len(seeds), agents=1, spaces=Spaces(1, (1.0,), (5.0,)))
        self.rng, self.trouble, self.steps = np.random.default_rng(seeds), trouble, 0

    def restart(self, mask):
        self.seen = self.rng.uniform(-1, 1, (self.courts, 1, 1)).astype(np.float32)
        return self.seen

    def advance(self, action):
        self.steps += 1
        reward = -np.square(action - 3 - self.seen)[..., 0]
        if self.steps > 100:
            if self.trouble == "error":
                raise RuntimeError("the net fell down")
            if self.trouble == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.trouble == "nan":
                reward *= np.nan
        never = np.zeros(self.courts, bool)
        return Outcome(self.restart(~never), reward, never, never | (self.steps % 5 == 0))


@dataclass
class EchoTask(Task):
    courts: int = 4
    trouble: str | None = None

    def make(self, seeds):
        return Echo(seeds, self.trouble)


class Shaped(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


gymnasium.register("Shaped-v0", Shaped, disable_env_checker=True)


class One(Reward):
    def __call__(self, *, reward, next_observation):
        return np.ones_like(reward)


class Effort(Shaping):
    def __call__(self, *, observation, action, next_observation, discount):
        return -np.abs(action).sum(-1)
