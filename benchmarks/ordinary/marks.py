"""A task's two marks, its rule and its best constant action, and any policy's score on the same episodes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from benchmarks.ordinary.base import Ordinary
from lit_tennis.policy.player import Player

STEPS, LEAST_EPISODES, FIRST_SEED = 20_000, 100, 10**6
CLOSED, TIMES_THE_COST = 0.9, 1.5  # the marks for a pass


def score(task: type[Ordinary], act: Callable[[Ordinary, np.ndarray], Any], steps: int = STEPS) -> float:
    """The mean return, over episodes that are the same for every policy."""
    env, total, episodes = task(), 0.0, max(steps // task.length, LEAST_EPISODES * steps // STEPS)
    for seed in range(FIRST_SEED, FIRST_SEED + episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            action, space = act(env, observation), env.action_space
            action = np.clip(action, space.low, space.high) if isinstance(space, Box) else action
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + reward, terminated or truncated
    return total / episodes


def rule_score(task: type[Ordinary]) -> float:
    return score(task, lambda env, _: env.rule())


def constant_score(task: type[Ordinary]) -> float:
    """The score of the best constant action on a grid, which is refined once, or else among 300 samples."""
    if not isinstance(space := task().action_space, Box):
        space.seed(0)
        best = max((space.sample() for _ in range(300)), key=lambda action: score(task, lambda *_: action, STEPS // 20))
        return score(task, lambda *_: best)
    low, high = task().action_space.low, task().action_space.high
    points = 21 if len(low) == 1 else 5
    for _ in range(2):
        grid = np.array([*itertools.product(*np.linspace(low, high, points).T)])
        best = max(grid, key=lambda action: score(task, lambda *_: action, STEPS // 5))
        low, high = best - (high - low) / (points - 1), best + (high - low) / (points - 1)
    return score(task, lambda *_: best)


def random_score(task: type[Ordinary]) -> float:
    rng = np.random.default_rng(FIRST_SEED)
    if hasattr(task, "action_masks"):
        return score(task, lambda env, _: rng.choice(np.flatnonzero(env.action_masks())))
    return score(task, lambda env, _: rng.uniform(env.action_space.low, env.action_space.high))


@functools.cache
def marks(task: type[Ordinary]) -> tuple[float, float]:
    """The two ends of the way. Where the rule is a constant, or none is allowed, the way starts at random play."""
    return (random_score if task.rule_is_constant or hasattr(task, "action_masks") else constant_score)(
        task
    ), rule_score(task)


def passes(task: type[Ordinary], achieved: float) -> bool:
    start, rule = marks(task)
    is_cheap = not task.is_regulator or achieved / rule <= TIMES_THE_COST
    return (achieved - start) / (rule - start) >= CLOSED and is_cheap


def policy_score(task: type[Ordinary], policy: Player, steps: int = STEPS) -> float:
    def act(env: Ordinary, observation: np.ndarray) -> np.ndarray:
        if env.time == 0:
            policy.reset()
        return policy(observation, env.action_masks() if hasattr(env, "action_masks") else None)

    return score(task, act, steps)
