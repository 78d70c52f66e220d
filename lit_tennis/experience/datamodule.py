"""The LightningDataModule. Each of its items is a round: collect, store, and sample the updates that are due."""

import math
from contextlib import closing
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from lit_tennis.core.changes import FixedSettings, first_change, require_unchanged
from lit_tennis.core.describe import arguments_of, class_path
from lit_tennis.core.errors import ADVICE, reading, require, require_range
from lit_tennis.core.layouts import ACHIEVED, DESIRED
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Task
from lit_tennis.envs.naming import Absent
from lit_tennis.experience.automatic import Resolved, fitting_hold, needs_more_random_play, resolve
from lit_tennis.experience.collecting import Collecting
from lit_tennis.experience.evaluating import Evaluating
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.experience.playing.selfplay import Pool
from lit_tennis.experience.recorded.source import Source
from lit_tennis.experience.replay.hindsight import Hindsight
from lit_tennis.experience.rounds import DataSpec, Loader, Round
from lit_tennis.experience.sampling import Sampling
from lit_tennis.experience.settings import (
    FIXED_BY_FINISHED_ROWS,
    FIXED_ON_RESUME,
    LIVE,
    LIVE_WITHOUT_WORKERS,
    OF_THE_RUN,
    ExperienceSettings,
)
from lit_tennis.policy.acting import LivePolicy

OFFLINE_ROUND = 32  # updates


