"""The LightningDataModule. Each of its items is a round: collect, store, and sample the updates that are due."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import LightningDataModule, Trainer
from tensordict import TensorDictBase
from torch import Tensor

from lit_tennis.describe import class_path
from lit_tennis.envs.base import BatchedEnv, Task
from lit_tennis.envs.tennis import Tennis
from lit_tennis.errors import require, require_positive, require_range
from lit_tennis.experience.collectors import LocalCollector, Workers
from lit_tennis.experience.explorer import Actor, Explorer
from lit_tennis.experience.guidance import Guidance
from lit_tennis.experience.noise import Gaussian, Noise
from lit_tennis.experience.priorities import Priorities
from lit_tennis.experience.replay import Replay
from lit_tennis.experience.scoreboard import Scoreboard
from lit_tennis.experience.shaping import Reward, ScaledReward, Shaping
from lit_tennis.experience.transitions import Transitions, open_rows
from lit_tennis.policy import Policy
from lit_tennis.seeds import Stream, derive_seeds, one_seed


class Round(NamedTuple):
    observations: Tensor | None = None
    """What was just collected, [rows, size], for running statistics."""
    batches: dict[str, Tensor] | None = None
    """Columns of [updates, batch_size, ...], if any update is due."""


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
            actors: With more than one, each collects in its own process.
            asynchronous: Whether actors, each in its own process, play on while the learner updates.
            last_actor_noise: The factor on the last actor's noise. The first's is 1, and the others lie between.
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
        require(not (self.task.exclusive and self._uses_workers), "data.actors: this task has room for one player only")

        self.starts_at_random = True  # a policy that is already trained plays its own warm-up
        self.collecting = False
        self._env: BatchedEnv | None = None
        self._collector: LocalCollector | Workers | None = None

    @property
    def _uses_workers(self) -> bool:
        return self.actors > 1 or self.asynchronous

    @property
    def _frames_per_round(self) -> int:
        return self._courts * self.steps_per_round * (1 if self.asynchronous else self.actors)

    @property
    def _trainer(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer

    def setup(self, stage: str) -> None:
        self.scoreboard = Scoreboard()
        self.seed = self._trainer.strategy.broadcast(torch.initial_seed())
        self.updates = 0
        self._updates_owed: float | None = None  # None until learning starts
        self._frames = 0  # this rank's own
        self._saved_episodes: dict[str, Any] | None = None

        env = self._env = self.task.make(self._actor(0).court_seeds)
        self.spaces, self.solved_score, self._courts = env.spaces, env.solved_score, env.courts
        self._transitions = Transitions(
            env, actors=self.actors, n_step=self.n_step, gamma=self.gamma, reward=self.reward, shaping=self.shaping
        )
        self.replay = Replay(self.buffer_size, env.spaces, self.priorities, self._trainer.strategy.root_device)
        updates = self._frames_per_round * self.updates_per_frame + self.updates_per_episode
        self.replay.require_room("data.updates_per_frame, for one round's batches", 3 * int(updates) * self.batch_size)
        # A trial of each, so that one that does not suit the task stops the run before it starts.
        self.noise(*np.zeros((2, 1, env.agents, env.spaces.action_size), np.float32))
        if self.guidance:
            self.guidance.guide(env.spaces)
        if self._uses_workers:
            self._close()  # it was built only to show its spaces

    def train_dataloader(self) -> "_Rounds":
        frames_left = (self.max_frames - self.scoreboard.frames) / self._trainer.world_size
        return _Rounds(self, max(math.ceil(frames_left / self._frames_per_round), 1))

    def transfer_batch_to_device(self, batch: Round, device: torch.device, dataloader_idx: int) -> Round:
        return batch  # the replay already lives there

    def next_round(self) -> Round:
        round_ = Round()
        if self.scoreboard.frames < self.max_frames:
            collected, episodes = self._collect(), self.scoreboard.episodes
            self._record_scores(collected)
            policy = self._explorer.policy
            for batch in collected:
                only_full_stacks = policy.wait_for_frames or policy.fill_frames
                skip = policy.has_empty_frame(batch["observation"]) if only_full_stacks else None
                self.replay.add(self._transitions(batch, skip))
            new_frames = sum(batch.numel() for batch in collected)
            self._frames += new_frames
            observations = torch.cat([batch["observation"].flatten(0, -2) for batch in collected])
            new_episodes = (self.scoreboard.episodes - episodes) / self._trainer.world_size  # the same on every rank
            earned = new_frames * self.updates_per_frame + new_episodes * self.updates_per_episode
            round_ = Round(observations, self._sample(earned))
        if self.scoreboard.frames >= self.max_frames:
            self._trainer.should_stop = True
        return round_

    def _collect(self) -> Sequence[TensorDictBase]:
        self.collecting = True
        policy: Policy = self._trainer.lightning_module.policy  # type: ignore[assignment]
        collector = self._start_collector(policy) if self._collector is None else self._collector
        self._explorer.follow(
            policy,
            warming_up=self.starts_at_random and self._frames < self.random_frames,
            guide_chance=self.guidance.probability(self.scoreboard.episodes) if self.guidance else 0.0,
            noise_level=1 / (1 + self._frames / (self.noise_half_life or math.inf)),
        )
        collected = collector.collect()
        self.collecting = False
        return collected

    def _start_collector(self, policy: Policy) -> LocalCollector | Workers:
        self._explorer = Explorer(policy, self.spaces, self.noise, self.guidance)
        if self._env is None:
            actors = [self._actor(number) for number in range(self.actors)]
            frames = self._courts * self.steps_per_round
            self._collector = Workers(self.task, self._explorer.cpu(), actors, frames, self.asynchronous)
        else:
            self._collector = LocalCollector(self._env, self._explorer, self._actor(0), self.steps_per_round)
            if self._saved_episodes:
                self._collector.load_episode_state(self._saved_episodes)
        return self._collector

    def _actor(self, number: int) -> Actor:
        owner = (self._trainer.global_rank, number)
        return Actor(
            number,
            court_seeds=derive_seeds(self.seed, Stream.TRAINING, *owner, count=self.task.courts),
            noise_seed=one_seed(self.seed, Stream.EXPLORATION, *owner, self._frames),
            noise_factor=float(np.linspace(1, self.last_actor_noise, self.actors)[number]),
        )

    def _record_scores(self, collected: Sequence[TensorDictBase]) -> None:
        scores = torch.cat([b["next", "score"].masked_fill(~b["next", "done"][..., 0], math.nan) for b in collected])
        guided = torch.cat([batch["guided"] for batch in collected])
        if self._trainer.world_size > 1:
            strategy = self._trainer.strategy
            both = strategy.all_gather(torch.stack([scores, guided], -1).to(strategy.root_device)).cpu().flatten(0, 1)
            scores, guided = both[..., 0], both[..., 1].bool()
        self.scoreboard.record(scores.numpy(), guided.numpy(), solved_score=self.solved_score, updates=self.updates)

    def _sample(self, earned: float) -> dict[str, Tensor] | None:
        if self._updates_owed is None:
            ready = self._frames >= self.random_frames and len(self.replay) >= self.batch_size
            if self._trainer.strategy.reduce_boolean_decision(ready):  # every rank must make every update
                self._updates_owed = 0.0
            return None
        self._updates_owed += earned
        if not (due := int(self._updates_owed + 1e-9)):
            return None
        seed = one_seed(self.seed, Stream.REPLAY, self._trainer.global_rank)
        batches = self.replay.sample(due, self.batch_size, seed=seed, updates=self.updates)
        self._updates_owed -= due
        self.updates += due
        return batches

    def state_dict(self) -> dict[str, Any]:
        episodes = self._saved_episodes
        if self._collector is not None:  # a round that broke off left its episodes half played
            episodes = None if self.collecting else self._collector.episode_state()
        own = {"replay": self.replay.state_dict(), "transitions": self._transitions.state(), "episodes": episodes}
        ranks: list[Any] = [own] * self._trainer.world_size
        if len(ranks) > 1:
            dist.all_gather_object(ranks, own)
        counters = {"seed": self.seed, "frames": self._frames, "updates": self.updates, "owed": self._updates_owed}
        return counters | {"scoreboard": self.scoreboard.state_dict(), "layout": self._layout(), "ranks": ranks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed, self._frames = state["seed"], state["frames"]
        self.updates, self._updates_owed = state["updates"], state["owed"]
        self.scoreboard.load_state_dict(state["scoreboard"])

        # With fewer ranks than were saved, each takes several shares. With more, some take the same one.
        shares = state["ranks"][self._trainer.global_rank % len(state["ranks"]) :: self._trainer.world_size]
        self.replay.load([share["replay"] for share in shares])
        if state["layout"] == self._layout() and shares[0]["episodes"]:
            self._saved_episodes = shares[0]["episodes"]
            self._transitions.load_state(shares[0]["transitions"])
        else:  # the open episodes end here, as if at a time limit
            for share in shares:
                for rows in open_rows(share["transitions"]):
                    self.replay.add(rows)

    def _layout(self) -> list[Any]:
        """What must be unchanged for saved episodes to go on."""
        return [class_path(type(self.task)), self._courts, self._uses_workers, self.n_step, self._trainer.world_size]

    def teardown(self, stage: str) -> None:
        self._close()

    def on_exception(self, exception: BaseException) -> None:
        self._close()  # Lightning calls no teardown after an error

    def _close(self) -> None:
        if self._collector is not None:
            self._collector.shutdown()
        elif self._env is not None:
            self._env.close()
        self._collector = self._env = None


class _Rounds:
    """Lightning fetches ahead from an iterable with no length, which would let collecting outrun a checkpoint."""

    def __init__(self, experience: Experience, length: int) -> None:
        self.experience, self.length = experience, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Round]:
        while True:
            yield self.experience.next_round()
