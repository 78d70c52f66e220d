"""One rank's play: its environments, and the collector that explores them."""

from contextlib import suppress
from typing import Any

import numpy as np

from lit_tennis.core.compiling.python import ChangeDetector
from lit_tennis.core.errors import require
from lit_tennis.core.seeds import Stream, derive_seeds, one_seed
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Rollout
from lit_tennis.experience.playing.collectors import LocalCollector, Workers
from lit_tennis.experience.playing.explorer import Explorer, Worker
from lit_tennis.experience.playing.selfplay import Pool
from lit_tennis.experience.settings import ExperienceSettings
from lit_tennis.policy.acting import LivePolicy


class Collecting:
    """This is one rank's play. Its `env` shows the task's spaces, and is closed if workers make their own."""

    def __init__(self, settings: ExperienceSettings, *, seed: int, rank: int) -> None:
        self.settings, self.task, self.seed, self.rank = settings, settings.task, seed, rank
        self.noise_factors = np.linspace(1, settings.last_actor_noise, settings.actors).tolist()
        self.in_workers = settings.actors > 1 or settings.asynchronous
        self.pool = Pool(settings.self_play) if settings.self_play else None
        self.frames = 0
        self._unaccepted = False
        self.saved_episodes: dict[str, Any] | None = None
        self._collector: LocalCollector | Workers | None = None
        self.env = self.task.make(self._worker(0).court_seeds)
        self.frames_per_batch = self.env.courts * settings.steps_per_round
        self.frames_per_round = self.frames_per_batch * (1 if settings.asynchronous else settings.actors)
        if self.in_workers:
            self.env.close()

    def use_order_of(self, spaces: Spaces) -> None:
        """Give every copy of the task this order of agents and inputs, if it can have it. Call it before any play."""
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

    def _start(self, policy: LivePolicy, spaces: Spaces) -> None:
        settings, compiled_for = self.settings, 0 if self.in_workers else policy.compiled_for
        options = compiled_for, bool(self.pool), policy.spaces, settings.picture_size
        self.explorer = explorer = Explorer(policy.module, spaces, settings.noise, settings.guidance, *options)
        self._changes = ChangeDetector(policy.module.modules(), learns=False)
        if self.in_workers:
            workers = [self._worker(number) for number in range(len(self.noise_factors))]
            self._collector = Workers(self.task, explorer.cpu(), workers, self.frames_per_batch, settings.asynchronous)
            return
        if self.env.is_closed:
            self.env = self.task.make(self._worker(0).court_seeds)
        elif self.frames and not self.saved_episodes:
            with suppress(NotImplementedError):
                self.env.reseed(self._worker(0).court_seeds)
        self.env.frames_played = self.frames
        collector = LocalCollector(self.env, explorer, self._worker(0), frames_per_batch=self.frames_per_batch)
        if self.saved_episodes:
            collector.load_episode_state(self.saved_episodes)
        self._collector = collector

    def collect(self, policy: LivePolicy, spaces: Spaces, exploration: dict[str, float]) -> list[Rollout]:
        """Play a round with the policy's latest weights, worker by worker. Until `accept`, a save leaves it out."""
        if not self.is_started:
            self._start(policy, spaces)
        elif self._changes.has_changed():
            require(
                not self.in_workers,
                "the policy's layers were changed during the fit, but workers get only new values of its tensors",
            )
            self.explorer.copy_anew(policy.module)
            self._changes = ChangeDetector(policy.module.modules(), learns=False)
        self.explorer.update(policy.module, **exploration)
        if self.pool:
            self.explorer.meet(self.pool.opponent(self.settings.scoreboard.frames, self.seed, policy.weights))
        assert self._collector is not None
        self._collector.remember_episodes()
        self._unaccepted = True
        return self._collector.collect()

    def accept(self) -> None:
        self.frames += self.frames_per_round
        self._unaccepted = False

    def episode_state(self) -> dict[str, Any] | None:
        """Return the open episodes after the last accepted round, if the environment can be saved."""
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
