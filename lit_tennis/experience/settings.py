"""The datamodule's settings: their ranges, and when each may change."""

from typing import Any, Literal

from pytorch_lightning import LightningDataModule

from lit_tennis.core.errors import require, require_kind, require_positive, require_range
from lit_tennis.core.layouts import PICTURE_SIZE
from lit_tennis.envs.naming import Absent, TaskLike, as_task
from lit_tennis.envs.tennis import Tennis
from lit_tennis.experience.playing.explorer import Gaussian, Guidance, Noise
from lit_tennis.experience.playing.scoreboard import Scoreboard
from lit_tennis.experience.playing.selfplay import SelfPlay
from lit_tennis.experience.recorded.source import name_of
from lit_tennis.experience.replay.priorities import Priorities
from lit_tennis.experience.replay.shaping import Reward, ScaledReward, Shaping
from lit_tennis.experience.replay.views import View

MAX_FRAMES = 100_000
OF_THE_RUN = ("max_frames", "offline_updates")  # a config has them in its section `run`
# What the networks and scores depend on. A task's other arguments only say how it is run.
FIXED_ON_RESUME = (
    r"data\.(history|picture_size|random_frames|reward|self_play$|priorities\.(alpha|floor)"
    r"|task(?!\.(courts|one_at_a_time|side_by_side|path|port|timeout|time_scale|realtime|roll_call_steps)$))"
)
FIXED_BY_FINISHED_ROWS = r"data\.(gamma|shaping|views)"
# What is read anew in each round, so that a callback may change it. Workers have copies of the noise and the guide.
LIVE = r"batch_size|updates_per_\w+|n_step|cloning|noise_half_life|self_play\.\w+|priorities\.(beta|anneal_updates)"
LIVE_WITHOUT_WORKERS = r"|noise\.\w+|guidance\.(until_episode|fade|noise)"


class ExperienceSettings(LightningDataModule):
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
        novelty_bonus: float = 0.25,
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
        """Collect experience and replay it. With several ranks, every setting but `max_frames` is for each rank.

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
            novelty_bonus: What unusual states are worth while no reward is found, in half ranges of the returns.
            guidance: A guide for the early episodes.
            self_play: For a task with two sides. By default, the learner plays every agent.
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
        self.recency, self.self_play, self.views, self.novelty_bonus = recency, self_play, views, novelty_bonus
        self.hindsight, self.offline_updates, self.cloning = hindsight, offline_updates, cloning
        self.demonstrations, self._given = name_of(demonstrations), demonstrations
        self.scoreboard = Scoreboard()
        self._check_settings()

    def _check_settings(self) -> None:
        require_kind("data.noise", self.noise, Noise, "Gaussian()")
        require_kind("data.guidance", self.guidance, Guidance, "ScriptedGuidance(32)")
        require_kind("data.self_play", self.self_play, SelfPlay, "SelfPlay()")
        require_kind("data.reward", self.reward, Reward, "ScaledReward()")
        require_kind("data.shaping", self.shaping, Shaping, "BallTracking()")
        require_kind("data.priorities", self.priorities, Priorities, "Priorities()")
        for view in self.views or ():
            require_kind("each of data.views", view, View, "an instance of your own subclass of View")
        require_range("data.history", _number(self.history, 1), 1, 1000)
        require_range("run.offline_updates", self.offline_updates, 0)
        require(
            self.demonstrations or not self.offline_updates,
            "run.offline_updates needs data.demonstrations: give some, or set it to 0",
        )
        require_range("run.max_frames", self.max_frames, 0 if self.demonstrations else 1)
        require(self.max_frames or self.offline_updates, "with run.max_frames at 0, set run.offline_updates")
        require_range("data.steps_per_round", self.steps_per_round, 1, 10_000)
        require_range("data.random_frames", _number(self.random_frames, 0), 0)
        require_range("data.random_hold", _number(self.random_hold, 1), 1)
        require_positive("data.updates_per_frame", self.updates_per_frame)
        require_range("data.updates_per_episode", self.updates_per_episode, 0, 100_000)
        require_range("data.buffer_size", self.buffer_size, 2, 10**9)
        require_range("data.batch_size", _number(self.batch_size, 2), 2, self.buffer_size)
        require_range("data.picture_size", self.picture_size, 8, 1024)
        require_range("data.gamma", _number(self.gamma, 1), 0, 1)
        require_range("data.n_step", _number(self.n_step, 1), 1, 1000)
        require_range("data.recency", _number(self.recency, 0), 0, 1)
        require_range("data.cloning", self.cloning, 0)
        require_range("data.novelty_bonus", self.novelty_bonus, 0)
        require(self.hindsight in ("auto", True, False), "data.hindsight must be auto, true or false")
        if self.noise_half_life is not None:
            require_positive("data.noise_half_life", self.noise_half_life)
        require_range("data.actors", self.actors, 1, 1024)
        require_range("data.last_actor_noise", self.last_actor_noise, 0)
        in_workers = self.actors > 1 or self.asynchronous
        require(not (self.task.exclusive and in_workers), "data.actors: this task has room for one player only")


def _number(setting: Any, for_auto: float) -> float:
    return for_auto if setting == "auto" else setting
