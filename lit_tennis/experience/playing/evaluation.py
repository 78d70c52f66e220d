"""Noise-free scores, on seeds that training never used."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np

from lit_tennis.core.errors import UserError, first_line
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.envs.base import Played
from lit_tennis.experience.playing.history import Playing
from lit_tennis.experience.playing.scoreboard import Endings
from lit_tennis.experience.playing.seating import Seating
from lit_tennis.policy.saving import Act, SavedPolicy

MAX_EPISODE_STEPS = 100_000


def selection_seeds(seed: int, frames: int, episodes: int, least_courts: int = 1) -> list[int]:
    """For an evaluation during a run. Each court plays up to eight episodes.

    Noise-free rallies settle into one rhythm, so every court's second episode opens at much the same point of it.
    Only a long sequence shows the openings that a policy misses.
    """
    return derive_seeds(seed, Stream.SELECTION, frames, count=min(max(math.ceil(episodes / 8), least_courts), episodes))


def fresh_seeds(seed: int, episodes: int, courts: int | None = None) -> list[int]:
    """For a score to publish. By default each court plays ten episodes."""
    return derive_seeds(seed, Stream.EVALUATION, count=min(courts or math.ceil(episodes / 10), episodes))


def final_seeds(seed: int, episodes: int, least_courts: int = 1) -> list[int]:
    """For a run's own fresh score. Two courts are enough to show a task that ignores its seed."""
    return derive_seeds(seed, Stream.FINAL, count=min(max(math.ceil(episodes / 10), 2, least_courts), episodes))


@dataclass
class Trial:
    """Episodes to play on courts made for the occasion, so that nothing in training can change."""

    task: Task
    seeds: list[int]
    episodes: int
    make_room: Callable[[], bool] = lambda: True
    """Closes the training environment, if that may be what keeps another from opening. Says whether it may."""
    endings: Endings = field(default_factory=Endings)
    opponent: SavedPolicy | None = None
    is_contest: bool = False
    """Whether the two sides are rivals even if the task has no teams."""
    results: list[int] = field(default_factory=list)
    """Of each game against a rival: 1 for a win, 0 for a draw and -1 for a loss."""
    repeats: int = 1
    """How many courts played the very same episodes, as they do if the task ignores its seed."""
    _has_moved: bool = False

    def scores(self, policy: SavedPolicy, on_step: Callable[[], object] = bool) -> list[float]:
        """`on_step` may end the trial, by raising."""
        try:
            env, observation = self._open()
            with closing(env):
                self.endings.teams, self.repeats = env.scored_teams, env.courts
                ours = Playing(policy, env, "the policy")
                if self.opponent:
                    return self._against(Playing(self.opponent, env, "the opponent"), ours, env, on_step, observation)
                act = self._watching(ours)
                return play_episodes(act, env, self.episodes, on_step, observation, self._count, [ours])
        except UserError as error:
            raise UserError(f"in an evaluation, {error}") from error

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """Of the episodes played, beside their score."""
        return self.endings.metrics(prefix)

    @property
    def caveat(self) -> str:
        """To follow its score."""
        if self.repeats == 1 or not self._has_moved:  # a bandit shows nothing that a seed could change
            return ""
        return (
            f" They are not fresh: all {self.repeats} courts played the same, so the task's `reset` ignores its seed."
        )

    def _watching(self, act: Act) -> Act:
        first: list[np.ndarray] = []

        def watched(observation: np.ndarray) -> np.ndarray:
            if self.repeats > 1:
                first[:] = first or [observation]
                self._has_moved |= bool((observation != first[0]).any())
                self.repeats = 1 if (observation != observation[0]).any() else self.repeats
            return act(observation)

        return watched

    def _count(self, played: Played, counted: np.ndarray) -> np.ndarray:
        self.endings.add(played.ending[counted])
        self.repeats = self.repeats if np.allclose(played.score, played.score[0]) else 1
        return played.score

    def _against(
        self,
        opponent: Playing,
        policy: Playing,
        env: BatchedEnv,
        on_step: Callable[[], object],
        observation: np.ndarray,
    ) -> list[float]:
        """Between rivals, the score is our side's mean return. Partners share the task's own."""
        # PettingZoo does not say whether a game is cooperative. If it is, each side's return is the shared one anyway.
        is_open = env.scored_teams and env.spaces.game is None
        are_rivals = self.is_contest or bool(is_open) or any(seat.team for seat in env.spaces.seats)
        seating = Seating(env.spaces, env.courts)

        def count(played: Played, counted: np.ndarray) -> np.ndarray:
            shared, (ours, theirs) = self._count(played, counted), seating.returns(played.ending[:, 2:])
            seating.change_sides(played.done)
            self.results += np.sign(ours - theirs)[counted & are_rivals].astype(int).tolist()
            return ours if are_rivals else shared

        def act(observation: np.ndarray) -> np.ndarray:
            return seating.actions(policy(observation), opponent(observation))

        return play_episodes(self._watching(act), env, self.episodes, on_step, observation, count, [policy, opponent])

    def _open(self) -> tuple[BatchedEnv, np.ndarray]:
        if self.task.one_at_a_time:
            self.make_room()
            return self._begin(self.seeds[:1])
        try:
            return self._begin(self.seeds)
        except Exception as error:
            if not self.make_room():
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


def play_episodes(
    act: Act,
    env: BatchedEnv,
    episodes: int,
    on_step: Callable[[], object] = bool,
    observation: np.ndarray | None = None,
    score: Callable[[Played, np.ndarray], np.ndarray] = lambda played, counted: played.score,
    players: Sequence[Playing] = (),
) -> list[float]:
    """Each court plays its fixed share of consecutive episodes: the first to finish would be the shortest."""
    remaining = np.bincount(np.arange(episodes) % env.courts, minlength=env.courts)
    scores: list[float] = []
    observation, steps_since_an_end = env.begin() if observation is None else observation, 0
    while len(scores) < episodes:
        on_step()
        played = env.play(act(observation))
        for player in players:
            player.follow(played)
        steps_since_an_end += 1
        if np.count_nonzero(played.done) and (counted := played.done & (remaining > 0)).any():
            scores += score(played, counted)[counted].tolist()
            remaining -= counted
            steps_since_an_end = 0
        require_an_end(steps_since_an_end)
        observation = env.carry_on(played)
    return scores


def require_an_end(steps: int) -> None:
    if steps >= MAX_EPISODE_STEPS:
        raise UserError(
            f"an episode ran {MAX_EPISODE_STEPS:,} steps: give the task a time limit, such as max_episode_steps"
        )
