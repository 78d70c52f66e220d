"""Tasks with discrete actions."""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from benchmarks.ordinary.base import Ordinary


class Gearbox(Ordinary):
    """Follow a speed with a throttle and two gears. The low gear pulls harder, but not beyond a speed of 1."""

    length, actions = 50, Tuple([Box(-1, 1, (1,)), Discrete(2)])

    def start(self, rng):
        self.speed, self.wanted = rng.uniform(0, 2, 2)

    def pull(self, gear):
        return 0.1 if gear else 0.3 * (self.speed < 1)

    def move(self, throttle, gear):
        self.speed = max(self.speed + throttle * self.pull(gear) - 0.03 * self.speed, 0)
        return -abs(self.speed - self.wanted)

    def observe(self):
        return [self.speed, self.wanted]

    def rule(self):
        gear = int(self.speed >= 1)
        return np.clip([(self.wanted - 0.97 * self.speed) / self.pull(gear)], -1, 1), gear


class Dispatch(Ordinary):
    """Send each job to one of six machines. A busy machine is masked, and a free one earns its fit to the job."""

    length, actions = 30, Discrete(6)

    def start(self, rng):
        self.job, self.is_free = rng.uniform(0, 5), rng.random(6) < 0.5
        self.is_free[rng.integers(6)] = True

    def move(self, machine):
        if not self.is_free[int(machine)]:
            raise ValueError("a busy machine was chosen")
        reward = -abs(machine - self.job)
        self.start(self.np_random)
        return reward

    def action_masks(self):
        return self.is_free

    def observe(self):
        return [self.job]

    def rule(self):
        return min(np.flatnonzero(self.is_free), key=lambda machine: abs(machine - self.job))


class Valves(Ordinary):
    """Each of eight tanks has a valve that drains it, holds it or fills it. Bring them all to their marks."""

    length, actions = 15, MultiDiscrete([3] * 8)

    def start(self, rng):
        self.errors = rng.uniform(-1, 1, 8)

    def move(self, *valves):
        self.errors = self.errors + 0.2 * (np.array(valves) - 1)
        return -np.abs(self.errors).sum()

    def observe(self):
        return self.errors

    def rule(self):
        return 1 - np.round(self.errors / 0.2).clip(-1, 1).astype(int)


class Shelves(Ordinary):
    """Fetch an item from one of 100 shelves in a grid, whose numbers say nothing of where they are."""

    length, actions = 10, Discrete(100)
    places = np.stack(np.divmod(np.random.default_rng(0).permutation(100), 10), 1)

    def start(self, rng):
        self.item = rng.uniform(0, 9, 2)

    def move(self, shelf):
        reward = -np.linalg.norm(self.places[int(shelf)] - self.item)
        self.start(self.np_random)
        return reward

    def observe(self):
        return self.item

    def rule(self):
        return np.linalg.norm(self.places - self.item, axis=1).argmin()
