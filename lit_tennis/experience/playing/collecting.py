"""One rank's play: its environments, and the collector that explores them."""

from contextlib import suppress
from typing import Any

import numpy as np

from lit_tennis.core.seeds import Stream, derive_seeds, one_seed
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Task
from lit_tennis.experience.playing.collectors import LocalCollector, Workers
from lit_tennis.experience.playing.explorer import Explorer, Worker
from lit_tennis.experience.playing.rollouts import Rollout


class Collecting:
    """Building it makes `env`, which shows the task's spaces. Workers make their own, so for them it is closed."""

    def __init__(
        self, task: Task, *, seed: int, rank: int, steps: int, workers: int, asynchronous: bool, last_noise: float
    ) -> None:
        self.task, self.seed, self.rank, self.steps, self.asynchronous = task, seed, rank, steps, asynchronous
        self.noise_factors = np.linspace(1, last_noise, workers).tolist()
        self.in_workers = workers > 1 or asynchronous
        self.frames = 0
        self._unaccepted = False
        self.saved_episodes: dict[str, Any] | None = None
        self._collector: LocalCollector | Workers | None = None
        self.env = task.make(self._worker(0).court_seeds)
        self.frames_per_round = self.env.courts * steps * (1 if asynchronous else workers)
        if self.in_workers:
            self.env.close()

    def follow_order_of(self, spaces: Spaces) -> None:
        """Before it starts. From now on every copy of the task has this order of agents and inputs, if it can."""
        self.task = self.task.in_order_of(spaces)
        if not self.env.spaces.has_order_of(spaces):
            if not self.env.is_closed:
                self.env.close()
            self.env = self.task.make(self._worker(0).court_seeds)
            if self.in_workers:
                self.env.close()

    @property
    def is_started(self) -> bool:
        return self._collector is not None

    def start(self, explorer: Explorer) -> None:
        if self.in_workers:
            workers = [self._worker(number) for number in range(len(self.noise_factors))]
            self._collector = Workers(
                self.task, explorer.cpu(), workers, self.env.courts * self.steps, self.asynchronous
            )
            return
        if self.env.is_closed:
            self.env = self.task.make(self._worker(0).court_seeds)
        elif self.frames and not self.saved_episodes:
            with suppress(NotImplementedError):
                self.env.reseed(self._worker(0).court_seeds)
        self.env.frames_played = self.frames
        collector = LocalCollector(self.env, explorer, self._worker(0), frames_per_batch=self.env.courts * self.steps)
        if self.saved_episodes:
            collector.load_episode_state(self.saved_episodes)
        self._collector = collector

    def collect(self) -> list[Rollout]:
        """A round's play, worker by worker. Until `accept`, a save leaves them out."""
        assert self._collector is not None
        self._collector.remember_episodes()
        self._unaccepted = True
        return self._collector.collect()

    def accept(self) -> None:
        self.frames += self.frames_per_round
        self._unaccepted = False

    def episode_state(self) -> dict[str, Any] | None:
        """The open episodes after the last accepted round, if the environment can be saved."""
        if self._collector is None:
            return self.saved_episodes
        if not self._unaccepted:
            self._collector.remember_episodes()
        return self._collector.remembered_episodes()

    def close(self) -> None:
        self.saved_episodes = self.episode_state()  # a save may yet follow
        collector, self._collector = self._collector, None
        if collector is not None:
            collector.shutdown()
        elif not self.env.is_closed:
            self.env.close()
        self.env.is_closed = True

    def _worker(self, number: int) -> Worker:
        again = (self.frames,) * (self.frames > 0)  # or an environment that is made again would repeat its episodes
        return Worker(
            number,
            court_seeds=derive_seeds(self.seed, Stream.TRAINING, self.rank, number, *again, count=self.task.courts),
            noise_seed=one_seed(self.seed, Stream.EXPLORATION, self.rank, number, self.frames),
            noise_factor=self.noise_factors[number],
        )
