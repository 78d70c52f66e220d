"""The evaluating side of the datamodule: which episodes each kind of evaluation plays."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.envs.base import Task
from lit_tennis.experience.playing.evaluation import Evaluation, final_seeds, selection_seeds
from lit_tennis.experience.playing.selfplay import Pool, RatedEvaluation
from lit_tennis.policy.acting import LivePolicy

MOST_COURTS = 10  # in the comparison at the end, which may have thousands of short episodes


@dataclass
class Evaluating:
    """Each of the three kinds has seeds that no other kind has, and that training never uses."""

    task: Task
    seed: int
    frames: int
    close_training_env: Callable[[], bool]
    pool: Pool | None
    """In self-play, evaluations meet these snapshots of the policy."""
    policy: LivePolicy | None

    def periodic(self, episodes: int) -> Evaluation:
        return self._of(selection_seeds(self.seed, self.frames, episodes, self.task.evaluation_courts), episodes)

    def deciding(self, episodes: int) -> Evaluation:
        """Return the episodes on which two policies are compared at the end."""
        courts = min(max(math.ceil(episodes / 10), self.task.evaluation_courts), episodes, MOST_COURTS)
        return self._of(derive_seeds(self.seed, Stream.SELECTION, 0, 0, 0, count=courts), episodes)

    def fresh(self, episodes: int) -> Evaluation:
        """Return the episodes that give the score to publish."""
        return self._of(final_seeds(self.seed, episodes, self.task.evaluation_courts), episodes)

    def _of(self, seeds: list[int], episodes: int) -> Evaluation:
        arguments = self.task, seeds, episodes, self.close_training_env
        if self.pool and self.pool.snapshots and self.policy:
            return RatedEvaluation(*arguments, pool=self.pool, player=self.policy.player, seed=self.seed)
        return Evaluation(*arguments)
