"""The LightningDataModule. Each of its items is a round: collect, store, and sample the updates that are due."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from lit_tennis.core.changes import FixedSettings, first_change, require_unchanged
from lit_tennis.core.compiling.python import Watch
from lit_tennis.core.describe import arguments_of, class_path
from lit_tennis.core.errors import ADVICE, reading, require, require_range
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.pictures import PICTURE_SIZE
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.seeds import Stream, derive_seeds, one_seed
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.absent import Absent
from lit_tennis.envs.base import Status, Task
from lit_tennis.envs.naming import TaskLike, as_task
from lit_tennis.envs.tennis import Tennis
from lit_tennis.experience.automatic import (
    fitting_hold,
    fitting_n_step,
    fitting_settings,
    gamma_before_failure,
    gamma_under_hindsight,
    needs_more_random_play,
)
from lit_tennis.experience.memory import Need, require_room
from lit_tennis.experience.playing.collecting import Collecting
from lit_tennis.experience.playing.evaluation import Trial, final_seeds, selection_seeds
from lit_tennis.experience.playing.explorer import Explorer
from lit_tennis.experience.playing.guidance import Guidance
from lit_tennis.experience.playing.noise import Gaussian, Noise
from lit_tennis.experience.playing.rollouts import Rollout
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.experience.playing.selfplay import Pool, RatedTrial, SelfPlay
from lit_tennis.experience.recorded.demonstrations import Demonstrations, cloning_share
from lit_tennis.experience.recorded.source import Source, name_of
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.hindsight import Hindsight
from lit_tennis.experience.replay.priorities import Priorities
from lit_tennis.experience.replay.shaping import Reward, ScaledReward, ShapedReward, Shaping
from lit_tennis.experience.replay.views import NStep, Observations, View
from lit_tennis.experience.returns import (
    MOST_RECENT,
    Returns,
    recent_slots,
    returns_in,
    returns_under_hindsight,
    reward_limits,
    rewards_in,
    worst_surprise,
)
from lit_tennis.experience.rounds import Lesson, Loader, Round, Student
from lit_tennis.experience.settings import (
    FIXED_BY_FINISHED_ROWS,
    FIXED_ON_RESUME,
    LIVE,
    LIVE_WITHOUT_WORKERS,
    OF_THE_RUN,
    memory_needs,
    require_sound,
)
from lit_tennis.experience.shares import own_shares, reopen_episodes, save_shares

MAX_FRAMES = 100_000
MOST_COURTS = 10  # in the comparison at the end, which may have thousands of short episodes
HOLD_CHANCE = 0.1  # on each step, while all episodes score alike. Held actions then fill about half of the time.
OFFLINE_ROUND = 32  # updates


class Experience(LightningDataModule):
    def __init__(
        self,
        task: TaskLike | None = None,
        *,
        eval_task: TaskLike | None = None,
        max_frames: int = MAX_FRAMES,
        offline_updates: int = 0,
        steps_per_round: int = 32,
        random_frames: int | Literal["auto"] = "auto",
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
        gamma: float | Literal["auto"] = "auto",
        n_step: int | Literal["auto"] = "auto",
        history: int | Literal["auto"] = "auto",
        picture_size: int = PICTURE_SIZE,
        views: list[View] | None = None,
        hindsight: bool | Literal["auto"] = "auto",
        demonstrations: Any = None,
        cloning: float = 2.0,
        buffer_size: int = 1_000_000,
        recency: float | Literal["auto"] = "auto",
        priorities: Priorities | None = None,
        batch_size: int | Literal["auto"] = "auto",
        updates_per_frame: float = 1.0,
        updates_per_episode: float = 0.0,
    ) -> None:
        """Collecting and replay. With several ranks, every setting but `max_frames` is for each rank.

        Args:
            task: What to learn. By default, Tennis. From Python, also an id, or an environment or what makes one.
            eval_task: A task with the same spaces, which evaluations play in its place.
            max_frames: Stop after the round that reaches this many frames. A frame is one step of one court.
            offline_updates: How many updates learn from the demonstrations alone, before any play.
            steps_per_round: How many steps each court plays between two visits to the learner.
            random_frames: Those of random actions before the first update. With `auto` 5,000, or 1,000 of pictures.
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
            gamma: The discount for each step. `auto` is 0.99, or less with goals, pictures or costly failures.
            n_step: How many rewards a target sums before it bootstraps. With `auto`, more while episodes end early.
            history: How many of its last observations and actions the policy sees. `auto` is 1, or 3 of pictures.
            picture_size: A picture is shrunk to about this many pixels a side, before it is stored or seen.
            views: Your own steps in the making of each sample.
            hindsight: Whether steps are also learnt with goals that they led to. With `auto`, where the task allows.
            demonstrations: A Minari dataset's id or path. From Python, also the dataset, or a list of episodes.
            cloning: How firmly the actor is held to their actions. It fades within 10,000 frames of play.
            buffer_size: Rows in the replay buffer. Each agent adds one for each frame.
            recency: The share of each batch that favours new rows. With `auto` 0.75, or 0.3 of pictures.
            priorities: Prioritised replay, in place of that.
            batch_size: Rows in each update. With `auto` 128, or 64 of pictures.
            updates_per_frame: The ratio of updates to frames from then on.
            updates_per_episode: Further updates for each finished episode: many while episodes are short.
        """
        super().__init__()
        self.task = as_task(task) if task is not None else Tennis() if max_frames else Absent()
        self.eval_task = None if eval_task is None else as_task(eval_task)
        self.max_frames, self.steps_per_round = max_frames, steps_per_round
        self.random_hold, self.picture_size = random_hold, picture_size
        self.random_frames, self.history, self.batch_size = random_frames, history, batch_size
        self.updates_per_frame, self.updates_per_episode = updates_per_frame, updates_per_episode
        self.buffer_size, self.priorities = buffer_size, priorities
        self.gamma, self.n_step, self.reward, self.shaping = gamma, n_step, reward or ScaledReward(), shaping
        self.noise, self.noise_half_life, self.guidance = noise or Gaussian(), noise_half_life, guidance
        self.actors, self.asynchronous, self.last_actor_noise = actors, asynchronous, last_actor_noise
        self.recency, self.self_play, self.views = recency, self_play, views
        self.hindsight, self.offline_updates, self.cloning = hindsight, offline_updates, cloning
        self.demonstrations, self._given = name_of(demonstrations), demonstrations
        require_sound(self)

        self.scoreboard = Scoreboard()
        self.collecting: Collecting | None = None
        self.pool: Pool | None = None
        self.spaces: Spaces

    def setup(self, stage: str) -> None:
        self._is_fitting = stage == "fit"
        if not self._is_fitting and hasattr(self, "spaces"):
            return
        assert self.trainer
        self._ranks = ranks = Ranks(self.trainer.strategy)
        self.scoreboard = Scoreboard()
        self.seed = ranks.broadcast(torch.initial_seed())
        self._source = (
            Source(self._given, getattr(self.task, "channels", "auto"))
            if self._is_fitting and self.demonstrations
            else None
        )
        if isinstance(self.task, Absent):
            require(not self.max_frames, "run.max_frames is above 0, so name an environment with --task")
            if self._source:
                self.task.spaces, self.task.action_repeat = (
                    self._source.spaces,
                    self._source.action_repeat or self.task.action_repeat,
                )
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
        self._auto = fitting_settings(env.spaces)
        require_range("data.batch_size", self.resolved("batch_size"), 2, self.buffer_size)
        require(not (self.guidance and env.spaces.has_pictures), "data.guidance cannot guide a task with pictures")
        self.has_goals, self._hindsight = self._is_fitting and bool(env.goals()), None
        require(
            self.has_goals or self.hindsight is not True or not self._is_fitting,
            f"data.hindsight needs a Gymnasium task with compute_reward, which observes {ACHIEVED} and {DESIRED}",
        )
        if self.has_goals and self.hindsight:
            self.collecting.close()  # it opens again to play
            hindsight = Hindsight(self.task, is_required=self.hindsight is True)
            self._hindsight = None if hindsight.is_decided else hindsight
        self.lesson(ranks.broadcast(env.spaces).with_past_actions(self.resolved("history") > 1))
        if not self._is_fitting:
            return

        self.pool = Pool(self.self_play) if self.self_play else None
        if self.pool:
            require(self.spaces.seats, f"data.self_play needs two sides, and this task has one agent. {ADVICE}")
            first, second = (
                [seat.spaces for seat in compress(self.spaces.seats, side)] for side in self.spaces.sides()
            )
            require(first == second, "data.self_play needs two sides whose agents have the same spaces")
        if self._source and not isinstance(self.task, Absent):
            self._source.require_fit(self.spaces, self.task.action_repeat)
        self.require_room([], whole_court=False)
        self._owed: float | None = None  # the part of an update that carries over, or None during the warm-up
        if self.eval_task:
            self._require_same_spaces(self.eval_task)

    def _require_same_spaces(self, task: Task) -> None:
        assert self.collecting
        self.collecting.close()  # it opens again to play
        with closing(task.in_order_of(self.spaces).make([0])) as env:
            fits = self.spaces.fits(env.spaces) and self.spaces.names == env.spaces.names
        require(fits, f"data.eval_task has {env.spaces}, and data.task has {self.spaces}: they must be the same")

    def resolved(self, name: str) -> Any:
        """Return a setting, with what this task gives for `auto`. The setting itself stays as it was given."""
        return self._auto.get(name, "auto") if (given := getattr(self, name)) == "auto" else given

    def _in_effect(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {name: each for name, each in self._auto.items() if settings.get(name) == "auto"}

    @property
    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in arguments_of(self).items() if key not in OF_THE_RUN}

    @property
    def _replays(self) -> list[Replay]:
        return [self.replay, *([self.recorded.replay] if self.recorded else [])]

    def lesson(self, order: Spaces | None = None) -> Lesson:
        """A set, or a Dict built from one, has another order in each process. Networks know only the one given."""
        assert self.collecting
        if order:
            self.collecting.follow_order_of(order)
        env = self.collecting.env
        self.spaces, self.scoreboard.endings.teams = env.spaces.read_as(order or self.spaces), env.scored_teams
        self.stored_spaces = self.spaces.shrunk(self.picture_size)
        if not self._is_fitting:
            self.collecting.close()  # it was built only to show its spaces
        columns = bool(self.priorities), bool(self.demonstrations or self._hindsight)
        sizes = self.resolved("history"), self.picture_size, self.resolved("batch_size")
        return Lesson(self.task, self.spaces, *sizes, *columns, env.courts * env.agents)

    @property
    def _frames_to_come(self) -> float:
        """At most, on this rank. A trial of the Trainer's plays on until it has a batch."""
        frames = max(self.max_frames - self.scoreboard.frames, 0) + self.frames_per_round
        return frames / self._ranks.count + self.resolved("batch_size")

    @property
    def _rows_per_slot(self) -> int:
        return max(len(self.spaces.seats) // (2 if self.self_play else 1), 1)

    def require_room(self, others: Sequence[Need], whole_court: bool) -> None:
        """In memory, for our own needs and these."""
        assert self.trainer
        needs = memory_needs(
            self,
            frames=self.frames_per_round / self._ranks.count,
            slots=min(self.buffer_size / self._rows_per_slot, self._frames_to_come),
            recorded_slots=self._source.slots if self._source else 0,
            whole_court=whole_court,
        )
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
        self.recorded = self._new_demonstrations(self._source) if self._source else None
        self.returns = Returns()
        self._fixed = FixedSettings(self, "data", LIVE + LIVE_WITHOUT_WORKERS * (not self.collecting.in_workers))
        self._starts_at_random: bool | None = None
        self._just_resumed = False
        self.is_whole = True
        """False from when a round is stored until it is learnt from. A checkpoint must not fall in between."""

    def _new_replay(self, saved: Sequence[dict[str, Any]] = ()) -> Replay:
        assert self.collecting
        size = {"rows": self.buffer_size, "rows_per_slot": self._rows_per_slot, "frames_to_come": self._frames_to_come}
        courts = self.collecting.env.courts * self.actors
        return self._replay(
            **size, courts=courts, priorities=self.priorities, recency=self.resolved("recency"), saved=saved
        )

    def _new_demonstrations(self, source: Source) -> Demonstrations:
        room = {"rows": 8 * source.slots, "rows_per_slot": 1, "frames_to_come": source.slots / 2}  # it never fills
        episodes = map(
            self._to_learn_from, source.rollouts(self.spaces, self.picture_size, self._student.needs_whole_court)
        )
        return Demonstrations(self._replay(**room, courts=1), episodes, source.frames)

    def _replay(self, **options: Any) -> Replay:
        def n_step() -> int:
            if self.resolved("n_step") != "auto":
                return self.resolved("n_step")
            # An ending on a fixed step has no cause to be carried back to. A team-mate's answer does.
            return fitting_n_step(replay) if self.scoreboard.ends_early or len(self.spaces.by_seat) > 1 else 1

        gamma = self.resolved("gamma")
        replay: Replay = Replay(
            self.stored_spaces,
            (NStep(n_step, gamma), Observations(self.resolved("history"), self._student.needs_whole_court)),
            ShapedReward(self.stored_spaces, self.reward, self.shaping, gamma),
            device=self._ranks.device,
            hindsight=self._hindsight,
            users_views=self.views or (),
            **options,
        )
        return replay

    @property
    def _warm_up_frames(self) -> int:
        """Recorded frames stand in for most of them. A policy that is trained already needs none."""
        asked, recorded = self.resolved("random_frames"), self.recorded.frames if self.recorded else 0
        return max(asked - recorded, asked // 10) * bool(self._starts_at_random)

    def _is_warming_up(self) -> bool:
        assert self.collecting
        frames = self.collecting.frames
        may_go_on = self.random_frames == "auto" and self._starts_at_random and not (self.recorded or self._hindsight)
        is_undecided = bool(may_go_on) and self._owed is None
        return frames < self._warm_up_frames or (is_undecided and needs_more_random_play(self.replay, frames))

    @property
    def _has_a_batch(self) -> bool:
        return self.replay.can_give(self.resolved("batch_size"))

    def _hold(self, frames: int) -> float:
        if self.random_hold != "auto":
            return self.random_hold
        return fitting_hold(self.replay) if 2 * frames < self._warm_up_frames else 1  # a body is also seen upright

    @property
    def offline_updates_left(self) -> int:
        """They come before any play, or not at all."""
        return max(self.offline_updates - self.scoreboard.offline_updates, 0) * (not self.scoreboard.frames)

    @property
    def _is_over(self) -> bool:
        return self.scoreboard.frames >= self.max_frames and not self.offline_updates_left

    def train_dataloader(self) -> Loader:
        rounds = math.ceil(max(self.max_frames - self.scoreboard.frames, 0) / self.frames_per_round)
        return Loader(
            self.next_round, rounds + math.ceil(self.offline_updates_left / OFFLINE_ROUND) + self._just_resumed
        )

    def val_dataloader(self) -> Loader:
        return Loader(lambda: self.selection_trial, 1)

    def test_dataloader(self) -> Loader:
        return Loader(lambda: self.fresh_trial, 1)

    def selection_trial(self, episodes: int) -> Trial:
        seeds = selection_seeds(self.seed, self.scoreboard.frames, episodes, self.evaluated_task.evaluation_courts)
        return self._trial(seeds, episodes)

    def fresh_trial(self, episodes: int) -> Trial:
        return self._trial(final_seeds(self.seed, episodes, self.evaluated_task.evaluation_courts), episodes)

    def deciding_trial(self, episodes: int) -> Trial:
        """Return episodes on which to compare two policies at the end, with seeds that no other evaluation has."""
        courts = min(max(math.ceil(episodes / 10), self.evaluated_task.evaluation_courts), episodes, MOST_COURTS)
        return self._trial(derive_seeds(self.seed, Stream.SELECTION, 0, 0, 0, count=courts), episodes)

    @property
    def evaluated_task(self) -> Task:
        return self.eval_task or self.task

    def _trial(self, seeds: list[int], episodes: int) -> Trial:
        task = self.evaluated_task.in_order_of(self.spaces)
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
        self.collecting.close()
        return True

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Round):
            return batch  # the replay already lives there
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def next_round(self) -> Round:
        if self._just_resumed:  # an empty round, in which the callbacks make up for an evaluation that a stop cut off
            self._just_resumed = False
            return Round(is_last=self._is_over)
        is_first = not self.scoreboard.clock
        if self.recorded and is_first:
            self.scoreboard.has_terminated, self.scoreboard.common_length = self.recorded.has_terminated, -1
        round_, due = self._study() if self.offline_updates_left else self._play()
        while self._hurried_updates and not (self.recorded or self._ranks.all(self._has_a_batch)):
            self._play()
        due = self._hurried_updates or due
        if self._hindsight and not self._hindsight.is_decided and (due or self._owed is not None):
            self._hindsight.decide([replay.steps for replay in self._replays], self._ranks)
            self._find_idle_steps()
        round_ = round_._replace(
            new_rows=self.recorded.replay.spread if self.recorded and is_first else round_.new_rows,
            returns=self.returns.extent,
            is_last=self._is_over,
            learnt=self._on_learnt,
        )
        return self._with_batches(round_, due) if due else round_

    def _with_batches(self, round_: Round, due: int) -> Round:
        updates, rank, batch_size = self._student.updates, self._ranks.own, self.resolved("batch_size")
        if self.gamma == "auto" and not self.shaping:  # shaped rewards are stored with one gamma
            gamma = self._ranks.broadcast(self._fitting_gamma())
            for replay in self._replays:
                replay.discount_by(gamma)
        if self._student.return_scale and not self.replay.has_hindsight:
            self._measure_returns(due)
        draw = {"seed": one_seed(self.seed, Stream.REPLAY, rank), "updates": updates}
        if self.recorded:
            cloning = self.cloning * cloning_share(self.scoreboard.frames)
            rows, set_priorities = self.recorded.mixed_with(self.replay, due, batch_size, cloning=cloning, **draw)
        else:
            rows = self.replay.sample(due, batch_size, **draw)
            set_priorities = partial(self.replay.update_priorities, rows["index"]) if self.priorities else None
        if self.replay.has_hindsight:
            self.returns.follow(returns_under_hindsight(rows), due, self._ranks)
        noise_seed = one_seed(self.seed, Stream.TARGET_NOISE, rank) + updates
        return round_._replace(
            returns=self.returns.extent, updates=due, rows=rows, set_priorities=set_priorities, noise_seed=noise_seed
        )

    def _fitting_gamma(self) -> float:
        if self.replay.has_hindsight:
            recorded = self.recorded.longest_episode if self.recorded else 0
            return gamma_under_hindsight(max(self.scoreboard.longest_episode, recorded))
        return min(gamma_before_failure(self.replay.steps) if self.scoreboard.ends_early else 1, self.resolved("gamma"))

    def _measure_returns(self, due: int) -> None:
        steps, level = self.replay.steps, 0.0
        slots, longer = recent_slots(steps, len(self.replay.chains.last)), steps.newest(MOST_RECENT)
        limits = reward_limits(steps)
        rewards = rewards_in(steps, slots, limits)
        if self.scoreboard.has_terminated and not self.scoreboard.ends_early:  # a constant would swamp all else
            level = self._ranks.broadcast(float(rewards[steps.status[slots] < Status.CUT_OFF.value].mean()))
        self.replay.take_from_rewards(level)
        returns = returns_in(steps, slots, rewards - level, self.replay.gamma)
        if len(returns):  # poor play may be forgotten soon, but a rare success or loss must keep its place
            older, usual = (
                rewards_in(steps, longer, limits),
                np.median(rewards[steps.status[slots] < Status.CUT_OFF.value]),
            )
            best = returns_in(steps, longer, older - level, self.replay.gamma).max(initial=returns.max())
            returns = np.append(returns, [best + worst_surprise(steps, longer, older, usual), best])
        if self.scoreboard.ends_early:  # an ending is worth nothing more, even while recent play has avoided one
            returns = np.append(returns, np.zeros_like(returns[:1]))
        if self.recorded:  # once there is play, only the best that they show is still worth a place
            returns = np.append(returns, self.recorded.returns()[int(len(returns) > 0) :])
        self.returns.follow(returns, due, self._ranks)

    def _find_idle_steps(self) -> None:
        for replay in reversed(self._replays):
            if replay.new_goals:
                replay.new_goals.follow(replay.steps, replay.steps.oldest_first())

    def _study(self) -> tuple[Round, int]:
        """A round of offline updates, with no play."""
        assert self.recorded
        self._fixed.require_unchanged()
        due, self.is_whole = min(self.offline_updates_left, OFFLINE_ROUND), False
        self.scoreboard.offline_updates += due
        return Round(recent_rows=self.recorded.replay.recent_rows), due

    def _on_learnt(self) -> None:
        self.is_whole = True

    def _collect(self) -> list[Rollout]:
        assert self.collecting
        frames, policy = self.collecting.frames, self._student.policy
        if not self.collecting.is_started:
            compiled_for = 0 if self.collecting.in_workers else self._student.compiled_for
            settings = self.noise, self.guidance, compiled_for, bool(self.pool), self._student.sight, self.picture_size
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
        idleness = self.replay.new_goals.idleness if self.replay.new_goals else 0
        may_hold = self.random_hold == "auto" and not (self._hindsight or self.spaces.has_rivals or self.pool)
        self._explorer.follow(
            policy,
            warming_up=self._is_warming_up(),
            random_hold=self._hold(frames),
            hold_chance=HOLD_CHANCE * self.scoreboard.tied_for_worst * may_hold,
            guide_chance=self.guidance.probability(self.scoreboard.episodes) if self.guidance else 0.0,
            noise_level=(1 + idleness) / (1 + frames / (self.noise_half_life or math.inf)),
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
            self._starts_at_random = not self._student.is_trained
        with self._ranks.together():  # all that calls the user's code comes first, and changes nothing that is saved
            self._fixed.require_unchanged()
            collected = self._collect()
            kept = list(map(self._to_learn_from, collected))

        self.is_whole = False
        self.collecting.accept()
        self.scoreboard.record_round(
            collected, self._ranks, solved_score=self.solved_score, updates=self._student.updates
        )
        new_rows = partial(self.replay.rows_in, np.concatenate([self.replay.add(*each) for each in kept]), frames)
        seen = Round(new_rows, recent_rows=self.replay.recent_rows)
        if self._owed is None:
            ready = not self._is_warming_up() and self._has_a_batch
            self._owed = 0.0 if self._ranks.all(ready) else None  # every rank must make every update
            if self._starts_at_random and not self.recorded:  # the normalisers take the whole warm-up at once
                seen = seen._replace(new_rows=None if self._owed is None else self.replay.spread)
            return seen, 0
        new_episodes = (self.scoreboard.episodes - episodes) / self._ranks.count  # the same on every rank
        earned = (self.collecting.frames - frames) * self.updates_per_frame + new_episodes * self.updates_per_episode
        due = int(self._owed + earned + 1e-9)
        self._owed += earned - due
        return seen, due

    def state_dict(self) -> dict[str, Any]:
        if not (self.collecting and hasattr(self, "replay")):
            return {}
        return {
            "settings": self._settings,
            "seed": self.seed,
            "frames": self.collecting.frames,
            "owed": self._owed,
            "starts_at_random": self._starts_at_random,
            "hindsight": self._hindsight and self._hindsight.state_dict(),
            "scoreboard": self.scoreboard.state_dict(),
            "returns": list(self.returns.ends),
            "pool": self.pool.state_dict() if self.pool else None,
            **save_shares(self._ranks, self.collecting, self.replay),
        }

    @reading("the checkpoint")
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self._is_fitting:
            return
        assert self.collecting
        saved, now = self._in_effect(state["settings"]), self._in_effect(self._settings)
        if (saved.get("task") or {}).get("class_path") == class_path(Absent):  # any that fits the networks may follow
            del saved["task"]
        require_unchanged({"data": saved}, {"data": now}, FIXED_ON_RESUME)
        if any(share["replay"]["finished"]["rows"] for share in state["ranks"]):
            require_unchanged({"data": saved}, {"data": now}, FIXED_BY_FINISHED_ROWS)
        self.seed = self.collecting.seed = state["seed"]
        self.collecting.frames, self._owed = state["frames"], state["owed"]
        self._starts_at_random, self._just_resumed = state["starts_at_random"], True
        self.scoreboard.load_state_dict(state["scoreboard"])
        self.pool = Pool(self.self_play, **state["pool"]) if self.self_play and state["pool"] else self.pool
        self.replay = self._new_replay([share["replay"] for share in own_shares(state, self._ranks)])
        reopen_episodes(state, self._ranks, self.collecting, self.replay)
        if self._hindsight:
            self._hindsight.load_state_dict(state["hindsight"], [replay.steps for replay in self._replays])
            self._find_idle_steps()
        if not first_change(saved, now, "gamma|shaping"):  # or else the returns are measured anew
            self.returns.ends = state["returns"]

    def teardown(self, stage: str) -> None:
        if self.collecting:
            self.collecting.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")  # Lightning calls none after an error
