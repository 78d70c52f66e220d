"""Made-up play, and a replay to hold it."""

import numpy as np

from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs.base import Rollout, Status
from lit_tennis.experience import ScaledReward
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.shaping import ShapedReward
from lit_tennis.experience.replay.views import NStep, Observations

ON, END, LIMIT, HIDDEN, WAIT = Status
ONE = Spaces(1, (-1000.0,), (1000.0,))


def replay(
    rows=1000, *, n=1, gamma=0.5, history=1, courts=1, agents=1, spaces=ONE, shaping=None, whole=False, **options
):
    spaces = (
        Spaces.of_court([AgentSpec(str(agent), "", "", spaces) for agent in range(agents)]) if agents > 1 else spaces
    )
    views, reward = (
        [NStep(lambda: n, gamma), Observations(history, whole)],
        ShapedReward(spaces, ScaledReward(), shaping, gamma),
    )
    return Replay(spaces, views, reward, rows=rows, rows_per_slot=agents, courts=courts, **options)


def add(buffer, observation, reward, next_observation, status, chunk=1000):
    """Each is [courts, time, agents]. An action is the negative of its observation's first value."""
    seen, reached = (np.float32(each).reshape(*np.shape(status), -1) for each in (observation, next_observation))
    columns = {"observation": seen, "action": -seen[..., :1], "reward": np.float32(reward)}
    columns |= {"next_observation": reached, "status": np.int8(status)}
    for start in range(0, seen.shape[1], chunk):
        part = {name: column[:, start : start + chunk] for name, column in columns.items()}
        played = Rollout(**dict.fromkeys(Rollout._fields, np.zeros(part["status"].shape[:2], int)) | part)
        buffer.add(played, buffer.shaped_reward(**part))


def add_numbered(buffer, start, stop):
    """One long episode, in which step t pays t."""
    numbers = np.arange(start, stop).reshape(1, -1, 1)
    add(buffer, numbers, numbers, numbers + 1, 0 * numbers, chunk=1)


def all_rows(buffer):
    return buffer.storage.get(buffer.storage.drawable())
