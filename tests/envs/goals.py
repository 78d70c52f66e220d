"""Small tasks with goals, as users write them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

NEAR = 0.15


class Seek(gymnasium.Env):
    """A point must come near its goal. It sees its episode's number and its step's, so a test can trace each row."""

    observation_space = Dict(
        observation=Box(0, np.inf, (2,)), achieved_goal=Box(-9, 9, (3,)), desired_goal=Box(-9, 9, (3,))
    )
    action_space = Box(-1, 1, (3,))
    length = 12

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)
        self.number, self.time = self.np_random.integers(2**20), 0
        return self.observe(), {}

    def step(self, action):
        self.move(action)
        self.time += 1
        info = {"is_success": self.is_met(self.place, self.goal), "effort": float(action[0] ** 2)}
        return self.observe(), self.pay(info), self.ends(), self.time == self.length, info

    def move(self, action):
        self.place = self.place + 0.3 * action

    def pay(self, info):
        return float(self.compute_reward(self.place, self.goal, info))

    def ends(self):
        return False

    def observe(self):
        trace = np.float32([self.number, self.time])
        return {"observation": trace, "achieved_goal": self.place, "desired_goal": self.goal}

    @staticmethod
    def is_met(achieved, desired):
        return np.linalg.norm(achieved - desired, axis=-1) < NEAR

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.is_met(achieved_goal, desired_goal) - 1.0


class OneRow(Seek):
    """Given many rows, its formula gives one wrong number for each, and no error."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal)
        return np.full(np.shape(achieved_goal)[:-1], (distance < NEAR) - 1.0)


class ReadsInfo(Seek):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) * (1 + info.get("effort", 0))


class SeldomReadsInfo(Seek):
    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal)
        return -1 - info.get("effort", 0) if NEAR < distance < 0.5 else (distance < NEAR) - 1.0


class Crashing(Seek):
    """It ends at its goal, and also in a crash on step 9, whose cost `compute_reward` knows nothing of."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(self.is_met(achieved_goal, desired_goal))

    def pay(self, info):
        return super().pay(info) - 5 * (self.time == 9)

    def ends(self):
        return self.time == 9 or self.compute_terminated(self.place, self.goal, {})


class Stuck(Seek):
    """In three episodes of four, nothing moves."""

    def move(self, action):
        self.place = self.place + np.float32(self.number % 4 == 0)


class Halved(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 2, *rest


def seek_together(kind=gymnasium.vector.SyncVectorEnv):
    return kind([Seek, Seek])


class Parking(Seek):
    """Success pays 1 and ends the episode, and there is no `compute_terminated`."""

    @staticmethod
    def is_met(achieved, desired):
        return np.linalg.norm(achieved - desired, axis=-1) < 0.5

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.is_met(achieved_goal, desired_goal) * 1.0

    def ends(self):
        return bool(self.is_met(self.place, self.goal))


class DenseParking(Parking):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


class Maze(Seek):
    """As in AntMaze-v3, `compute_terminated` draws a new goal."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        if self.is_met(achieved_goal, desired_goal).any():
            self.goal = np.full(3, 7, np.float32)
        return False


class Progress(Seek):
    """Its formula remembers the last distance."""

    last = 0.0

    def compute_reward(self, achieved_goal, desired_goal, info):
        before, self.last = self.last, np.linalg.norm(achieved_goal - desired_goal)
        return before - self.last


class WithABonus(Seek):
    def pay(self, info):
        return super().pay(info) + 10 * Parking.is_met(self.place, self.goal)


class WithOneGoal(WithABonus):
    def observe(self):
        self.goal = np.zeros(3, np.float32)
        return super().observe()


class Shaped(Seek):
    def pay(self, info):
        return super().pay(info) - 0.1 * np.linalg.norm(self.place - self.goal)


class Tethered(Seek):
    def ends(self):
        return bool(np.linalg.norm(self.place - self.goal) > 1.8)


class WithEffort(Seek):
    def pay(self, info):
        return super().pay(info) - info["effort"]


class Pen(Seek):
    """Its formula is more lenient with a batch, and fails on fewer than three rows."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        distance = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return (distance < (NEAR if achieved_goal.ndim == 1 else 0 * distance[2] + 2 * NEAR)) - 1.0
