"""Small tasks with known answers."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
                with suppress(FileExistsError):  # only the first dies, and the others must be ended
                    Path("killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
        never = np.zeros(self.courts, bool)
        return Outcome(self.restart(~never), reward, never, never | (self.steps % 5 == 0))


@dataclass
class EchoTask(Task):
    courts: int = 4
    trouble: str | None = None

    def make(self, seeds):
        return Echo(seeds, self.trouble)


class Delayed(BatchedEnv):
    """Only the first of three actions counts, and it is paid for at the end. The best is 0.5."""

    def __init__(self, courts):
        super().__init__(courts, agents=1, spaces=Spaces(4, (-1.0,), (1.0,)))

    def restart(self, mask):
        self.seen, self.time = np.tile(np.float32([1, 0, 0, 0]), (self.courts, 1, 1)), 0
        return self.seen

    def advance(self, action):
        self.time += 1
        first = action if self.time == 1 else self.seen[..., 3:]
        self.seen = np.concatenate([np.roll(self.seen[..., :3], 1, -1), first], -1)
        ended = np.full(self.courts, self.time == 3)
        return Outcome(self.seen, -np.square(first[..., 0] - 0.5) * (self.time == 3), ended, ended & False)


class DelayedTask(Task):
    courts = 8

    def make(self, seeds):
        return Delayed(len(seeds))


class Shaped(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


gymnasium.register("Shaped-v0", Shaped, disable_env_checker=True)


class Quirky(gymnasium.Env):
    """Episodes of ten steps. After `after` steps of one copy it shows its quirk, unless the file `mended` exists."""

    open_copies = 0

    def __init__(self, quirk=None, after=0, bounds=(-1, 1), dtype="float32", length=10):
        if quirk == "lock" and Quirky.open_copies:
            raise OSError("the device is busy")
        Quirky.open_copies += 1
        self.observation_space = gymnasium.spaces.Box(-9, 9, (3,))
        self.action_space = gymnasium.spaces.Box(*np.array(bounds, dtype).reshape(2, -1), dtype=dtype)
        self.quirk, self.after, self.steps, self.length = quirk, after, 0, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 3), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action.dtype == self.action_space.dtype
        self.steps += 1
        seen, reward, done = self.np_random.uniform(-1, 1, 3), -1.0, self.steps % self.length == 0
        quirk = self.quirk if self.steps > self.after and not Path("mended").exists() else None
        seen = {"infinite observation": seen * [1, np.inf, 1], "huge observation": seen * 1e300, "scalar": 1.0}.get(
            quirk, seen
        )
        reward = {"nan reward": np.nan, "no reward": None, "array": reward if done else np.array([reward])}.get(
            quirk, reward
        )
        return seen, reward, False, done, {}

    def close(self):
        Quirky.open_copies -= 1


gymnasium.register("Quirky-v0", Quirky, disable_env_checker=True)


class One(Reward):
    def __call__(self, *, reward, next_observation):
        return np.ones_like(reward)


class Effort(Shaping):
    def __call__(self, *, observation, action, next_observation, discount):
        return -np.abs(action).sum(-1)
