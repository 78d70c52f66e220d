"""Two arenas of one behaviour, in a faked scene."""

from unittest.mock import Mock

import numpy as np

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status
from lit_tennis.envs.unity.env import UnityEnv
from lit_tennis.envs.unity.scene import Agent, Report

GROUPS = {0: 1, 1: 2, 2: 1, 3: 2, 4: 2, 5: 1}  # by id


def reports(deciding, ended=()):
    """Each agent sees its group. ML-Agents may take an agent out of its group before its last report."""
    last = [Report(Agent("Walker", id), Status.TERMINATED, 0, np.float32([GROUPS[id]])) for id in ended]
    return last + [
        Report(Agent("Walker", id), Status.GOES_ON, 0, np.float32([GROUPS[id]]), GROUPS[id]) for id in deciding
    ]


def test_courts_follow_groups_and_a_dead_agent_is_out_of_play():
    steps = [
        reports(range(4)),
        reports([1, 2, 3], [0]),
        reports([2, 3], [1]),
        reports([2, 3, 4]),
        reports([2, 3, 4, 5]),
    ]
    scene = Mock(teams={"Walker": Spaces(1, (-1.0,), (1.0,))}, player=Mock(timeout=1))
    scene.reset, scene.step = lambda: reports(range(4)), Mock(side_effect=steps)
    env = UnityEnv(scene, agents=None, scoring="max", roll_call_steps=0, two_sides=False)
    seen, statuses = [env.begin()], []
    for _ in steps[1:]:
        statuses.append((played := env.play(np.zeros((2, 2, 1), np.float32))).status[:, 0].tolist())
        seen.append(env.carry_on(played))
    assert all(each[..., 0].tolist() == [[1, 1], [2, 2]] for each in seen)
    ended, out = Status.TERMINATED, Status.CUT_OFF
    assert statuses == [[ended, Status.GOES_ON], [out, ended], [out, out], [out, Status.GOES_ON]]
