"""The end of a run: which policy it delivers, how that compares with random play, and what to try if it is poor."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from lit_tennis.core.metrics import ELO, SCORE, SUCCESS_RATE
from lit_tennis.experience import Experience
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.experience.playing.selfplay import ANCHOR
from lit_tennis.policy.acting import LivePolicy
from lit_tennis.policy.saving import SavedPolicy

CHANCE = 0.01  # with which the worse of two policies may be found the better
RANDOM_EPISODES = 30  # at most
AT_ONCE = 5  # steps
NO_BETTER = (
    "It is not shown to be better than random play. If the observation lacks a speed, set data.history to 3. "
    "If rewards are rare, give it data.demonstrations."
)
COLLAPSED = "The run collapsed, as its last policy has lost most of what was learnt. It may recover with --resume."
ENDS_AT_ONCE = (
    "Its episodes end almost at once. If that is a failure, it costs less than going on does: "
    "add a reward for each step that does not fail."
)


class Result(NamedTuple):
    """These are one policy's episodes."""

    scores: list[float]
    evaluation: Evaluation

    @classmethod
    def of(cls, policy: SavedPolicy, evaluation: Evaluation, on_step: Callable[[], object]) -> "Result":
        return cls(evaluation.scores(policy, on_step), evaluation)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def error(self) -> float:
        return standard_error(self.scores)

    def values(self, measure: str) -> list[float]:
        return [float(row[1] > 0) for row in self.evaluation.endings.rows] if measure == SUCCESS_RATE else self.scores

    def beats(self, other: "Result", measure: str = SCORE) -> bool:
        """This is Welch's t-test, on one side."""
        from scipy import stats  # it need not delay the start

        ours, theirs = self.values(measure), other.values(measure)
        error = math.hypot(standard_error(ours), standard_error(theirs))
        margin = stats.t.isf(CHANCE, min(len(ours), len(theirs)) - 1) * error
        return statistics.fmean(ours) - statistics.fmean(theirs) > margin + 1e-6 * abs(statistics.fmean(theirs))


def standard_error(values: Sequence[float]) -> float:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan


@dataclass
class BestPolicy:
    """This is the policy with the best evaluation so far. That earns it a comparison with the last, and no more."""

    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    measure: str = SCORE

    def consider(self, policy: LivePolicy, evaluation: dict[str, float], has_goals: bool) -> None:
        """Self-play goes by the rating, and a task with goals by its rate of success. Of equals, the later wins."""
        if has_goals and SUCCESS_RATE in evaluation and self.measure != SUCCESS_RATE:
            self.measure, self.best_score = SUCCESS_RATE, -math.inf
        if (score := evaluation.get(ELO, evaluation.get(self.measure, 0.0))) >= self.best_score:
            self.best_score, self.best_weights = score, policy.weights()

    def compare_with_last(self, policy: LivePolicy, data: Experience, on_step: Callable[[], object]) -> Result | None:
        """Return the last policy's result if this one beats it beyond chance, and otherwise None."""
        weights, board = policy.weights(), data.scoreboard
        if all(each.equal(weights[key]) for key, each in (self.best_weights or {}).items()):
            return None
        # Short episodes are played in their thousands, so that a rare loss shows. Self-play has many opponents.
        episodes = min(max(int(board.frames / (60 if data.self_play else 5) / board.episode_length), 10), 5_000)
        earlier, last = (
            Result.of(policy.player(each), data.evaluating.deciding(episodes), on_step)
            for each in (self.best_weights, None)
        )
        return last if earlier.beats(last, self.measure) else None


class _TooLong(Exception):
    """Random play may never end an episode that only success ends."""


