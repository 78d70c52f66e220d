"""What the stand-in players play. A scene answers with its agents' reports, endings first."""

from typing import NamedTuple

import numpy as np

from lit_tennis.tennis import Courts


class Info(NamedTuple):
    id: int
    observation: np.ndarray
    reward: float = 0.0
    done: bool = False
    time_limit: bool = False
    picture: np.ndarray | None = None


class Tennis:
    name, frame_size, frames, actions = "Tennis", 8, 3, 2

    def __init__(self, seed, courts, explicit_resets):
        self.courts, self.explicit_resets = Courts(range(seed, seed + courts)), explicit_resets
        self.agents = range(2 * courts)

    def team(self, id):
        return id % 2

    def reset(self):
        return list(map(Info, self.agents, self.courts.reset().reshape(-1, 24)))

    def step(self, actions):
        step = self.courts.step(np.reshape([actions[id] for id in self.agents], (-1, 2, 2)))
        done = step.terminated | step.truncated
        seen = self.courts.reset(done) if self.explicit_resets else step.observation
        endings, decisions = [], []
        for id in self.agents:
            court, side = divmod(id, 2)
            reward = float(step.reward[court, side])
            if done[court]:
                endings.append(Info(id, step.final_observation[court, side], reward, True, bool(step.truncated[court])))
            decisions.append(Info(id, seen[court, side], 0.0 if done[court] else reward))
        return endings + decisions


class Football:
    """Each of two teams has a striker, with 3 observations and 2 actions, and a goalie, with one of each.

    An episode is one step, and pays each agent the sum of its actions.
    """

    def behaviour(self, id):
        return ("Striker", 2) if id < 2 else ("Goalie", 1)

    def team(self, id):
        return id % 2

    def reset(self):
        return [Info(id, np.full(3 if id < 2 else 1, id + 1)) for id in range(4)]

    def step(self, actions):
        assert [len(actions[id]) for id in range(4)] == [2, 2, 1, 1]
        return [info._replace(reward=float(actions[info.id].sum()), done=True) for info in self.reset()] + self.reset()


class Spotting:
    """One agent sees a red square, and its place as two numbers. Its three actions should each say where it is."""

    name, actions = "Spotter", 2

    def __init__(self, seed):
        self.seed = seed

    def team(self, id):
        return 0

    def reset(self):
        self.rng, self.time = np.random.default_rng(self.seed), 0
        return [self.look()]

    def step(self, actions):
        self.time, reward = self.time + 1, -float(np.abs(actions[0] - self.place).mean())
        info = self.look()._replace(reward=reward, done=self.time % 3 == 0)
        return [info, self.look()] if info.done else [info]

    def look(self):
        self.place = self.rng.uniform(-1, 1, 2)
        picture = np.full((24, 40, 3), (10, 20, 90), np.uint8)
        top, left = np.round((self.place + 1) / 2 * (18, 34)).astype(int)
        picture[top : top + 6, left : left + 6] = 250, 60, 0
        return Info(0, self.place, picture=picture)


class Staggered:
    """Agent i decides on every (i + 1)-th tick, and ends after three decisions: the odd ones at a time limit.

    It sees its number and how often it has acted, and its reward is its last action. A new episode opens a tick late.
    """

    name, frame_size, frames, actions = "Walker", 2, 1, 1

    def __init__(self, agents, respawn):
        self.count, self.respawn = agents, respawn

    def team(self, id):
        return 0

    def reset(self):
        self.ids, self.ticks, self.last = list(range(self.count)), [0] * self.count, {}
        return [Info(id, np.array([id, 0])) for id in self.ids]

    def step(self, actions):
        self.last |= actions
        infos = []
        for number, id in enumerate(self.ids):
            self.ticks[number] += 1
            acted, rest = divmod(self.ticks[number], number + 1)
            if not rest:
                reward = float(self.last[id][0]) if acted else 0.0
                infos.append(Info(id, np.array([number, acted]), reward, acted == 3, acted == 3 and number % 2 == 1))
            if acted == 3:
                self.ticks[number] = -1
                self.ids[number] += self.count * self.respawn
        return infos


class Choosing:
    """It has the spaces of one of Udacity's scenes: each brain's observations, options and agents.

    An episode is one step, which pays the option's number. Over ML-Agents 1.x, an agent's last option is masked.
    """

    BRAINS = {"Banana": {"Banana": (37, 4, [0])}, "Soccer": {"Goalie": (336, 4, [0, 1]), "Striker": (336, 6, [2, 3])}}  # noqa: RUF012

    def __init__(self, name):
        self.brains = self.BRAINS[name]
        self.names = {id: name for name, (*_, ids) in self.brains.items() for id in ids}

    def behaviour(self, id):
        return self.names[id], self.brains[self.names[id]][1]

    def team(self, id):
        return id % 2

    def reset(self):
        return [Info(id, np.full(self.brains[name][0], id)) for id, name in self.names.items()]

    def step(self, actions):
        assert all(actions[id].tolist() in ([n] for n in range(self.behaviour(id)[1])) for id in self.names)
        return [info._replace(reward=float(actions[info.id][0]), done=True) for info in self.reset()] + self.reset()


class Reaching:
    """It has the spaces and agents of a body of Udacity's. A step pays for a first action near the first reading."""

    BODIES = {"Reacher": (33, 4, 20), "Crawler": (129, 20, 12)}  # noqa: RUF012
    frames = 1

    def __init__(self, name, seed):
        self.name, (self.frame_size, self.actions, self.count) = name, self.BODIES[name]
        self.rng = np.random.default_rng(seed)

    def team(self, id):
        return 0

    def reset(self):
        self.seen = self.rng.uniform(-1, 1, (self.count, self.frame_size))
        return [Info(id, seen) for id, seen in enumerate(self.seen)]

    def step(self, actions):
        assert all(len(action) == self.actions for action in actions.values())
        paid = [-abs(float(actions[id][0] - seen[0])) for id, seen in enumerate(self.seen)]
        return [Info(id, seen, paid[id], True) for id, seen in enumerate(self.seen)] + self.reset()
