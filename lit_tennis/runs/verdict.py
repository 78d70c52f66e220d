"""How a run went: its delivered policy beside random play and the last policy, and what to try if it went badly."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lit_tennis.core.metrics import SCORE
from lit_tennis.experience import Experience
from lit_tennis.experience.playing.selfplay import ANCHOR
from lit_tennis.learning.agent import Agent
from lit_tennis.policy.saving import SavedPolicy
from lit_tennis.runs.delivery import Result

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


class _TooLong(Exception):
    """Random play may never end an episode that only success ends."""


def random_play(agent: Agent, experience: Experience, episodes: int, on_step: Callable[[], object]) -> Result | None:
    """Play uniform actions on the seeds of the fresh evaluation, unless that takes longer than training did."""
    rng, (low, high), steps = np.random.default_rng(experience.seed), agent.spaces.bounds(), itertools.count()

    def act(observation: np.ndarray) -> np.ndarray:
        if next(steps) > max(experience.scoreboard.frames, 10_000):
            raise _TooLong
        return rng.uniform(low, high, (*observation.shape[:-1], agent.spaces.action_size)).astype(np.float32)

    try:
        return Result.of(
            SavedPolicy(act, agent.description), experience.fresh_trial(min(episodes, RANDOM_EPISODES)), on_step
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

    def metrics(self) -> dict[str, float]:
        results = {"fresh": self.delivered, "last": self.last or self.delivered, "random": self.random}
        metrics: dict[str, float] = {}
        for name, result in results.items():
            if result:
                metrics |= {f"eval/{name}_score": result.mean} | result.trial.metrics(f"eval/{name}_")
        return metrics | ({} if math.isnan(self.delivered.error) else {"eval/fresh_score_error": self.delivered.error})

    def lines(self) -> list[str]:
        trial, which = self.delivered.trial, "an earlier one" if self.last else "the last one"
        if elo := trial.metrics().get("elo"):
            return [
                f"The delivered policy is {which}. Its Elo rating is {elo:,.0f}, where the first had {ANCHOR:,.0f}."
            ]
        kind = "an" if trial.caveat else "a fresh"
        lines = [
            f"The delivered policy is {which}. It {_shown(self.delivered, f'{kind} evaluation of ')}{trial.caveat}"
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
        delivered, random, endings = self.delivered, self.random, self.delivered.trial.metrics()
        is_better = delivered.beats(random, self.measure) or delivered.beats(random, SCORE)
        is_short = endings["episode_length"] <= min(AT_ONCE, random.trial.metrics()["episode_length"] + 1)
        troubles = {
            NO_BETTER: not is_better,
            COLLAPSED: is_better and self.last and self.last.mean < (delivered.mean + random.mean) / 2,
            ENDS_AT_ONCE: self.ends_early and is_short and endings.get("success_rate", 0) < 0.5,
        }
        return [line for line, is_so in troubles.items() if is_so]


def _shown(result: Result, evaluation: str = "") -> str:
    endings, error = result.trial.metrics(), "" if math.isnan(result.error) else f" ± {float(f'{result.error:.2g}'):,g}"
    success = f", and succeeds in {endings['success_rate']:.0%} of them" if "success_rate" in endings else ""
    episodes = f"{len(result.scores):,} episodes of {endings['episode_length']:,.0f} steps"
    return f"scores {brief(result.mean)}{error} in {evaluation}{episodes}{success}."


def brief(score: float) -> str:
    return f"{score:,.0f}" if 100 <= abs(score) < 1e7 else f"{score:.2f}" if 0.1 <= abs(score) < 100 else f"{score:.2g}"
