"""Small tasks that are seen in pictures."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tests.envs.crowds import Toy

FORMS = {  # from bytes of [height, width, 3]
    "last": lambda picture: picture,
    "first": lambda picture: picture.transpose(2, 0, 1),
    "grey": lambda picture: picture[..., 0],
    "floats": lambda picture: np.float32(picture / 127.5 - 1),
    "stack": lambda picture: np.stack([picture, picture // 2]),
}


def draw(place, height=24, width=40):
    """A red square on blue, at a place from -1 to 1 in each direction."""
    picture = np.full((height, width, 3), (10, 20, 90), np.uint8)
    top, left = (round((each + 1) / 2 * (side - 6)) for each, side in zip(place, (height, width), strict=True))
    picture[top : top + 6, left : left + 6] = 250, 60, 0
    return picture


class Spot(gymnasium.Env):
    """Each action should say where the square is."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = Box(-1, 1, (2,))

    def __init__(self, form="last", render_mode=None):
        self.form, self.render_mode, self.drawings = FORMS[form], render_mode, 0
        example = self.form(draw([0, 0]))
        self.observation_space = Box(*(-1, 1) if form == "floats" else (0, 255), example.shape, example.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time, reward = self.time + 1, -float(np.abs(action - self.place).mean())
        return self.observe(), reward, False, self.time == 6, {}

    def observe(self):
        self.place = self.np_random.uniform(-1, 1, 2)
        return self.form(draw(self.place))

    def render(self):
        self.drawings += 1
        return draw(self.place, 50, 70)


class Cockpit(Spot):
    """Two cameras, with numbers before, between and after them."""

    def __init__(self):
        super().__init__()
        wide, small = Box(0, 255, (24, 40, 3), np.uint8), Box(0, 1, (1, 16, 16))
        self.observation_space = Dict(
            [("time", Box(0, 9, (1,))), ("wide", wide), ("place", Box(-1, 1, (2,))), ("small", small)]
        )

    def observe(self):
        wide = super().observe()
        small = np.float32(draw(self.place, 16, 16)[None, ..., 0] / 255)
        return {"time": np.float32([self.time]), "wide": wide, "place": np.float32(self.place), "small": small}


class Lookouts(Toy):
    """Two lookouts see the square, and a clerk sees the time."""

    def __init__(self):
        self.possible_agents, self.lives, self.length = ["lookout_0", "clerk", "lookout_1"], {}, 4
        self.seen = dict.fromkeys(self.possible_agents, Box(0, 255, (24, 40, 3), np.uint8)) | {"clerk": Box(0, 9, (1,))}
        self.acted = dict.fromkeys(self.possible_agents, Box(-1, 1, (2,)))

    def observe(self):
        self.place = self.rng.uniform(-1, 1, 2)
        return {agent: np.float32([self.time]) if agent == "clerk" else draw(self.place) for agent in self.agents}

    def rewards(self, actions):
        return {agent: -np.abs(action - self.place).mean() for agent, action in actions.items()}


def spots():
    return gymnasium.vector.SyncVectorEnv([Spot, Spot])


class Grid(Spot):
    """A small grid of floats with four channels, of which the first shows one cell."""

    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, 2, (4, 11, 11))

    def observe(self):
        grid, cell = np.zeros((4, 11, 11), np.float32), self.np_random.integers(11, size=2)
        self.place, grid[0, *cell] = cell / 5 - 1, 1
        return grid
