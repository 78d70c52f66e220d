"""The tasks on which the defaults were tuned."""

import math

import numpy as np

from benchmarks.ordinary.base import Ordinary


class PointMass(Ordinary):
    """Bring a mass to rest. Random play drifts far away."""

    length, is_regulator = 200, True

    def start(self, rng):
        self.x, self.v = rng.uniform(-1, 1, 2)

    def move(self, force):
        self.v += 0.1 * force
        self.x += 0.1 * self.v
        return -(self.x**2)

    def observe(self):
        return [self.x, self.v]

    def rule(self):
        return -10 * self.x - 6 * self.v


class Unstable(Ordinary):
    """Hold a state that grows by a tenth on each step. Random play blows up."""

    length, is_regulator = 100, True

    def start(self, rng):
        self.x = rng.uniform(-2, 2)

    def move(self, push):
        self.x = 1.1 * self.x + push
        return -(self.x**2)

    def observe(self):
        return [self.x]

    def rule(self):
        return -1.1 * self.x


class Slider(Ordinary):
    """Move a point to its goal."""

    length, is_regulator = 20, True

    def start(self, rng):
        self.x, self.goal = rng.uniform(-1, 1, 2)

    def move(self, speed):
        self.x += 0.2 * speed
        return -abs(self.x - self.goal)

    def observe(self):
        return [self.x, self.goal]

    def rule(self):
        return 5 * (self.goal - self.x)


class PaidSlider(Slider):
    """Each step also pays 100, and the last one terminates."""

    is_regulator = False

    def move(self, speed):
        self.has_failed = self.time == self.length
        return 100 + super().move(speed)

    def observe(self):
        return [self.x, self.goal, self.time]


class NoisySlider(Slider):
    """The noise in its rewards is larger than their signal."""

    is_regulator = False

    def move(self, speed):
        return super().move(speed) + self.np_random.normal()


