"""The limits of the datamodule's settings: their ranges, when they may change, and the memory that they need."""

from typing import Any

from lit_tennis.core.errors import require, require_kind, require_positive, require_range
from lit_tennis.experience.memory import Need
from lit_tennis.experience.playing.guidance import Guidance
from lit_tennis.experience.playing.noise import Noise
from lit_tennis.experience.playing.selfplay import SelfPlay
from lit_tennis.experience.replay.priorities import Priorities
from lit_tennis.experience.replay.shaping import Reward, Shaping
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import View

OF_THE_RUN = ("max_frames", "offline_updates")  # a config has them in its section `run`
WORKER_BYTES = 300e6  # what each holds for itself, beside the libraries that all of them share
# What the networks and scores depend on. A task's other arguments only say how it is run.
FIXED_ON_RESUME = (
    r"data\.(history|picture_size|random_frames|reward|self_play$|priorities\.(alpha|floor)"
    r"|task(?!\.(courts|one_at_a_time|side_by_side|path|port|timeout|time_scale|realtime|roll_call_steps)$))"
)
FIXED_BY_FINISHED_ROWS = r"data\.(gamma|shaping|views)"
# What is read anew in each round, so that a callback may change it. Workers have copies of the noise and the guide.
LIVE = r"batch_size|updates_per_\w+|n_step|cloning|noise_half_life|self_play\.\w+|priorities\.(beta|anneal_updates)"
LIVE_WITHOUT_WORKERS = r"|noise\.\w+|guidance\.(until_episode|fade|noise)"


def require_sound(data: Any) -> None:
    """`data` is an `Experience`, as in the next function."""
    require_kind("data.noise", data.noise, Noise, "Gaussian()")
    require_kind("data.guidance", data.guidance, Guidance, "ScriptedGuidance(32)")
    require_kind("data.self_play", data.self_play, SelfPlay, "SelfPlay()")
    require_kind("data.reward", data.reward, Reward, "ScaledReward()")
    require_kind("data.shaping", data.shaping, Shaping, "BallTracking()")
    require_kind("data.priorities", data.priorities, Priorities, "Priorities()")
    for view in data.views or ():
        require_kind("each of data.views", view, View, "an instance of your own subclass of View")
    require_range("data.history", _number(data.history, 1), 1, 1000)
    require_range("run.offline_updates", data.offline_updates, 0)
    require(
        data.demonstrations or not data.offline_updates,
        "run.offline_updates needs data.demonstrations: give some, or set it to 0",
    )
    require_range("run.max_frames", data.max_frames, 0 if data.demonstrations else 1)
    require(data.max_frames or data.offline_updates, "with run.max_frames at 0, set run.offline_updates")
    require_range("data.steps_per_round", data.steps_per_round, 1, 10_000)
    require_range("data.random_frames", _number(data.random_frames, 0), 0)
    require_range("data.random_hold", _number(data.random_hold, 1), 1)
    require_positive("data.updates_per_frame", data.updates_per_frame)
    require_range("data.updates_per_episode", data.updates_per_episode, 0, 100_000)
    require_range("data.buffer_size", data.buffer_size, 2, 10**9)
    require_range("data.batch_size", _number(data.batch_size, 2), 2, data.buffer_size)
    require_range("data.picture_size", data.picture_size, 8, 1024)
    require_range("data.gamma", _number(data.gamma, 1), 0, 1)
    require_range("data.n_step", _number(data.n_step, 1), 1, 1000)
    require_range("data.recency", _number(data.recency, 0), 0, 1)
    require_range("data.cloning", data.cloning, 0)
    require(data.hindsight in ("auto", True, False), "data.hindsight must be auto, true or false")
    if data.noise_half_life is not None:
        require_positive("data.noise_half_life", data.noise_half_life)
    require_range("data.actors", data.actors, 1, 1024)
    require_range("data.last_actor_noise", data.last_actor_noise, 0)
    in_workers = data.actors > 1 or data.asynchronous
    require(not (data.task.exclusive and in_workers), "data.actors: this task has room for one player only")


def _number(setting: Any, for_auto: float) -> float:
    return for_auto if setting == "auto" else setting


def memory_needs(data: Any, *, frames: float, slots: float, recorded_slots: int, whole_court: bool) -> list[Need]:
    """Of one rank, which plays so many frames in a round, and stores so many slots."""
    spaces, slot = data.stored_spaces, Steps.bytes_per_slot(data.stored_spaces)
    row = 2 * data.resolved("history") * slot / spaces.rows + 32
    drawn = (frames * data.updates_per_frame + data.updates_per_episode) * data.resolved("batch_size")
    return [
        Need(2 * slot * slots, "the replay", "data.buffer_size", on_device=True),
        Need(slot * recorded_slots, "the demonstrations", "the size of data.demonstrations", on_device=True),
        Need(4 * data.buffer_size * bool(data.priorities), "the priorities", "data.buffer_size"),
        Need(2 * slot * slots, "saving the replay", "data.buffer_size"),
        Need(5 * row * frames * spaces.rows, "a round's frames", "data.steps_per_round or data.task.courts"),
        Need(
            3 * row * drawn * (spaces.rows if whole_court else 1),
            "a round's batches",
            "data.steps_per_round or data.updates_per_frame",
            on_device=True,
        ),
        Need(WORKER_BYTES * data.actors * (data.actors > 1), "the workers", "data.actors"),
    ]
