"""Small PettingZoo tasks with known answers."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Toy(ParallelEnv):
    metadata = {"name": "toy", "render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.acted[agent]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.acted[agent].contains(action) for agent, action in actions.items())
        self.time += 1
        rewards = self.rewards(actions)
        terminated = {agent: self.lives.get(agent) == self.time for agent in self.agents}
        truncated = {agent: self.time == self.length and not terminated[agent] for agent in self.agents}
        observations, infos = self.observe(), {agent: {} for agent in self.agents}
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return observations, rewards, terminated, truncated, infos

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)


class Patrol(Toy):
    """Two scouts and a base, each paid its first action. Each sees the time and its number. One scout falls early."""

    def __init__(self, speaks=False):
        self.possible_agents, self.lives, self.length = ["scout_0", "base", "scout_1"], {"scout_1": 2}, 4
        scout, self.state_space = Box(0, 9, (2,)), Box(0, 99, (5,))
        self.seen = {"scout_0": scout, "scout_1": scout, "base": Dict(time=Box(0, 9, (1,)), flag=Discrete(2))}
        self.acted = {"scout_0": Box(0, 1, (1,)), "scout_1": Box(0, 1, (1,)), "base": Box(10, 12, (2, 1), np.float64)}
        if speaks:
            self.acted["base"] = Text(2)

    def observe(self):
        scouts = {f"scout_{n}": np.float32([self.time, n + 1]) for n in range(2)}
        everyone = scouts | {"base": {"time": np.float32([self.time]), "flag": 1}}
        return {agent: everyone[agent] for agent in self.agents}

    def rewards(self, actions):
        return {agent: action.flat[0] for agent, action in actions.items()}

    def state(self):
        return np.full(5, 10.0 * self.time)


def turn_based():
    return parallel_to_aec(Patrol())


class Match(Toy):
    """The higher action wins, so the best is 1 whatever the other does."""

    def __init__(self):
        self.possible_agents, self.lives, self.length = ["player_0", "player_1"], {"player_0": 1, "player_1": 1}, 1
        self.seen = self.acted = dict.fromkeys(self.possible_agents, Box(-1, 1, (1,)))

    def observe(self):
        return {agent: self.rng.uniform(-1, 1, 1).astype(np.float32) for agent in self.agents}

    def rewards(self, actions):
        margin = (actions["player_0"] - actions["player_1"]).item()
        return {"player_0": margin, "player_1": -margin}


class Relay(Toy):
    """Only the speaker sees the goal, and the listener, which hears its last action, must name it."""

    def __init__(self):
        self.possible_agents, self.lives, self.length = ["speaker", "listener"], {"speaker": 2, "listener": 2}, 2
        self.seen = self.acted = dict.fromkeys(self.possible_agents, Box(-1, 1, (1,)))

    def observe(self):
        if not self.time:
            self.goal, self.said = self.rng.choice([-0.8, 0.8]), 0.0
        return {"speaker": np.float32([self.goal * (self.time == 0)]), "listener": np.float32([self.said])}

    def rewards(self, actions):
        self.said = actions["speaker"].item()
        return dict.fromkeys(self.agents, -((actions["listener"].item() - self.goal) ** 2) * (self.time == 2))