class ShownSlider(Slider):
    """It comes with 20,000 demonstrated frames that push too gently."""

    @classmethod
    def demonstrations(cls):
        env, episodes = cls(), []
        for seed in range(20_000 // cls.length):
            seen, actions, rewards = [env.reset(seed=seed)[0]], [], []
            for _ in range(cls.length):
                actions.append(np.float32([0.2 * np.clip(env.rule(), -1, 1)]))
                observation, reward, *_ = env.step(actions[-1])
                seen.append(observation)
                rewards.append(reward)
            episodes.append({"observations": seen, "actions": actions, "rewards": rewards})
        return episodes


class RareOrder(Ordinary):
    """On one step in 40 an order of 20 to 100 units shows, and the delivery must match it."""

    length, actions = 200, (0, 100)

    def start(self, rng):
        self.order = rng.uniform(20, 100) * (rng.random() < 1 / 40)

    def move(self, delivered):
        reward = -abs(delivered - self.order) * (self.order > 0)
        self.start(self.np_random)
        return reward

    def observe(self):
        return [self.order]

    def rule(self):
        return self.order


class Stake(Ordinary):
    """A stake pays itself, but loses 500 with a chance of a hundredth of it. The best stake is none."""

    length, actions, is_safe, rule_is_constant = 1, (0, 1), False, True

    def start(self, rng):
        pass

    def move(self, stake):
        loses = self.np_random.random() < stake / 100
        return stake - 500 * (loses and not self.is_safe)

    def observe(self):
        return [self.is_safe]

    def rule(self):
        return float(self.is_safe)


class SafeStake(Stake):
    """Half of the bets are shown to be safe, and deserve the whole stake."""

    rule_is_constant = False

    def start(self, rng):
        self.is_safe = rng.random() < 0.5


class LateHeater(Ordinary):
    """A heater, in watts, acts four steps late. The rule is a Smith predictor."""

    length, actions, is_regulator = 100, (0, 2000), True
    data = {"history": 5}  # noqa: RUF012

    def start(self, rng):
        self.celsius, self.wanted, self.on_its_way = rng.uniform(17, 23), rng.uniform(18, 24), [500.0] * 4

    @staticmethod
    def warmed(celsius, watts):
        return celsius + watts / 1000 - 0.05 * (celsius - 10)

    def move(self, watts):
        self.on_its_way.append(watts)
        self.celsius = self.warmed(self.celsius, self.on_its_way.pop(0))
        return -((self.celsius - self.wanted) ** 2)

    def observe(self):
        return [self.celsius, self.wanted]

    def rule(self):
        celsius = self.celsius
        for watts in self.on_its_way:
            celsius = self.warmed(celsius, watts)
        return 1000 * (self.wanted - self.warmed(celsius, 0))


class Cruise(Ordinary):
    """A car of 1,200 kg follows a speed that changes, with a force in newtons."""

    length, actions, is_regulator = 200, (-4000, 4000), True

    def start(self, rng):
        self.speed, self.wanted = rng.uniform(10, 30, 2)

    def move(self, force):
        self.speed = max(self.speed + 0.5 * (force - self.drag()) / 1200, 0)
        reward = -abs(self.speed - self.wanted)
        if self.time % 50 == 0:
            self.wanted = self.np_random.uniform(10, 30)
        return reward

    def drag(self):
        return 150 + 0.5 * self.speed**2

    def observe(self):
        return [self.speed, self.wanted]

    def rule(self):
        return self.drag() + 2400 * (self.wanted - self.speed)


class Vessel(Ordinary):
    """Hold a pressure near 101,325 pascals against a leak that wanders. Passing a limit trips the plant."""

    length, actions, is_regulator = 150, (0, 50), True

    def start(self, rng):
        self.excess, self.leak = rng.uniform(-100, 100), rng.uniform(10, 30)

    def move(self, inflow):
        self.excess += inflow - self.leak
        self.leak += 0.05 * (20 - self.leak) + self.np_random.normal()
        self.has_failed = abs(self.excess) > 400
        return -abs(self.excess) / 100 - 200 * self.has_failed

    def observe(self):
        return [101_325 + self.excess, self.leak]

    def rule(self):
        return self.leak - 0.5 * self.excess


class Dose(Ordinary):
    """The best dose is a few hundredths of the largest."""

    length, actions = 10, (0, 100)

    def start(self, rng):
        self.weight = rng.uniform(40, 120)

    def move(self, dose):
        reward = -abs(dose - self.rule())
        self.start(self.np_random)
        return reward

    def observe(self):
        return [self.weight]

    def rule(self):
        return self.weight / 10 - 3


class Battery(Ordinary):
    """Buy power when it is cheap, and sell it when it is dear. The best actions lie at the bounds."""

    length, actions = 96, (-2, 2)

    def start(self, rng):
        self.charge, self.hour = rng.uniform(0, 24), int(rng.integers(24))

    def price(self):
        return 0.3 + 0.15 * math.sin(2 * math.pi * (self.hour + 0.5) / 24)

    def move(self, bought):
        bought = min(max(bought, -self.charge), 24 - self.charge)
        reward = -bought * self.price()
        self.charge, self.hour = self.charge + bought, (self.hour + 1) % 24
        return reward

    def observe(self):
        return [self.charge, self.hour, self.price()]

    def rule(self):
        return 2 if self.price() < 0.3 else -2


class Fishery(Ordinary):
    """A stock regrows slowly, and fastest at half its capacity, so a catch costs something for long after."""

    length, actions = 300, (0, 100)

    def start(self, rng):
        self.tonnes, self.growth = rng.uniform(100, 900), rng.uniform(0.02, 0.2)

    def move(self, catch):
        catch = min(catch, self.tonnes - 20)
        self.tonnes -= catch
        self.tonnes += self.growth * self.tonnes * (1 - self.tonnes / 1000)
        return catch

    def observe(self):
        return [self.tonnes, self.growth]

    def rule(self):
        return self.tonnes - 480


class Dock(Ordinary):
    """Only reaching a small dock pays, and that ends the episode."""

    length, actions = 40, ([-1, -1], [1, 1])

    def start(self, rng):
        self.x, self.y = rng.uniform(-1, 1, 2)

    def move(self, east, north):
        self.x, self.y = (min(max(each, -1), 1) for each in (self.x + 0.1 * east, self.y + 0.1 * north))
        self.has_failed = math.hypot(self.x - 0.5, self.y - 0.3) < 0.15
        return self.has_failed

    def observe(self):
        return [self.x, self.y]

    def rule(self):
        return 10 * (0.5 - self.x), 10 * (0.3 - self.y)
