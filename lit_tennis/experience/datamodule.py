"""The LightningDataModule. Each of its items is a round: collect, store, and sample the updates that are due."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from lit_tennis.core.changes import FixedSettings, first_change, require_unchanged
from lit_tennis.core.compiling.python import Watch
from lit_tennis.core.describe import arguments_of
from lit_tennis.core.errors import ADVICE, reading, require, require_kind, require_positive, require_range
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.seeds import Stream, one_seed
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status
from lit_tennis.envs.naming import TaskLike, as_task
from lit_tennis.envs.tennis import Tennis
from lit_tennis.experience.automatic import fitting_hold, fitting_n_step
from lit_tennis.experience.memory import Need, require_room
from lit_tennis.experience.pacing import Pacing
from lit_tennis.experience.playing.collecting import Collecting
from lit_tennis.experience.playing.evaluation import Trial, final_seeds, selection_seeds
from lit_tennis.experience.playing.explorer import Explorer
from lit_tennis.experience.playing.guidance import Guidance
from lit_tennis.experience.playing.noise import Gaussian, Noise
from lit_tennis.experience.playing.rollouts import Rollout
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.experience.playing.selfplay import Pool, RatedTrial, SelfPlay
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.priorities import Priorities
from lit_tennis.experience.replay.shaping import Reward, ScaledReward, ShapedReward, Shaping
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import NStep, Observations, View
from lit_tennis.experience.returns import Returns
from lit_tennis.experience.rounds import Lesson, Loader, Round, Student
from lit_tennis.experience.shares import own_shares, reopen_episodes, save_shares

MAX_FRAMES = 100_000
WORKER_BYTES = 300e6  # what each holds for itself, beside the libraries that all of them share
# What the networks and scores depend on. A task's other arguments only say how it is run.
FIXED_ON_RESUME = (
    r"data\.(history|random_frames|reward|self_play$|priorities\.(alpha|floor)"
    r"|task(?!\.(courts|one_at_a_time|side_by_side|path|port|timeout|time_scale|realtime|roll_call_steps)$))"
)
FIXED_BY_FINISHED_ROWS = r"data\.(gamma|shaping|views)"
# What is read anew in each round, so that a callback may change it. Workers have copies of the noise and the guide.
LIVE = r"batch_size|updates_per_\w+|n_step|noise_half_life|self_play\.\w+|priorities\.(beta|anneal_updates)"
LIVE_WITHOUT_WORKERS = r"|noise\.\w+|guidance\.(until_episode|fade|noise)"


class Experience(LightningDataModule):
    def __init__(
        self,
        task: TaskLike | None = None,
        *,
        max_frames: int = MAX_FRAMES,
        steps_per_round: int = 32,
        random_frames: int = 5_000,
        random_hold: float | Literal["auto"] = "auto",
        noise: Noise | None = None,
        noise_half_life: int | None = None,
        guidance: Guidance | None = None,
        self_play: SelfPlay | None = None,
        actors: int = 1,
        asynchronous: bool = False,
        last_actor_noise: float = 0.5,
        reward: Reward | None = None,
        shaping: Shaping | None = None,
        gamma: float = 0.99,
        n_step: int | Literal["auto"] = "auto",
        history: int = 1,
        views: list[View] | None = None,
        buffer_size: int = 1_000_000,
        recency: float = 0.75,
        priorities: Priorities | None = None,
        batch_size: int = 128,
        updates_per_frame: float = 1.0,
        updates_per_episode: float = 0.0,
    ) -> None:
        """Collecting and replay. With several ranks, every setting but `max_frames` is for each rank.

        Args:
            task: What to learn. By default, Tennis. From Python, also an id, or an environment or what makes one.
            max_frames: Stop after the round that reaches this many frames. A frame is one step of one court.
            steps_per_round: How many steps each court plays between two visits to the learner.
            random_frames: How many frames of uniformly random actions come before the first update.
            random_hold: The mean number of steps for which each is held. With `auto`, more in a slow system.
            noise: The exploration process. By default, Gaussian.
            noise_half_life: The noise falls as 1 / (1 + frames / this). By default, it stays constant.
            guidance: A guide for the early episodes.
            self_play: For a task with two sides. By default, the learner plays every seat.
            actors: How many workers collect. With more than one, each has its own process.
            asynchronous: Whether workers, each in its own process, play on while the learner updates.
            last_actor_noise: The factor on the last worker's noise. The first's is 1, and the others lie between.
            reward: T, the reward on reaching a state. By default, the environment's own.
            shaping: F, a term added to it.
            gamma: The discount for each step.
            n_step: How many rewards a target sums before it bootstraps. With `auto`, more while episodes end early.
            history: How many of its last observations the policy sees.
            views: Your own steps in the making of each sample.
            buffer_size: Rows in the replay buffer. Each agent adds one for each frame.
            recency: The share of each batch that favours new rows. The rest is drawn uniformly.
            priorities: Prioritised replay, in place of that.
            batch_size: Rows in each update.
            updates_per_frame: The ratio of updates to frames from then on.
            updates_per_episode: Further updates for each finished episode: many while episodes are short.
        """
        super().__init__()
        require_kind("data.noise", noise, Noise, "Gaussian()")
        require_kind("data.guidance", guidance, Guidance, "ScriptedGuidance(32)")
        require_kind("data.self_play", self_play, SelfPlay, "SelfPlay()")
        require_kind("data.reward", reward, Reward, "ScaledReward()")
        require_kind("data.shaping", shaping, Shaping, "BallTracking()")
        require_kind("data.priorities", priorities, Priorities, "Priorities()")
        for view in views or ():
            require_kind("each of data.views", view, View, "an instance of your own subclass of View")
        require_range("data.history", history, 1, 1000)
        require_range("run.max_frames", max_frames, 1)
        require_range("data.steps_per_round", steps_per_round, 1, 10_000)
        require_range("data.random_frames", random_frames, 0)
        require_range("data.random_hold", 1 if random_hold == "auto" else random_hold, 1)
        require_positive("data.updates_per_frame", updates_per_frame)
        require_range("data.updates_per_episode", updates_per_episode, 0, 100_000)
        require_range("data.buffer_size", buffer_size, 2, 10**9)
        require_range("data.batch_size", batch_size, 2, buffer_size)
        require_range("data.gamma", gamma, 0, 1)
        require_range("data.n_step", 1 if n_step == "auto" else n_step, 1, 1000)
        require_range("data.recency", recency, 0, 1)
        if noise_half_life is not None:
            require_positive("data.noise_half_life", noise_half_life)
        require_range("data.actors", actors, 1, 1024)
        require_range("data.last_actor_noise", last_actor_noise, 0)
        self.task = Tennis() if task is None else as_task(task)
        self.max_frames, self.steps_per_round = max_frames, steps_per_round
        self.random_frames, self.random_hold = random_frames, random_hold
        self.updates_per_frame, self.updates_per_episode = updates_per_frame, updates_per_episode
        self.batch_size, self.buffer_size, self.priorities = batch_size, buffer_size, priorities
        self.gamma, self.n_step, self.reward, self.shaping = gamma, n_step, reward or ScaledReward(), shaping
        self.noise, self.noise_half_life, self.guidance = noise or Gaussian(), noise_half_life, guidance
        self.actors, self.asynchronous, self.last_actor_noise = actors, asynchronous, last_actor_noise
        in_workers = actors > 1 or asynchronous
        require(not (self.task.exclusive and in_workers), "data.actors: this task has room for one player only")

        self.recency, self.self_play = recency, self_play
        self.history, self.views = history, views
        self.scoreboard = Scoreboard()
        self.collecting: Collecting | None = None
        self.pool: Pool | None = None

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
        self.solved_score = env.solved_score
        self.lesson(ranks.broadcast(env.spaces))
        if not self._is_fitting:
            return

        self.pool = Pool(self.self_play) if self.self_play else None
        if self.pool:
            require(self.spaces.seats, f"data.self_play needs two sides, and this task has one agent. {ADVICE}")
            first, second = (
                [seat.spaces for seat in compress(self.spaces.seats, side)] for side in self.spaces.sides()
            )
            require(first == second, "data.self_play needs two sides whose agents have the same spaces")
        self.require_room([], whole_court=False)
        self._pacing = Pacing()

    @property
    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in arguments_of(self).items() if key != "max_frames"}

    def lesson(self, order: Spaces | None = None) -> Lesson:
        """A set, or a Dict built from one, has another order in each process. Networks know only the one given."""
        assert self.collecting
        if order:
            self.collecting.follow_order_of(order)
        env = self.collecting.env
        self.spaces, self.scoreboard.endings.teams = env.spaces, env.scored_teams
        if not self._is_fitting:
            self.collecting.close()  # it was built only to show its spaces
        return Lesson(
            self.task, env.spaces, self.history, self.batch_size, bool(self.priorities), env.courts * env.agents
        )

    @property
    def _frames_to_come(self) -> float:
        """At most, on this rank. A trial of the Trainer's plays on until it has a batch."""
        frames = max(self.max_frames - self.scoreboard.frames, 0) + self.frames_per_round
        return frames / self._ranks.count + self.batch_size

    @property
    def _rows_per_slot(self) -> int:
        return max(len(self.spaces.seats) // (2 if self.self_play else 1), 1)

    def require_room(self, others: Sequence[Need], whole_court: bool) -> None:
        """In memory, for our own needs and these."""
        assert self.trainer
        spaces, frames = self.spaces, self.frames_per_round / self._ranks.count
        row = 4 * (2 * spaces.observation_size * self.history + spaces.action_size + 8)
        stored = Steps.bytes_per_slot(spaces) * min(self.buffer_size / self._rows_per_slot, self._frames_to_come)
        drawn = (frames * self.updates_per_frame + self.updates_per_episode) * self.batch_size
        needs = [
            Need(2 * stored, "the replay", "data.buffer_size", on_device=True),
            Need(4 * self.buffer_size * bool(self.priorities), "the priorities", "data.buffer_size"),
            Need(2 * stored, "saving the replay", "data.buffer_size"),
            Need(5 * row * frames * spaces.rows, "a round's frames", "data.steps_per_round or data.task.courts"),
            Need(
                3 * row * drawn * (spaces.rows if whole_court else 1),
                "a round's batches",
                "data.steps_per_round or data.updates_per_frame",
                on_device=True,
            ),
            Need(WORKER_BYTES * self.actors * (self.actors > 1), "the workers", "data.actors"),
        ]
        require_room([*needs, *others], self._ranks.device, self.trainer.num_devices)

    def teach(self, student: Student, *, hurried_updates: int = 0) -> None:
        """Explore with this student's policy. With `hurried_updates`, skip the warm-up and give each round so many."""
        # A trial of each, so that one that does not suit the task stops the run before it starts.
        assert self.collecting
        self.noise(*np.zeros((2, 1, self.spaces.rows, self.spaces.action_size), np.float32))
        if self.guidance:
            self.guidance.guide(self.spaces)
        self._student, self._hurried_updates = student, hurried_updates
        self.replay = self._new_replay()
        self.returns = Returns(self.collecting.env.courts * self.actors, self.spaces.rows, self.gamma)
        self._fixed = FixedSettings(self, "data", LIVE + LIVE_WITHOUT_WORKERS * (not self.collecting.in_workers))
        self._starts_at_random: bool | None = None
        self._just_resumed = False
        self.is_whole = True
        """False from when a round is stored until it is learnt from. A checkpoint must not fall in between."""

    def _new_replay(self, saved: Sequence[dict[str, Any]] = ()) -> Replay:
        assert self.collecting
        views = [NStep(self._n_step, self.gamma), Observations(self.history, self._student.needs_whole_court)]
        return Replay(
            self.spaces,
            views,
            ShapedReward(self.spaces, self.reward, self.shaping, self.gamma),
            rows=self.buffer_size,
            rows_per_slot=self._rows_per_slot,
            courts=self.collecting.env.courts * self.actors,
            priorities=self.priorities,
            recency=self.recency,
            device=self._ranks.device,
            frames_to_come=self._frames_to_come,
            saved=saved,
            users_views=self.views or (),
        )

    def _n_step(self) -> int:
        return fitting_n_step(self.replay) if self.n_step == "auto" else self.n_step

    def _hold(self, frames: int) -> float:
        if self.random_hold != "auto":
            return self.random_hold
        return fitting_hold(self.replay) if 2 * frames < self.random_frames else 1  # a body is also seen upright

    def train_dataloader(self) -> Loader:
        rounds = math.ceil(max(self.max_frames - self.scoreboard.frames, 0) / self.frames_per_round)
        return Loader(self.next_round, rounds + self._just_resumed)

    def val_dataloader(self) -> Loader:
        return Loader(lambda: self.selection_trial, 1)

    def test_dataloader(self) -> Loader:
        return Loader(lambda: self.fresh_trial, 1)

    def selection_trial(self, episodes: int) -> Trial:
        seeds = selection_seeds(self.seed, self.scoreboard.frames, episodes, self.task.evaluation_courts)
        return self._trial(seeds, episodes)

    def fresh_trial(self, episodes: int) -> Trial:
        return self._trial(final_seeds(self.seed, episodes, self.task.evaluation_courts), episodes)

    def _trial(self, seeds: list[int], episodes: int) -> Trial:
        assert self.collecting
        task = self.collecting.task
        if not (self.pool and self.pool.snapshots):
            return Trial(task, seeds, episodes, self.make_room)
        return RatedTrial(
            task, seeds, episodes, self.make_room, pool=self.pool, player=self._student.player, seed=self.seed
        )

    def make_room(self) -> bool:
        """An environment that can be saved is a simulator, and holds nothing that another would need."""
        assert self.collecting
        if self.collecting.episode_state() is not None and not self.task.one_at_a_time:
            return False
        if self.collecting.is_started and self.collecting.episode_state() is None:
            self.replay.chains.end()
            self.returns.lanes[..., 0] = 0
        self.collecting.close()
        return True

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Round):
            return batch  # the replay already lives there
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def next_round(self) -> Round:
        if self._just_resumed:  # an empty round, in which the callbacks make up for an evaluation that a stop cut off
            self._just_resumed = False
            return Round(is_last=self.scoreboard.frames >= self.max_frames)
        round_, due = self._play()
        while self._hurried_updates and not self._ranks.all(self.replay.can_give(self.batch_size)):
            self._play()
        round_ = round_._replace(is_last=self.scoreboard.frames >= self.max_frames, learnt=self._on_learnt)
        if not (due := self._hurried_updates or due):
            return round_

        updates, rank = self._student.updates, self._ranks.own
        rows = self.replay.sample(due, self.batch_size, seed=one_seed(self.seed, Stream.REPLAY, rank), updates=updates)
        return round_._replace(
            updates=due,
            rows=rows,
            set_priorities=partial(self.replay.update_priorities, rows["index"]) if self.priorities else None,
            noise_seed=one_seed(self.seed, Stream.TARGET_NOISE, rank) + updates,
        )

    def _on_learnt(self) -> None:
        self.is_whole = True

    def _collect(self) -> list[Rollout]:
        assert self.collecting
        frames, policy = self.collecting.frames, self._student.policy
        if not self.collecting.is_started:
            compiled_for = 0 if self.collecting.in_workers else self._student.compiled_for
            settings = self.noise, self.guidance, compiled_for, bool(self.pool), self._student.sight
            self._explorer = Explorer(policy, self.spaces, *settings)
            self.collecting.start(self._explorer)
            self._watch = Watch(policy.modules(), learns=False)
        elif self._watch.has_changed():
            require(
                not self.collecting.in_workers,
                "the policy's layers were changed during the fit, but workers get only new values of its tensors",
            )
            self._explorer.copy_anew(policy)
            self._watch = Watch(policy.modules(), learns=False)
        self._explorer.follow(
            policy,
            warming_up=bool(self._starts_at_random) and frames < self.random_frames,
            random_hold=self._hold(frames),
            guide_chance=self.guidance.probability(self.scoreboard.episodes) if self.guidance else 0.0,
            noise_level=1 / (1 + frames / (self.noise_half_life or math.inf)),
        )
        if self.pool:
            self._explorer.meet(self.pool.opponent(self.scoreboard.frames, self.seed, self._student.policy_weights))
        return self.collecting.collect()

    def _to_learn_from(self, played: Rollout) -> tuple[Rollout, np.ndarray]:
        """Without the steps on which a stack was still filling, or an opponent played. With its shaped rewards."""
        policy, status = self._student.policy, played.status
        if policy.wait_for_frames or policy.fill_frames:
            status = np.where(played.observation[..., : policy.frame_size].any(-1), status, Status.WAITING.value)
        played = played._replace(status=np.where(played.ours, status, Status.CUT_OFF.value).astype(np.int8))
        names = ("observation", "action", "reward", "next_observation", "status")
        return played, self.replay.shaped_reward(**{name: getattr(played, name) for name in names})

    def _play(self) -> tuple[Round, int]:
        """Collect, score and store one round. Returns what it saw, and the number of updates that it earns."""
        assert self.collecting
        frames, episodes = self.collecting.frames, self.scoreboard.episodes
        if self._starts_at_random is None:
            self._starts_at_random = not self._student.is_trained  # one that is trained plays its own warm-up
        with self._ranks.together():  # all that calls the user's code comes first, and changes nothing that is saved
            self._fixed.require_unchanged()
            collected = self._collect()
            kept = list(map(self._to_learn_from, collected))

        self.is_whole = False
        self.collecting.accept()
        self.scoreboard.record_round(
            collected, self._ranks, solved_score=self.solved_score, updates=self._student.updates
        )
        new_rows = partial(self.replay.rows_in, np.concatenate([self.replay.add(*each) for each in kept]))
        seen = Round(new_rows, recent_rows=partial(self.replay.recent_rows, self.gamma))
        if self._student.return_scale:
            rewards = [(played.first_court, reward, played.status) for played, reward in kept]
            seen = seen._replace(returns=self.returns.measure(rewards, not self.scoreboard.has_terminated, self._ranks))
        if self._pacing.owed is None:
            ready = self.collecting.frames >= self.random_frames and self.replay.can_give(self.batch_size)
            self._pacing.owed = 0.0 if self._ranks.all(ready) else None  # every rank must make every update
            return seen, 0
        new_episodes = (self.scoreboard.episodes - episodes) / self._ranks.count  # the same on every rank
        earned = (self.collecting.frames - frames) * self.updates_per_frame + new_episodes * self.updates_per_episode
        return seen, self._pacing.due(earned)

    def state_dict(self) -> dict[str, Any]:
        if not (self.collecting and hasattr(self, "replay")):
            return {}
        return {
            "settings": self._settings,
            "seed": self.seed,
            "frames": self.collecting.frames,
            "owed": self._pacing.owed,
            "starts_at_random": self._starts_at_random,
            "scoreboard": self.scoreboard.state_dict(),
            "returns": self.returns.state_dict(),
            "pool": self.pool.state_dict() if self.pool else None,
            **save_shares(self._ranks, self.collecting, self.returns, self.replay),
        }

    @reading("the checkpoint")
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self._is_fitting:
            return
        assert self.collecting
        require_unchanged({"data": state["settings"]}, {"data": self._settings}, FIXED_ON_RESUME)
        if any(share["replay"]["finished"]["rows"] for share in state["ranks"]):
            require_unchanged({"data": state["settings"]}, {"data": self._settings}, FIXED_BY_FINISHED_ROWS)
        self.seed = self.collecting.seed = state["seed"]
        self.collecting.frames, self._pacing.owed = state["frames"], state["owed"]
        self._starts_at_random, self._just_resumed = state["starts_at_random"], True
        self.scoreboard.load_state_dict(state["scoreboard"])
        self.pool = Pool(self.self_play, **state["pool"]) if self.self_play and state["pool"] else self.pool
        self.replay = self._new_replay([share["replay"] for share in own_shares(state, self._ranks)])
        reopen_episodes(state, self._ranks, self.collecting, self.returns, self.replay)
        if first_change(state["settings"], self._settings, "gamma|shaping"):  # the returns are measured anew
            self.returns.lanes[:] = 0
        else:
            self.returns.load_state_dict(state["returns"])

    def teardown(self, stage: str) -> None:
        if self.collecting:
            self.collecting.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")  # Lightning calls none after an error
