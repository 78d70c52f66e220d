"""Tasks that were written after the defaults were fixed. Never tune on them, or they measure nothing."""

import math

from benchmarks.ordinary.base import Ordinary


class Drone(Ordinary):
    """Hover at a height, with a thrust in newtons. The ground only stops the fall."""

    length, actions, is_regulator = 150, (0, 30), True

    def start(self, rng):
        self.height, self.climb, self.wanted = rng.uniform(2, 10), 0.0, rng.uniform(2, 10)

    def move(self, thrust):
        self.climb += 0.05 * (thrust / 1.2 - 9.81 - 0.3 * self.climb)
        self.height += 0.05 * self.climb
        if self.height < 0:
            self.height = self.climb = 0.0
        return -abs(self.height - self.wanted)

    def observe(self):
        return [self.height, self.climb, self.wanted]

    def rule(self):
        return 1.2 * (9.81 + 16 * (self.wanted - self.height) - 7 * self.climb)


class TwoTanks(Ordinary):
    """A pump fills one tank, which drains into a second, whose level in centimetres must be held."""

    length, actions, is_regulator = 120, (0, 5), True

    def start(self, rng):
        self.upper, self.lower, self.wanted = rng.uniform(10, 50, 3)

    def move(self, pumped):
        between, out = 0.4 * math.sqrt(self.upper), 0.4 * math.sqrt(self.lower)
        self.upper, self.lower = max(self.upper + pumped - between, 0), max(self.lower + between - out, 0)
        return -((self.lower - self.wanted) ** 2)

    def observe(self):
        return [self.upper, self.lower, self.wanted]

    def rule(self):
        return 0.4 * math.sqrt(self.wanted) + 0.5 * (self.wanted - self.upper) + 1.0 * (self.wanted - self.lower)


class Balance(Ordinary):
    """Keep a pole upright against gusts. Each step pays 1, and a fall ends the episode."""

    length, actions = 200, (-10, 10)

    def start(self, rng):
        self.angle, self.spin = rng.uniform(-0.1, 0.1, 2)

    def move(self, torque):
        self.spin += 0.05 * (10 * math.sin(self.angle) + torque + self.np_random.normal())
        self.angle += 0.05 * self.spin
        self.has_failed = abs(self.angle) > 0.5
        return 1

    def observe(self):
        return [self.angle, self.spin]

    def rule(self):
        return -40 * self.angle - 10 * self.spin


class Servo(Ordinary):
    """A shaft follows a sine, in degrees, and is driven in volts."""

    length, actions, is_regulator = 100, (-12, 12), True

    def start(self, rng):
        self.degrees, self.speed, self.phase = rng.uniform(-90, 90), 0.0, rng.uniform(0, 2 * math.pi)

    def move(self, volts):
        self.speed = 0.7 * self.speed + 0.4 * volts
        self.degrees += self.speed
        self.phase += 0.1
        return -abs(self.degrees - 60 * math.sin(self.phase))

    def observe(self):
        return [self.degrees, self.speed, 60 * math.sin(self.phase), 6 * math.cos(self.phase)]

    def rule(self):
        degrees, speed, wanted, wanted_speed = self.observe()
        return 0.75 * wanted_speed + 0.7 * (wanted - degrees) + 1.2 * (wanted_speed - speed)


class Pricing(Ordinary):
    """Set a price for a market whose wealth shows. Sales are a noisy count."""

    length, actions = 30, (1, 100)

    def start(self, rng):
        self.wealth = rng.uniform(3, 40)

    def move(self, price):
        reward = (price - 5) * self.np_random.poisson(50 * math.exp(-price / self.wealth))
        self.start(self.np_random)
        return reward

    def observe(self):
        return [self.wealth]

    def rule(self):
        return 5 + self.wealth


class Stockroom(Ordinary):
    """Orders arrive after two days. Stock costs 0.5 a day, and a sale earns 10. The rule orders up to a level."""

    length, actions = 60, (0, 60)

    def start(self, rng):
        self.stock, self.coming, self.demand = rng.uniform(0, 40), [0.0, 0.0], rng.uniform(5, 30)

    def move(self, order):
        self.coming.append(order)
        self.stock += self.coming.pop(0)
        sold = min(self.stock, self.np_random.poisson(self.demand))
        self.stock -= sold
        return 10 * sold - 4 * order - 0.5 * self.stock

    def observe(self):
        return [self.stock, *self.coming, self.demand]

    def rule(self):
        return 3 * self.demand + math.sqrt(3 * self.demand) - self.stock - sum(self.coming)


class Mixer(Ordinary):
    """Hot and cold valves give a flow and a temperature that are both asked for."""

    length, actions = 25, ([0, 0], [10, 10])

    def start(self, rng):
        self.litres, self.celsius = rng.uniform(2, 10), rng.uniform(20, 55)

    def move(self, hot, cold):
        celsius = (60 * hot + 10 * cold) / max(hot + cold, 0.1)
        reward = -abs(hot + cold - self.litres) - abs(celsius - self.celsius) / 5
        self.start(self.np_random)
        return reward

    def observe(self):
        return [self.litres, self.celsius]

    def rule(self):
        hot = self.litres * (self.celsius - 10) / 50
        return hot, self.litres - hot


class Putt(Ordinary):
    """One stroke, and only a ball that stops near the hole pays."""

    length, actions = 1, (0, 5)

    def start(self, rng):
        self.metres = rng.uniform(1, 10)

    def move(self, speed):
        self.has_failed = True
        return abs(speed**2 / 2 - self.metres) < 0.5

    def observe(self):
        return [self.metres]

    def rule(self):
        return math.sqrt(2 * self.metres)
