"""Self-play: the learner's past selves, whom it meets in training and against whom it is rated."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from torch import Tensor

from lit_tennis.core.errors import require_range
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.experience.playing.scoreboard import Endings
from lit_tennis.policy.outside import AnyPlayer
from lit_tennis.policy.saving import SavedPolicy

Weights = dict[str, Tensor]

ANCHOR = 1200.0  # the rating of the first snapshot, which is the policy that the run began with
RECENT_RIVALS, OLDER_RIVALS = 6, 6  # play is not transitive, so a rating from fewer depends on which they are


@dataclass
class SelfPlay:
    """The learner plays one side, and its latest self or a snapshot plays the other. Both have the same noise.

    Args:
        snapshot_every: The frames between snapshots. All are kept, in the checkpoint too.
        swap_every: The frames between draws of the opponent.
        latest_chance: The chance that it is the latest policy, and not a snapshot.
        window: How many of the newest snapshots it is drawn from. By default, from all.
    """

    snapshot_every: int = 20_000
    swap_every: int = 2_000
    latest_chance: float = 0.5
    window: int | None = None

    def __post_init__(self) -> None:
        require_range("data.self_play.snapshot_every", self.snapshot_every, 1)
        require_range("data.self_play.swap_every", self.swap_every, 1)
        require_range("data.self_play.latest_chance", self.latest_chance, 0, 1)
        require_range("data.self_play.window", 1 if self.window is None else self.window, 1)


@dataclass
class Pool:
    settings: SelfPlay
    snapshots: list[Weights] = field(default_factory=list)
    ratings: list[float] = field(default_factory=lambda: [ANCHOR])
    """These are the ratings of the oldest snapshots. Evaluations rate the others, and training never reads them."""
    taken_at: int = -1

    def opponent(self, frames: int, seed: int, current: Callable[[], Weights]) -> Weights | None:
        """Take any snapshot that is due, and return this round's opponent. None stands for the latest policy."""
        settings = self.settings
        if frames // settings.snapshot_every > self.taken_at // settings.snapshot_every:
            self.snapshots.append(current())
            self.taken_at = frames
        is_past, which = np.random.default_rng([seed, frames // settings.swap_every]).random(2)
        candidates = self.snapshots[-(settings.window or 0) :]
        return candidates[int(which * len(candidates))] if is_past >= settings.latest_chance else None

    def state_dict(self) -> dict[str, Any]:
        return {"snapshots": list(self.snapshots), "ratings": list(self.ratings), "taken_at": self.taken_at}


@dataclass(kw_only=True)
class RatedEvaluation(Evaluation):
    """This plays `episodes` games against each of up to twelve snapshots, and fits an Elo rating to the results.

    A snapshot is rated once, against older ones, and keeps that rating. So all of a run's ratings share one scale.
    """

    pool: Pool
    player: Callable[[Weights], SavedPolicy]
    seed: int
    elo: float | None = None
    is_contest: bool = True

    def scores(self, policy: AnyPlayer, on_step: Callable[[], object] = bool) -> list[float]:
        pool = self.pool
        while len(pool.ratings) < len(pool.snapshots):
            seeds = derive_seeds(self.seed, Stream.SELECTION, len(pool.ratings), 0, count=len(self.seeds))
            unseen = replace(self, seeds=seeds, endings=Endings(), results=[])
            pool.ratings.append(unseen.rate(self.player(pool.snapshots[len(pool.ratings)]), on_step)[0])
        self.elo, scores = self.rate(policy, on_step)
        return scores

    def rate(self, policy: AnyPlayer, on_step: Callable[[], object]) -> tuple[float, list[float]]:
        """Play the rated snapshots, and return the rating and the games' scores."""
        count, scores, shares = len(self.pool.ratings), [], []
        older = np.linspace(0, max(count - RECENT_RIVALS, 0), OLDER_RIVALS, endpoint=False).astype(int).tolist()
        rivals = sorted({*older, *range(count)[-RECENT_RIVALS:]})
        for rival in rivals:
            self.opponent = self.player(self.pool.snapshots[rival])
            scores += super().scores(policy, on_step)
            shares.append((1 + statistics.fmean(self.results[-self.episodes :])) / 2)
        return fitted_rating([self.pool.ratings[rival] for rival in rivals], shares, self.episodes), scores

    def metrics(self, prefix: str = "") -> dict[str, float]:
        return super().metrics(prefix) | ({} if self.elo is None else {f"{prefix}elo": self.elo})


def fitted_rating(opponents: Sequence[float], shares: Sequence[float], games: int) -> float:
    """Return the likeliest Elo rating, given the share of the points won in so many games against each opponent.

    A draw is half a point. One imagined draw against the strongest keeps the rating of a clean sweep finite.
    """
    ratings, played = np.array([*opponents, max(opponents)]), np.array([games] * len(opponents) + [1])
    points = played @ np.array([*shares, 0.5])
    return brentq(
        lambda own: played @ (1 / (1 + 10 ** ((ratings - own) / 400))) - points,
        min(ratings) - 4000,
        max(ratings) + 4000,
    )
