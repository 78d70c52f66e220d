"""The simulator as a TorchRL environment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lit_tennis.core.errors import require_range
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome, Task
from lit_tennis.tennis import Courts
from lit_tennis.tennis.duel import Duels
from lit_tennis.tennis.state import FRAME_SIZE, OBSERVATION_SIZE

GAME = "tennis"
SPACES = Spaces(OBSERVATION_SIZE, (-1.0, -1.0), (1.0, 1.0), FRAME_SIZE, GAME)
SOLVED_SCORE = 0.5
SIDES = ("right", "left")
PARTNERS = Spaces.of_court([AgentSpec(side, "racket", "", SPACES) for side in SIDES])
RIVALS = Spaces.of_court([AgentSpec(side, "racket", side, SPACES) for side in SIDES])


class TennisEnv(BatchedEnv):
    """It has a court for each seed. Between episodes it makes Unity's explicit reset, as people's loops do."""

    _court_spaces = PARTNERS

    def __init__(self, seeds: Sequence[int], solved_score: float | None = SOLVED_SCORE) -> None:
        super().__init__(len(seeds), agents=2, spaces=self._court_spaces, solved_score=solved_score)
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.simulator = Courts(seeds)

    def restart(self, mask: np.ndarray) -> np.ndarray:
        return self.simulator.reset(mask)

    def advance(self, action: np.ndarray) -> Outcome:
        step = self.simulator.step(action)
        return Outcome(step.final_observation, step.reward, step.terminated, step.truncated)

    def snapshot(self) -> dict[str, np.ndarray]:
        return self.simulator._state() | {"returns": self.returns}


@dataclass
class Tennis(Task):
    """This is Udacity's two-agent Tennis, on the simulator.

    Args:
        courts: How many courts each worker trains on.
        solved_score: The mean score over 100 episodes that solves the task.
    """

    courts: int = 1
    solved_score: float | None = SOLVED_SCORE

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 1_000_000)

    def make(self, seeds: Sequence[int]) -> TennisEnv:
        return TennisEnv(seeds, self.solved_score)


class DuelEnv(TennisEnv):
    """The score is the right side's."""

    _court_spaces = RIVALS

    def __init__(self, seeds: Sequence[int], feed_chance: float) -> None:
        self.feed_chance = feed_chance
        super().__init__(seeds, solved_score=None)
        self._scored = [0]

    def reseed(self, seeds: Sequence[int]) -> None:
        self.simulator = Duels(seeds, self.feed_chance)


@dataclass
class Duel(Task):
    """This is our own competitive Tennis: one point an episode, +1 to its winner and -1 to its loser.

    Args:
        courts: How many courts each worker trains on.
        feed_chance: For practice, the chance that a point opens with a random shot in flight, and not with a serve.
    """

    courts: int = 1
    feed_chance: float = 0.0

    def __post_init__(self) -> None:
        require_range("data.task.courts", self.courts, 1, 1_000_000)
        require_range("data.task.feed_chance", self.feed_chance, 0, 1)

    def make(self, seeds: Sequence[int]) -> DuelEnv:
        return DuelEnv(seeds, float(self.feed_chance))


def is_udacitys_build(behaviour: str, spaces: Spaces) -> bool:
    """Return whether a scene is Udacity's Tennis. ML-Agents' later Tennis is another game, with other sizes."""
    return GAME in behaviour.lower() and spaces.fits(SPACES)
