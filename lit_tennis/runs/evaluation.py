"""Noise-free scores, on seeds that training never used."""

import math
from collections.abc import Callable
from contextlib import closing

import numpy as np

from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.errors import require
from lit_tennis.policy.saving import Act, SavedPolicy
from lit_tennis.seeds import Stream, derive_seeds

MAX_EPISODE_STEPS = 100_000


def selection_seeds(seed: int, frames: int, episodes: int) -> list[int]:
    """For an evaluation during a run. Each court plays eight episodes.

    Noise-free rallies settle into one rhythm, so every court's second episode opens at much the same point of it.
    Only a long sequence shows the openings that a policy misses.
    """
    return derive_seeds(seed, Stream.SELECTION, frames, count=math.ceil(episodes / 8))


def fresh_seeds(seed: int, episodes: int, courts: int | None = None) -> list[int]:
    """For a score to publish. By default each court plays ten episodes."""
    return derive_seeds(seed, Stream.EVALUATION, count=min(courts or math.ceil(episodes / 10), episodes))


def evaluate(
    policy: SavedPolicy, task: Task, seeds: list[int], episodes: int, give_up: Callable[[], bool] = bool
) -> list[float]:
    """Play on courts made for the occasion, so that nothing in training can change."""
    with closing(task.make(seeds)) as env:
        policy.require_fit(env.spaces, "the policy")
        return play_episodes(policy.act, env, episodes, give_up)


def play_episodes(act: Act, env: BatchedEnv, episodes: int, give_up: Callable[[], bool] = bool) -> list[float]:
    """Each court plays its fixed share of consecutive episodes: the first to finish would be the shortest.

    The list of scores is cut short only if `give_up` becomes true.
    """
    remaining = np.bincount(np.arange(episodes) % env.courts, minlength=env.courts)
    scores: list[float] = []
    observation, steps_since_an_end = env.begin(), 0
    while len(scores) < episodes and not give_up():
        played = env.play(act(observation))
        steps_since_an_end += 1
        if played.done.any() and (counted := played.done & (remaining > 0)).any():
            scores += played.score[counted].tolist()
            remaining -= counted
            steps_since_an_end = 0
        require(
            steps_since_an_end < MAX_EPISODE_STEPS,
            f"an episode ran {MAX_EPISODE_STEPS:,} steps: give the task a time limit",
        )
        observation = env.carry_on(played)
    return scores
