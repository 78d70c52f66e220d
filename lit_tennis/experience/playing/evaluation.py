"""Noise-free scores, on seeds that training never used."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np

from lit_tennis.core.errors import UserError, first_line
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.envs.base import Played
from lit_tennis.experience.playing.match import Match
from lit_tennis.experience.playing.scoreboard import Endings
from lit_tennis.policy.outside import AnyPlayer

MAX_EPISODE_STEPS = 100_000


def selection_seeds(seed: int, frames: int, episodes: int, least_courts: int = 1) -> list[int]:
    """Return the seeds for an evaluation during a run. Each court plays up to eight episodes.

    Noise-free rallies settle into one rhythm, so every court's second episode opens at much the same point of it.
    Only a long sequence shows the openings that a policy misses.
    """
    return derive_seeds(seed, Stream.SELECTION, frames, count=min(max(math.ceil(episodes / 8), least_courts), episodes))


def fresh_seeds(seed: int, episodes: int, courts: int | None = None) -> list[int]:
    """Return the seeds for a score to publish. By default each court plays ten episodes."""
    return derive_seeds(seed, Stream.EVALUATION, count=min(courts or math.ceil(episodes / 10), episodes))


def final_seeds(seed: int, episodes: int, least_courts: int = 1) -> list[int]:
    """Return the seeds for a run's own fresh score. Two courts are enough to show a task that ignores its seed."""
    return derive_seeds(seed, Stream.FINAL, count=min(max(math.ceil(episodes / 10), 2, least_courts), episodes))


@dataclass
class Evaluation:
    """These are episodes to play on courts made for the occasion, so that nothing in training can change."""

    task: Task
    seeds: list[int]
    episodes: int
    close_training_env: Callable[[], bool] = lambda: True
    """This closes the training environment if that may keep another from opening, and says whether it may."""
    endings: Endings = field(default_factory=Endings)
    opponent: AnyPlayer | None = None
    is_contest: bool = False
    """This says whether the two sides are rivals even if the task has no teams."""
    results: list[int] = field(default_factory=list)
    """This holds the result of each game against a rival: 1 for a win, 0 for a draw and -1 for a loss."""
    repeats: int = 1
    """This says how many courts played the very same episodes, as they do if the task ignores its seed."""
    courts: list[int] = field(default_factory=list)
    """This says on which court each score was made."""
    _has_moved: bool = False

    def scores(self, policy: AnyPlayer, on_step: Callable[[], object] = bool) -> list[float]:
        """`on_step` may end the trial, by raising."""
        try:
            env, observation = self._open()
            with closing(env):
                self.endings.teams, self.repeats = env.scored_teams, env.courts
                return self._play(Match(env, policy, self.opponent), observation, on_step)
        except UserError as error:
            raise UserError(f"in an evaluation, {error}") from error

    def try_one_step(self, policy: AnyPlayer) -> None:
        env, observation = self._open()
        with closing(env):
            next(Match(env, policy, self.opponent).steps(observation))

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """Return the metrics of the episodes played, beside their score."""
        return self.endings.metrics(prefix)

    @property
    def caveat(self) -> str:
        """Return any warning that should follow its score."""
        if self.repeats == 1 or not self._has_moved:  # a bandit shows nothing that a seed could change
            return ""
        return (
            f" They are not fresh: all {self.repeats} courts played the same, so the task's `reset` ignores its seed."
        )

    def _play(self, match: Match, first: np.ndarray, on_step: Callable[[], object]) -> list[float]:
        """Between rivals, the score is our side's mean return. Partners share the task's own."""
        # PettingZoo does not say whether a game is cooperative. If it is, each side's return is the shared one anyway.
        env, scores = match.env, []
        is_open = env.scored_teams and env.spaces.game is None
        are_rivals = self.is_contest or is_open or any(agent.team for agent in env.spaces.agents)
        for observation, played, counted in counted_steps(match.steps(first), env.courts, self.episodes):
            on_step()
            if self.repeats > 1:
                self._has_moved |= bool((observation != first).any())
                is_same = (observation == observation[0]).all() and np.allclose(played.score, played.score[0])
                self.repeats = self.repeats if is_same else 1
            if counted is not None:
                score = played.score
                self.endings.add(played.ending[counted])
                if match.sides and are_rivals:
                    score, theirs = match.sides.returns(played.ending[:, 2:])
                    self.results += np.sign(score - theirs)[counted].astype(int).tolist()
                scores += score[counted].tolist()
                self.courts += np.flatnonzero(counted).tolist()
        return scores

    def _open(self) -> tuple[BatchedEnv, np.ndarray]:
        if self.task.one_at_a_time:
            self.close_training_env()
            return self._begin(self.seeds[:1])
        try:
            return self._begin(self.seeds)
        except Exception as error:
            if not self.close_training_env():
                raise
            alone = self._begin(self.seeds[:1])
            warnings.warn(
                f"A second copy of the task would not open ({first_line(error)}). "
                "So each evaluation plays on one court, and ends any training episode that is open.",
                stacklevel=1,
            )
            return alone

    def _begin(self, seeds: list[int]) -> tuple[BatchedEnv, np.ndarray]:
        with ExitStack() as opened:
            env = opened.enter_context(closing(self.task.make(seeds)))
            observation = env.begin()
            opened.pop_all()
        return env, observation


def counted_steps(
    steps: Iterator[tuple[np.ndarray, Played]], courts: int, episodes: int
) -> Iterator[tuple[np.ndarray, Played, np.ndarray | None]]:
    """Add to each step the courts whose episodes end there and count, if any do, and stop after so many episodes.

    Each court plays its fixed share of consecutive episodes, since the first to finish would be the shortest.
    """
    remaining, steps_since_an_end = np.bincount(np.arange(episodes) % courts, minlength=courts), 0
    for observation, played in steps:
        if np.count_nonzero(played.done) and (counted := played.done & (remaining > 0)).any():
            yield observation, played, counted
            remaining, steps_since_an_end = remaining - counted, 0
            if not remaining.any():
                return
        else:
            yield observation, played, None
            require_an_end(steps_since_an_end := steps_since_an_end + 1)


def require_an_end(steps: int) -> None:
    if steps >= MAX_EPISODE_STEPS:
        raise UserError(
            f"an episode ran {MAX_EPISODE_STEPS:,} steps: give the task a time limit, such as max_episode_steps"
        )
