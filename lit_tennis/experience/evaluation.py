"""Noise-free scores, on seeds that training never used."""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np

from lit_tennis.core.errors import UserError, first_line
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.experience.scoreboard import Endings
from lit_tennis.policy.saving import Act, SavedPolicy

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


@dataclass
class Trial:
    """Episodes to play on courts made for the occasion, so that nothing in training can change."""

    task: Task
    seeds: list[int]
    episodes: int
    make_room: Callable[[], bool] = lambda: True
    """Closes the training environment, if that may be what keeps another from opening. Says whether it may."""
    endings: Endings = field(default_factory=Endings)

    def scores(self, policy: SavedPolicy, on_step: Callable[[], object] = bool) -> list[float]:
        """`on_step` may end the trial, by raising."""
        try:
            env, observation = self._open(policy)
            with closing(env):
                return play_episodes(policy.act, env, self.episodes, on_step, observation, self.endings)
        except UserError as error:
            raise UserError(f"in an evaluation, {error}") from error

    def _open(self, policy: SavedPolicy) -> tuple[BatchedEnv, np.ndarray]:
        if self.task.one_at_a_time:
            self.make_room()
            return self._begin(policy, self.seeds[:1])
        try:
            return self._begin(policy, self.seeds)
        except Exception as error:
            if not self.make_room():
                raise
            alone = self._begin(policy, self.seeds[:1])
            warnings.warn(
                f"A second copy of the task would not open ({first_line(error)}). "
                "So each evaluation plays on one court, and ends any training episode that is open.",
                stacklevel=1,
            )
            return alone

    def _begin(self, policy: SavedPolicy, seeds: list[int]) -> tuple[BatchedEnv, np.ndarray]:
        with ExitStack() as opened:
            env = opened.enter_context(closing(self.task.make(seeds)))
            policy.require_fit(env.spaces, "the policy")
            observation = env.begin()
            opened.pop_all()
        return env, observation


def play_episodes(
    act: Act,
    env: BatchedEnv,
    episodes: int,
    on_step: Callable[[], object] = bool,
    observation: np.ndarray | None = None,
    endings: Endings | None = None,
) -> list[float]:
    """Each court plays its fixed share of consecutive episodes: the first to finish would be the shortest."""
    remaining = np.bincount(np.arange(episodes) % env.courts, minlength=env.courts)
    scores: list[float] = []
    observation, steps_since_an_end = env.begin() if observation is None else observation, 0
    while len(scores) < episodes:
        on_step()
        played = env.play(act(observation))
        steps_since_an_end += 1
        if np.count_nonzero(played.done) and (counted := played.done & (remaining > 0)).any():
            scores += played.score[counted].tolist()
            if endings:
                endings.add(played.ending[counted])
            remaining -= counted
            steps_since_an_end = 0
        if steps_since_an_end >= MAX_EPISODE_STEPS:
            raise UserError(
                f"an episode ran {MAX_EPISODE_STEPS:,} steps: give the task a time limit, such as max_episode_steps"
            )
        observation = env.carry_on(played)
    return scores