def random_play(
    policy: SavedPolicy, experience: Experience, episodes: int, on_step: Callable[[], object]
) -> Result | None:
    """Play uniform actions on the seeds of the fresh evaluation, unless that takes longer than training did."""
    rng, (low, high), steps = np.random.default_rng(experience.seed), experience.spaces.bounds(), itertools.count()

    def act(observation: np.ndarray) -> np.ndarray:
        if next(steps) > max(experience.scoreboard.frames, 10_000):
            raise _TooLong
        return rng.uniform(low, high, (*observation.shape[:-1], experience.spaces.action_size)).astype(np.float32)

    try:
        return Result.of(
            SavedPolicy(act, policy.description), experience.evaluating.fresh(min(episodes, RANDOM_EPISODES)), on_step
        )
    except _TooLong:
        return None


@dataclass
class Verdict:
    delivered: Result
    last: Result | None
    """This is given only where an earlier policy was delivered."""
    random: Result | None
    measure: str
    ends_early: bool

    @classmethod
    def of(
        cls,
        policy: SavedPolicy,
        last: Result | None,
        measure: str,
        data: Experience,
        episodes: int | Literal["auto"],
        on_step: Callable[[], object],
    ) -> "Verdict":
        """Evaluate the delivered policy afresh, beside random play. `auto` takes a third of the steps of training."""
        board = data.scoreboard
        if episodes == "auto":
            episodes = min(max(int(max(board.frames / 3, 5_000) / board.episode_length), 5), 100)
        delivered = Result.of(policy, data.evaluating.fresh(episodes), on_step)
        random = None if data.spaces.has_rivals or data.self_play else random_play(policy, data, episodes, on_step)
        return cls(delivered, last, random, measure, board.ends_early)

    def metrics(self) -> dict[str, float]:
        results = {"fresh": self.delivered, "last": self.last or self.delivered, "random": self.random}
        metrics: dict[str, float] = {}
        for name, result in results.items():
            if result:
                metrics |= {f"eval/{name}_score": result.mean} | result.evaluation.metrics(f"eval/{name}_")
        return metrics | ({} if math.isnan(self.delivered.error) else {"eval/fresh_score_error": self.delivered.error})

    def lines(self) -> list[str]:
        evaluation, which = self.delivered.evaluation, "an earlier one" if self.last else "the last one"
        if elo := evaluation.metrics().get("elo"):
            return [
                f"The delivered policy is {which}. Its Elo rating is {elo:,.0f}, where the first had {ANCHOR:,.0f}."
            ]
        kind = "an" if evaluation.caveat else "a fresh"
        lines = [
            f"The delivered policy is {which}. It {_shown(self.delivered, f'{kind} evaluation of ')}{evaluation.caveat}"
        ]
        lines += [
            f"{who} {_shown(each)}"
            for who, each in (("The last policy", self.last), ("Random play", self.random))
            if each
        ]
        return lines + self._troubles()

    def _troubles(self) -> list[str]:
        if not self.random:
            return []
        delivered, random, endings = self.delivered, self.random, self.delivered.evaluation.metrics()
        is_better = delivered.beats(random, self.measure) or delivered.beats(random, SCORE)
        is_short = endings["episode_length"] <= min(AT_ONCE, random.evaluation.metrics()["episode_length"] + 1)
        troubles = {
            NO_BETTER: not is_better,
            COLLAPSED: is_better and self.last and self.last.mean < (delivered.mean + random.mean) / 2,
            ENDS_AT_ONCE: self.ends_early and is_short and endings.get("success_rate", 0) < 0.5,
        }
        return [line for line, is_so in troubles.items() if is_so]


def _shown(result: Result, evaluation: str = "") -> str:
    endings = result.evaluation.metrics()
    error = "" if math.isnan(result.error) else f" ± {float(f'{result.error:.2g}'):,g}"
    success = f", and succeeds in {endings['success_rate']:.0%} of them" if "success_rate" in endings else ""
    episodes = f"{len(result.scores):,} episodes of {endings['episode_length']:,.0f} steps"
    return f"scores {brief(result.mean)}{error} in {evaluation}{episodes}{success}."


def brief(score: float) -> str:
    return f"{score:,.0f}" if 100 <= abs(score) < 1e7 else f"{score:.2f}" if 0.1 <= abs(score) < 100 else f"{score:.2g}"
