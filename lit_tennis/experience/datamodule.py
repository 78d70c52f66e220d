"""The LightningDataModule. Each of its items is a round: collect, store, and sample the updates that are due."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from lit_tennis.core.errors import require, require_positive, require_range
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.seeds import Stream, one_seed
from lit_tennis.envs.base import Task
from lit_tennis.envs.tennis import Tennis
from lit_tennis.experience.collecting import Collecting
from lit_tennis.experience.evaluation import Trial, fresh_seeds, selection_seeds
from lit_tennis.experience.explorer import Explorer
from lit_tennis.experience.guidance import Guidance
from lit_tennis.experience.noise import Gaussian, Noise
from lit_tennis.experience.pacing import Pacing
from lit_tennis.experience.priorities import Priorities
from lit_tennis.experience.replay import Replay
from lit_tennis.experience.rounds import Loader, Round, Student
from lit_tennis.experience.scoreboard import Scoreboard, scores_of
from lit_tennis.experience.shaping import Reward, ScaledReward, Shaping
from lit_tennis.experience.shares import load_shares, save_shares
from lit_tennis.experience.transitions import Transitions


class Experience(LightningDataModule):
    def __init__(
        self,
        task: Task | None = None,
        max_frames: int = 200_000,
        steps_per_round: int = 8,
        random_frames: int = 2_000,
        updates_per_frame: float = 0.0625,
        updates_per_episode: float = 0.0,
        batch_size: int = 256,
        buffer_size: int = 500_000,
        gamma: float = 0.99,
        n_step: int = 5,
        noise: Noise | None = None,
        noise_half_life: int | None = None,
        guidance: Guidance | None = None,
        reward: Reward | None = None,
        shaping: Shaping | None = None,
        priorities: Priorities | None = None,
        actors: int = 1,
        asynchronous: bool = False,
        last_actor_noise: float = 0.5,
    ) -> None:
        """Collecting and replay. With several ranks, every setting but `max_frames` is for each rank.

        Args:
            task: What to learn. By default, Tennis on the simulator.
            max_frames: Stop after the round that reaches this many frames. A frame is one step of one court.
            steps_per_round: How many steps each court plays between two visits to the learner.
            random_frames: How many frames of uniformly random actions come before the first update.
            updates_per_frame: The ratio of updates to frames from then on.
            updates_per_episode: Further updates for each finished episode: many while episodes are short.
            batch_size: Rows in each update.
            buffer_size: Rows in the replay buffer. Each agent adds one for each frame.
            gamma: The discount for each step.
            n_step: How many rewards a target sums before it bootstraps.
            noise: The exploration process. By default, Gaussian.
            noise_half_life: The noise falls as 1 / (1 + frames / this). By default, it stays constant.
            guidance: A guide for the early episodes.
            reward: T, the reward on reaching a state. By default, the environment's own.
            shaping: F, a term added to it.
            priorities: Prioritised replay. By default, sampling is uniform.
            actors: How many workers collect. With more than one, each has its own process.
            asynchronous: Whether workers, each in its own process, play on while the learner updates.
            last_actor_noise: The factor on the last worker's noise. The first's is 1, and the others lie between.
        """
        super().__init__()
        require_range("run.max_frames", max_frames, 1)
        require_range("data.steps_per_round", steps_per_round, 1, 10_000)
        require_range("data.random_frames", random_frames, 0)
        require_positive("data.updates_per_frame", updates_per_frame)
        require_range("data.updates_per_episode", updates_per_episode, 0, 100_000)
        require_range("data.buffer_size", buffer_size, 2)
        require_range("data.batch_size", batch_size, 2, buffer_size)
        require_range("data.gamma", gamma, 0, 1)
        require_range("data.n_step", n_step, 1, 1000)
        if noise_half_life is not None:
            require_positive("data.noise_half_life", noise_half_life)
        require_range("data.actors", actors, 1, 1024)
        require_range("data.last_actor_noise", last_actor_noise, 0)
        self.task, self.max_frames, self.steps_per_round = task or Tennis(), max_frames, steps_per_round
        self.random_frames = random_frames
        self.updates_per_frame, self.updates_per_episode = updates_per_frame, updates_per_episode
        self.batch_size, self.buffer_size, self.priorities = batch_size, buffer_size, priorities
        self.gamma, self.n_step, self.reward, self.shaping = gamma, n_step, reward or ScaledReward(), shaping
        self.noise, self.noise_half_life, self.guidance = noise or Gaussian(), noise_half_life, guidance
        self.actors, self.asynchronous, self.last_actor_noise = actors, asynchronous, last_actor_noise
        in_workers = actors > 1 or asynchronous
        require(not (self.task.exclusive and in_workers), "data.actors: this task has room for one player only")

        self.eval_episodes, self.test_episodes = 32, 100
        self.scoreboard = Scoreboard()
        self.collecting: Collecting | None = None

    def setup(self, stage: str) -> None:
        self._is_fitting = stage == "fit"
        if not self._is_fitting and hasattr(self, "spaces"):
            return
        assert self.trainer
        self._ranks = ranks = Ranks(self.trainer.strategy)
        self.scoreboard = Scoreboard()
        self.seed = ranks.broadcast(torch.initial_seed())
        self.collecting = Collecting(
            self.task,
            seed=self.seed,
            rank=ranks.own,
            steps=self.steps_per_round,
            workers=self.actors,
            asynchronous=self.asynchronous,
            last_noise=self.last_actor_noise,
        )
        env, self.frames_per_round = self.collecting.env, self.collecting.frames_per_round * ranks.count
        self.spaces, self.solved_score = env.spaces, env.solved_score
        if not self._is_fitting:
            self.collecting.close()  # it was built only to show its spaces
            return

        self._transitions = Transitions(
            env, workers=self.actors, n_step=self.n_step, gamma=self.gamma, reward=self.reward, shaping=self.shaping
        )
        self._pacing = Pacing(self.updates_per_frame, self.updates_per_episode)
        self.replay = Replay(self.buffer_size, env.spaces, self.priorities, ranks.device)
        updates = self.collecting.frames_per_round * self.updates_per_frame + self.updates_per_episode
        self.replay.require_room("data.updates_per_frame, for one round's batches", 3 * int(updates) * self.batch_size)
        # A trial of each, so that one that does not suit the task stops the run before it starts.
        self.noise(*np.zeros((2, 1, env.agents, env.spaces.action_size), np.float32))
        if self.guidance:
            self.guidance.guide(env.spaces)

    def teach(self, student: Student, *, hurried_updates: int = 0) -> None:
        """Explore with this student's policy. With `hurried_updates`, skip the warm-up and give each round so many."""
        self._student, self._hurried_updates = student, hurried_updates
        self._explorer: Explorer | None = None
        self._starts_at_random: bool | None = None
        self._just_resumed = False

    def train_dataloader(self) -> Loader:
        rounds = math.ceil(max(self.max_frames - self.scoreboard.frames, 0) / self.frames_per_round)
        return Loader(self.next_round, rounds + self._just_resumed)

    def val_dataloader(self) -> Loader:
        return Loader(self.selection_trial, 1)

    def test_dataloader(self) -> Loader:
        return Loader(self.fresh_trial, 1)

    def selection_trial(self) -> Trial:
        return Trial(
            self.task, selection_seeds(self.seed, self.scoreboard.frames, self.eval_episodes), self.eval_episodes
        )

    def fresh_trial(self) -> Trial:
        return Trial(self.task, fresh_seeds(self.seed, self.test_episodes), self.test_episodes)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Round | Trial):
            return batch  # the replay already lives there
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def next_round(self) -> Round:
        if self._just_resumed:  # an empty round, in which the callbacks make up for an evaluation that a stop cut off
            self._just_resumed = False
            return Round(is_last=self.scoreboard.frames >= self.max_frames)
        observations, due = self._play()
        while self._hurried_updates and not self._ranks.all(len(self.replay) >= self.batch_size):
            self._play()
        round_ = Round(observations, is_last=self.scoreboard.frames >= self.max_frames)
        if not (due := self._hurried_updates or due):
            return round_

        updates, rank = self._student.updates, self._ranks.own
        batches = self.replay.sample(
            due, self.batch_size, seed=one_seed(self.seed, Stream.REPLAY, rank), updates=updates
        )
        return round_._replace(
            batches=batches,
            set_priorities=partial(self.replay.update_priorities, batches["index"]) if self.priorities else None,
            noise_seed=one_seed(self.seed, Stream.TARGET_NOISE, rank) + updates,
        )

    def _play(self) -> tuple[Tensor, int]:
        """Collect, score and store one round. Returns its observations, and the number of updates that it earns."""
        assert self.collecting
        frames, episodes, policy = self.collecting.frames, self.scoreboard.episodes, self._student.policy
        if self._starts_at_random is None:
            self._starts_at_random = not self._student.is_trained  # one that is trained plays its own warm-up
        if self._explorer is None:
            self._explorer = Explorer(policy, self.spaces, self.noise, self.guidance)
            self.collecting.start(self._explorer)
        self._explorer.follow(
            policy,
            warming_up=self._starts_at_random and frames < self.random_frames,
            guide_chance=self.guidance.probability(episodes) if self.guidance else 0.0,
            noise_level=1 / (1 + frames / (self.noise_half_life or math.inf)),
        )
        collected = self.collecting.collect()

        scores = scores_of(collected, self._ranks)
        self.scoreboard.record(*scores, solved_score=self.solved_score, updates=self._student.updates)
        for batch in collected:
            only_full_stacks = policy.wait_for_frames or policy.fill_frames
            skip = policy.has_empty_frame(batch["observation"]) if only_full_stacks else None
            self.replay.add(self._transitions(batch, skip))

        observations = torch.cat([batch["observation"].flatten(0, -2) for batch in collected])
        if self._pacing.owed is None:
            ready = self.collecting.frames >= self.random_frames and len(self.replay) >= self.batch_size
            self._pacing.owed = 0.0 if self._ranks.all(ready) else None  # every rank must make every update
            return observations, 0
        new_episodes = (self.scoreboard.episodes - episodes) / self._ranks.count  # the same on every rank
        return observations, self._pacing.due(self.collecting.frames - frames, new_episodes)

    def state_dict(self) -> dict[str, Any]:
        if not (self.collecting and hasattr(self, "replay")):
            return {}
        return {
            "seed": self.seed,
            "frames": self.collecting.frames,
            "owed": self._pacing.owed,
            "starts_at_random": self._starts_at_random,
            "scoreboard": self.scoreboard.state_dict(),
            **save_shares(self._ranks, self.collecting, self._transitions, self.replay),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self._is_fitting:
            return
        assert self.collecting
        self.seed = self.collecting.seed = state["seed"]
        self.collecting.frames, self._pacing.owed = state["frames"], state["owed"]
        self._starts_at_random, self._just_resumed = state["starts_at_random"], True
        self.scoreboard.load_state_dict(state["scoreboard"])
        load_shares(state, self._ranks, self.collecting, self._transitions, self.replay)

    def teardown(self, stage: str) -> None:
        if self.collecting:
            self.collecting.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")  # Lightning calls none after an error