class Experience(ExperienceSettings):
    """This makes the learner's rounds from three parts: collecting, sampling and evaluating."""

    spaces: Spaces
    collecting: Collecting
    sampling: Sampling
    _policy: LivePolicy | None = None

    # Setting up

    def setup(self, stage: str) -> None:
        self._is_fitting = stage == "fit"
        if not self._is_fitting and hasattr(self, "spaces"):
            return
        assert self.trainer
        self._ranks = ranks = Ranks(self.trainer.strategy)
        self.scoreboard, self.seed = Scoreboard(), ranks.broadcast(torch.initial_seed())
        has_source = self._is_fitting and self.demonstrations
        self._source = source = Source(self._given, getattr(self.task, "channels", "auto")) if has_source else None
        if isinstance(self.task, Absent):
            require(not self.max_frames, "run.max_frames is above 0, so name an environment with --task")
            if source:
                self.task.spaces = source.spaces or self.task.spaces
                self.task.action_repeat = source.action_repeat or self.task.action_repeat
        self.collecting = Collecting(self, seed=self.seed, rank=ranks.own)
        env, self.frames_per_round = self.collecting.env, self.collecting.frames_per_round * ranks.count
        self.solved_score, self.has_goals = env.solved_score, self._is_fitting and bool(env.goals())
        self._hindsight = self._new_hindsight() if self._is_fitting else None
        self.spec(ranks.broadcast(env.spaces).with_past_actions(resolve(self, env.spaces).history > 1))
        if self._is_fitting:
            self._require_settings_suit_the_task()

    def _new_hindsight(self) -> Hindsight | None:
        require(
            self.has_goals or self.hindsight is not True,
            f"data.hindsight needs a Gymnasium task with compute_reward, which observes {ACHIEVED} and {DESIRED}",
        )
        if not (self.has_goals and self.hindsight):
            return None
        self.collecting.close()  # it opens again to play
        hindsight = Hindsight(self.task, is_required=self.hindsight is True)
        return None if hindsight.is_decided else hindsight

    def _require_settings_suit_the_task(self) -> None:
        spaces = self.spaces
        require_range("data.batch_size", self.resolved.batch_size, 2, self.buffer_size)
        require(not (self.guidance and spaces.has_pictures), "data.guidance cannot guide a task with pictures")
        if self.self_play:
            require(spaces.agents, f"data.self_play needs two sides, and this task has one agent. {ADVICE}")
            first, second = ([agent.spaces for agent in compress(spaces.agents, side)] for side in spaces.sides())
            require(first == second, "data.self_play needs two sides whose agents have the same spaces")
        if self._source and not isinstance(self.task, Absent):
            self._source.require_fit(spaces, self.task.action_repeat)
        if self.eval_task:
            self.collecting.close()  # it opens again to play
            with closing(self.eval_task.in_order_of(spaces).make([0])) as env:
                fits = spaces.fits(env.spaces) and spaces.names == env.spaces.names
            require(fits, f"data.eval_task has {env.spaces}, and data.task has {spaces}: they must be the same")

    @property
    def resolved(self) -> Resolved:
        return resolve(self, self.spaces)

    def spec(self, order: Spaces | None = None) -> DataSpec:
        """Describe the data, with agents and inputs in the order given. A set has another order in each process."""
        if order:
            self.collecting.use_order_of(order)
        env = self.collecting.env
        self.spaces, self.scoreboard.endings.teams = env.spaces.read_as(order or self.spaces), env.scored_teams
        if not self._is_fitting:
            self.collecting.close()  # it was built only to show its spaces
        sizes = self.resolved.history, self.picture_size, self.resolved.batch_size, self.resolved.random_frames
        columns = bool(self.priorities), bool(self.demonstrations or self._hindsight)
        return DataSpec(self.task, self.spaces, *sizes, *columns, env.courts * env.agents)

    def play_with(self, policy: LivePolicy, *, whole_court: bool, scaled: bool) -> None:
        """Take the policy to explore with.

        With `whole_court`, a row shows every agent. With `scaled`, the learner needs the range of the returns.
        """
        self.noise(*np.zeros((2, 1, self.spaces.rows, self.spaces.action_size), np.float32))
        if self.guidance:  # each is tried once, so that one that does not suit the task stops the run before it starts
            self.guidance.guide(self.spaces)
        self._policy, self._is_scaled, module = policy, scaled, policy.module
        self.sampling = Sampling(
            self,
            self.spaces,
            self._ranks,
            courts=self.collecting.env.courts * self.actors,
            source=self._source,
            hindsight=self._hindsight,
            whole_court=whole_court,
            stacked_frame=module.frame_size * (module.wait_for_frames or module.fill_frames),
        )
        self._fixed = FixedSettings(self, "data", LIVE + LIVE_WITHOUT_WORKERS * (not self.collecting.in_workers))
        self._update_remainder: float | None = (
            None  # the part of an update that carries over, or None during the warm-up
        )
        self._starts_at_random: bool | None = None
        self._just_resumed = False
        self.can_be_saved = True
        """This is false from when a round is stored until it is learnt from. A checkpoint must not fall in between."""

    def begin(self, *, updates: int, is_trained: bool, dev_run_updates: int) -> None:
        """Hear how far the learner has come. With `dev_run_updates`, skip the warm-up and give each round so many."""
        self._updates, self._is_trained, self._dev_run_updates = updates, is_trained, dev_run_updates

    # Rounds

    def train_dataloader(self) -> Loader:
        rounds = math.ceil(max(self.max_frames - self.scoreboard.frames, 0) / self.frames_per_round)
        offline_rounds = math.ceil(self.offline_updates_left / OFFLINE_ROUND)
        return Loader(self.next_round, rounds + offline_rounds + self._just_resumed)

    def next_round(self) -> Round:
        if self._just_resumed:  # an empty round, in which the callbacks make up for an evaluation that a stop cut off
            self._just_resumed = False
            return Round(is_last=self._is_over)
        demonstrations, is_first = self.sampling.demonstrations, not self.scoreboard.clock
        if demonstrations and is_first:
            self.scoreboard.has_terminated, self.scoreboard.common_length = demonstrations.has_terminated, -1
        round_, due = self._offline_round() if self.offline_updates_left else self._play()
        while self._dev_run_updates and not (demonstrations or self._ranks.all(self._has_a_batch)):
            self._play()
        if (due := self._dev_run_updates or due) or self._update_remainder is not None:
            self.sampling.settle_hindsight()
        round_ = round_._replace(
            new_rows=demonstrations.replay.spread if demonstrations and is_first else round_.new_rows,
            returns=self.sampling.returns.extent,
            is_last=self._is_over,
            learnt=partial(setattr, self, "can_be_saved", True),
        )
        if due:
            round_ = self.sampling.with_batches(
                round_, due, seed=self.seed, updates=self._updates, scaled=self._is_scaled, novelty=self._novelty
            )
        self._updates += due
        return round_

    def _play(self) -> tuple[Round, int]:
        """Collect, score and store one round. Return what it saw, and the number of updates that it earns."""
        assert self._policy
        replay, frames, episodes = self.sampling.replay, self.collecting.frames, self.scoreboard.episodes
        if self._starts_at_random is None:
            self._starts_at_random = not (self._is_trained or self._updates)
        with self._ranks.together():  # all that calls the user's code comes first, and changes nothing that is saved
            self._fixed.require_unchanged()
            collected = self.collecting.collect(self._policy, self.spaces, self._exploration())
            kept = list(map(self.sampling.to_learn_from, collected))
        self.can_be_saved = False
        self.collecting.accept()
        self.scoreboard.record_round(collected, self._ranks, solved_score=self.solved_score, updates=self._updates)
        new_rows = partial(replay.rows_in, np.concatenate([replay.add(*each) for each in kept]), frames)
        seen = Round(new_rows, recent_rows=replay.recent_rows)
        if self._update_remainder is None:
            ready = not self._is_warming_up() and self._has_a_batch
            self._update_remainder = 0.0 if self._ranks.all(ready) else None  # every rank must make every update
            if self._starts_at_random and not self._source:  # the normalisers take the whole warm-up at once
                seen = seen._replace(new_rows=None if self._update_remainder is None else replay.spread)
            return seen, 0
        new_episodes = (self.scoreboard.episodes - episodes) / self._ranks.count  # the same on every rank
        earned = (self.collecting.frames - frames) * self.updates_per_frame + new_episodes * self.updates_per_episode
        due = int(self._update_remainder + earned + 1e-9)
        self._update_remainder += earned - due
        return seen, due

    def _offline_round(self) -> tuple[Round, int]:
        self._fixed.require_unchanged()
        due, self.can_be_saved = min(self.offline_updates_left, OFFLINE_ROUND), False
        self.scoreboard.offline_updates += due
        return Round(recent_rows=self.sampling.replays[-1].recent_rows), due

    def _exploration(self) -> dict[str, float]:
        """Return the explorer's settings for the round that begins now."""
        replay, frames, board = self.sampling.replay, self.collecting.frames, self.scoreboard
        hold, idleness = self.random_hold, replay.new_goals.idleness if replay.new_goals else 0
        if hold == "auto":  # only for half of the warm-up, so that a body is also seen upright
            hold = fitting_hold(replay) if 2 * frames < self._warm_up_frames else 1
        return {
            "warming_up": self._is_warming_up(),
            "random_hold": hold,
            "guide_chance": self.guidance.probability(board.episodes) if self.guidance else 0.0,
            "noise_level": (1 + idleness) / (1 + frames / (self.noise_half_life or math.inf)),
        }

    @property
    def _novelty(self) -> float:
        """Return the weight of the novelty bonus.

        Equal scores may also be draws, or a trained policy's successes. Hindsight needs no reward to be found.
        """
        has_use = self._starts_at_random and not (self._hindsight or self.spaces.has_rivals or self.self_play)
        return self.novelty_bonus * self.scoreboard.nothing_found if has_use else 0.0

    @property
    def _warm_up_frames(self) -> int:
        """Recorded frames stand in for most of the warm-up. A policy that is trained already needs none."""
        asked, recorded = self.resolved.random_frames, self._source.frames if self._source else 0
        return max(asked - recorded, asked // 10) * bool(self._starts_at_random)

    def _is_warming_up(self) -> bool:
        frames = self.collecting.frames
        may_go_on = self.random_frames == "auto" and self._starts_at_random and not (self._source or self._hindsight)
        is_undecided = bool(may_go_on) and self._update_remainder is None
        return frames < self._warm_up_frames or (is_undecided and needs_more_random_play(self.sampling.replay, frames))

    @property
    def _has_a_batch(self) -> bool:
        return self.sampling.replay.can_give(self.resolved.batch_size)

    @property
    def offline_updates_left(self) -> int:
        """Return how many offline updates remain. They come before any play, or not at all."""
        return max(self.offline_updates - self.scoreboard.offline_updates, 0) * (not self.scoreboard.frames)

    @property
    def _is_over(self) -> bool:
        return self.scoreboard.frames >= self.max_frames and not self.offline_updates_left

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Round):
            return batch  # the replay already lives there
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    # Evaluations

    @property
    def evaluated_task(self) -> Task:
        return self.eval_task or self.task

    @property
    def evaluating(self) -> Evaluating:
        task, frames = self.evaluated_task.in_order_of(self.spaces), self.scoreboard.frames
        return Evaluating(task, self.seed, frames, self.close_training_env, self.collecting.pool, self._policy)

    def val_dataloader(self) -> Loader:
        return Loader(lambda: self.evaluating.periodic, 1)

    def test_dataloader(self) -> Loader:
        return Loader(lambda: self.evaluating.fresh, 1)

    def close_training_env(self) -> bool:
        """Close the training environment, unless it is a simulator that holds nothing which another would need."""
        if self.collecting.episode_state() is not None and not self.task.one_at_a_time:
            return False
        if self.collecting.is_started and self.collecting.episode_state() is None:
            self.sampling.replay.chains.end()
        self.collecting.close()
        return True

    # Checkpoints

    @property
    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in arguments_of(self).items() if key not in OF_THE_RUN}

    @property
    def _layout(self) -> list[Any]:
        """Saved episodes can go on only while all of this is unchanged."""
        return [class_path(type(self.task)), self.collecting.env.courts, self.collecting.in_workers, self._ranks.count]

    def state_dict(self) -> dict[str, Any]:
        if not hasattr(self, "sampling"):
            return {}
        replay, pool = self.sampling.replay, self.collecting.pool
        own = {"replay": replay.state_dict(), "episodes": self.collecting.episode_state()}
        own |= {"chains": replay.chains.state_dict(), "torch_random": torch.get_rng_state()}  # type: ignore[dict-item]
        return {
            "settings": self._settings,
            "seed": self.seed,
            "frames": self.collecting.frames,
            "owed": self._update_remainder,
            "starts_at_random": self._starts_at_random,
            "hindsight": self._hindsight and self._hindsight.state_dict(),
            "scoreboard": self.scoreboard.state_dict(),
            "returns": list(self.sampling.returns.ends),
            "pool": pool and pool.state_dict(),
            "layout": self._layout,
            "ranks": self._ranks.gather(own),
        }

    @reading("the checkpoint")
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self._is_fitting:
            return
        auto = resolve(ExperienceSettings(), self.spaces)._asdict()
        saved, now = (
            each | {name: auto[name] for name in auto if each.get(name) == "auto"}
            for each in (state["settings"], self._settings)
        )
        if (saved.get("task") or {}).get("class_path") == class_path(Absent):  # any that fits the networks may follow
            del saved["task"]
        require_unchanged({"data": saved}, {"data": now}, FIXED_ON_RESUME)
        if any(share["replay"]["finished"]["rows"] for share in state["ranks"]):
            require_unchanged({"data": saved}, {"data": now}, FIXED_BY_FINISHED_ROWS)
        self.seed = self.collecting.seed = state["seed"]
        self.collecting.frames, self._update_remainder = state["frames"], state["owed"]
        self._starts_at_random, self._just_resumed = state["starts_at_random"], True
        self.scoreboard.load_state_dict(state["scoreboard"])
        if self.self_play and state["pool"]:
            self.collecting.pool = Pool(self.self_play, **state["pool"])
        # With fewer ranks than were saved, each takes the states of several. With more, some take the same one.
        own = state["ranks"][self._ranks.own % len(state["ranks"]) :: self._ranks.count]
        self.sampling.load_replay([each["replay"] for each in own])
        if len(state["ranks"]) == self._ranks.count and own[0]["torch_random"] is not None:
            torch.set_rng_state(own[0]["torch_random"])  # for a network with dropout
        if state["layout"] == self._layout and own[0]["episodes"]:  # otherwise open episodes end as at a time limit
            self.collecting.saved_episodes = own[0]["episodes"]
            if own[0]["chains"]:
                self.sampling.replay.chains.load_state_dict(own[0]["chains"])
        if state["hindsight"]:
            self.sampling.settle_hindsight(state["hindsight"])
        if not first_change(saved, now, "gamma|shaping"):  # or else the returns are measured anew
            self.sampling.returns.ends = state["returns"]

    def teardown(self, stage: str) -> None:
        if hasattr(self, "collecting"):
            self.collecting.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")  # Lightning calls none after an error
