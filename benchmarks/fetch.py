"""Gymnasium-Robotics' Fetch tasks, as `benchmarks.fetch:FetchPush-v4` and so on, and a script that picks and places."""

from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
from gymnasium_robotics.utils import mujoco_utils

# Release 1.4.2 asserts that a numpy integer is among some enums, which fails under MuJoCo 4.2.
JOINTS = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
mujoco_utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": JOINTS})

OPEN, SHUT, GAIN = 1.0, -1.0, 10.0


def pick_and_place(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Hover over the block, come down on it, shut the fingers, and carry it to the goal."""
    to_block, fingers = observation["observation"][6:9], observation["observation"][9:11].sum()
    if np.linalg.norm(to_block) < 0.02:
        is_held = fingers < 0.055
        move, grip = observation["desired_goal"] - observation["achieved_goal"] if is_held else to_block, SHUT
    else:
        move, grip = to_block + [0, 0, 0.06 * (np.linalg.norm(to_block[:2]) > 0.015)], OPEN  # noqa: RUF005
    return np.append(GAIN * move, grip).clip(-1, 1).astype(np.float32)


def scripted_episodes(count: int, seed: int) -> list[dict]:
    env, episodes = gymnasium.make("FetchPickAndPlace-v4"), []
    for number in range(count):
        seen, actions, rewards = [env.reset(seed=None if number else seed)[0]], [], []
        for _ in range(env.spec.max_episode_steps):
            actions.append(pick_and_place(seen[-1]))
            observation, reward, *_ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward)
        episodes.append({"observations": seen, "actions": actions, "rewards": rewards})
    return episodes
