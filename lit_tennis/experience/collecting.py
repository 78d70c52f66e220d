"""One rank's play: its environments, and the collector that explores them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tensordict import TensorDictBase

from lit_tennis.core.seeds import Stream, derive_seeds, one_seed
from lit_tennis.envs.base import Task
from lit_tennis.experience.collectors import LocalCollector, Workers
from lit_tennis.experience.explorer import Explorer, Worker


class Collecting:
    """Building it makes `env`, which shows the task's spaces. Workers make their own, so for them it is closed."""

    def __init__(
        self, task: Task, *, seed: int, rank: int, steps: int, workers: int, asynchronous: bool, last_noise: float
    ) -> None:
        self.task, self.seed, self.rank, self.steps, self.asynchronous = task, seed, rank, steps, asynchronous
        self.noise_factors = np.linspace(1, last_noise, workers).tolist()
        self.in_workers = workers > 1 or asynchronous
        self.frames = 0
        self.in_progress = False
        self.saved_episodes: dict[str, Any] | None = None
        self._collector: LocalCollector | Workers | None = None
        self.env = task.make(self._worker(0).court_seeds)
        self.frames_per_round = self.env.courts * steps * (1 if asynchronous else workers)
        if self.in_workers:
            self.env.close()

    def start(self, explorer: Explorer) -> None:
        if self.in_workers:
            workers = [self._worker(number) for number in range(len(self.noise_factors))]
            self._collector = Workers(
                self.task, explorer.cpu(), workers, self.env.courts * self.steps, self.asynchronous
            )
        else:
            self._collector = LocalCollector(self.env, explorer, self._worker(0), self.steps)
            if self.saved_episodes:
                self._collector.load_episode_state(self.saved_episodes)

    def collect(self) -> Sequence[TensorDictBase]:
        """A round's batches of [courts, time], each from one worker."""
        self.in_progress = True
        assert self._collector is not None
        collected = self._collector.collect()
        self.frames += sum(batch.numel() for batch in collected)
        self.in_progress = False
        return collected

    def episode_state(self) -> dict[str, Any] | None:
        """The open episodes, if the environment can be saved."""
        if self._collector is None:
            return self.saved_episodes
        return None if self.in_progress else self._collector.episode_state()  # a broken round left them half played

    def close(self) -> None:
        if self._collector is not None:
            self.saved_episodes = self.episode_state()  # `trainer.save_checkpoint` may yet be called
            self._collector.shutdown()
        elif not self.env.is_closed:
            self.env.close()
        self._collector = None

    def _worker(self, number: int) -> Worker:
        return Worker(
            number,
            court_seeds=derive_seeds(self.seed, Stream.TRAINING, self.rank, number, count=self.task.courts),
            noise_seed=one_seed(self.seed, Stream.EXPLORATION, self.rank, number, self.frames),
            noise_factor=self.noise_factors[number],
        )
