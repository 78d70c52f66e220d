"""The replay side of the datamodule: it stores what was played, and draws each round's batches."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from lit_tennis.core.errors import require
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.seeds import Stream, one_seed
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Rollout, Status
from lit_tennis.experience.automatic import fitting_n_step, gamma_before_failure, gamma_under_hindsight, resolve
from lit_tennis.experience.recorded.demonstrations import Demonstrations, cloning_share
from lit_tennis.experience.recorded.source import Source
from lit_tennis.experience.replay.buffer import Replay
from lit_tennis.experience.replay.hindsight import Hindsight
from lit_tennis.experience.replay.novelty import novelty_bonus
from lit_tennis.experience.replay.shaping import ShapedReward
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import NStep, Observations
from lit_tennis.experience.returns import Returns, recent_returns, returns_under_hindsight
from lit_tennis.experience.rounds import Round
from lit_tennis.experience.settings import ExperienceSettings

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Sampling:
    def __init__(
        self,
        settings: ExperienceSettings,
        spaces: Spaces,
        ranks: Ranks,
        *,
        courts: int,
        source: Source | None,
        hindsight: Hindsight | None,
        whole_court: bool,
        stacked_frame: int,
    ) -> None:
        """`courts` counts all of this rank's. A step is left out while its first `stacked_frame` values are empty."""
        self.settings, self.spaces, self.ranks, self.board = settings, spaces, ranks, settings.scoreboard
        self.courts = courts
        self.hindsight = hindsight
        self.whole_court = whole_court
        self.stacked_frame = stacked_frame
        self.stored, self.returns = spaces.shrunk(settings.picture_size), Returns()
        self.rows_per_slot = max(len(spaces.agents) // (2 if settings.self_play else 1), 1)
        self._require_memory(source.slots if source else 0)
        self.load_replay(saved=())
        self.demonstrations = None
        if source:  # their replay never fills
            replay = self._new_replay(rows=8 * source.slots, rows_per_slot=1, frames_to_come=source.slots / 2, courts=1)
            rollouts = source.rollouts(spaces, settings.picture_size, whole_court, settings.task.info_keys or ())
            episodes = map(self.to_learn_from, rollouts)
            self.demonstrations = Demonstrations(replay, episodes, source.frames)

    def load_replay(self, saved: Sequence[dict[str, Any]]) -> None:
        self.replay = self._new_replay(
            rows=self.settings.buffer_size,
            rows_per_slot=self.rows_per_slot,
            frames_to_come=self._frames_to_come,
            courts=self.courts,
            priorities=self.settings.priorities,
            recency=resolve(self.settings, self.spaces).recency,
            saved=saved,
        )

    @property
    def replays(self) -> list[Replay]:
        return [self.replay, *([self.demonstrations.replay] if self.demonstrations else [])]

    def to_learn_from(self, played: Rollout) -> tuple[Rollout, np.ndarray]:
        """Return a rollout and its shaped rewards, less the steps of an opponent or of a stack that was filling."""
        status = played.status
        if self.stacked_frame:
            status = np.where(played.observation[..., : self.stacked_frame].any(-1), status, Status.WAITING.value)
        played = played._replace(status=np.where(played.ours, status, Status.CUT_OFF.value).astype(np.int8))
        names = ("observation", "action", "reward", "next_observation", "status")
        return played, self.replay.shaped_reward(**{name: getattr(played, name) for name in names})

    def with_batches(self, round_: Round, due: int, *, seed: int, updates: int, scaled: bool, novelty: float) -> Round:
        """Add the batches of so many updates to a round.

        If values are `scaled`, measure the returns for that, and add a novelty bonus of this share of their reach.
        """
        settings, ranks, batch_size = self.settings, self.ranks, resolve(self.settings, self.spaces).batch_size
        if settings.gamma == "auto" and not settings.shaping:  # shaped rewards are stored with one gamma
            gamma = ranks.broadcast(self._fitting_gamma())
            for replay in self.replays:
                replay.discount_by(gamma)
        if scaled and not self.replay.has_hindsight:
            self.returns.update(self._recent_returns(), due, ranks)
        draw = {"seed": one_seed(seed, Stream.REPLAY, ranks.own), "updates": updates}
        if self.demonstrations:
            cloning = settings.cloning * cloning_share(self.board.frames)
            rows, set_priorities = self.demonstrations.mixed_with(self.replay, due, batch_size, cloning=cloning, **draw)
        else:
            rows = self.replay.sample(due, batch_size, **draw)
            set_priorities = partial(self.replay.update_priorities, rows["index"]) if settings.priorities else None
        if self.replay.has_hindsight:
            self.returns.update(returns_under_hindsight(rows), due, ranks)
        if scaled and novelty:
            rows["reward"] = rows["reward"] + novelty_bonus(rows, novelty * self.returns.extent.reach)
        noise_seed = one_seed(seed, Stream.TARGET_NOISE, ranks.own) + updates
        return round_._replace(
            returns=self.returns.extent, updates=due, rows=rows, set_priorities=set_priorities, noise_seed=noise_seed
        )

    def settle_hindsight(self, saved: dict[str, Any] | None = None) -> None:
        """Decide from the stored steps whether hindsight replay can work, or else take a decision that was saved."""
        if self.hindsight and not self.hindsight.is_decided:
            stored = [replay.steps for replay in self.replays]
            self.hindsight.load_state_dict(saved, stored) if saved else self.hindsight.decide(stored, self.ranks)
            for replay in reversed(self.replays):
                if replay.new_goals:
                    replay.new_goals.add(replay.steps, replay.steps.oldest_first())

    def _new_replay(self, **options: Any) -> Replay:
        def n_step() -> int:
            # An ending on a fixed step has no cause to be carried back to. A team-mate's answer does.
            may_be_long = self.board.ends_early or len(self.spaces.by_agent) > 1
            return resolve(self.settings, self.spaces).n_step or (fitting_n_step(replay) if may_be_long else 1)

        settings, resolved = self.settings, resolve(self.settings, self.spaces)
        replay: Replay = Replay(
            self.stored,
            (NStep(n_step, resolved.gamma), Observations(resolved.history, self.whole_court)),
            ShapedReward(self.stored, settings.reward, settings.shaping, resolved.gamma),
            device=self.ranks.device,
            hindsight=self.hindsight,
            users_views=settings.views or (),
            info_keys=settings.task.info_keys or (),
            **options,
        )
        return replay

    def _fitting_gamma(self) -> float:
        if self.replay.has_hindsight:
            recorded = self.demonstrations.longest_episode if self.demonstrations else 0
            return gamma_under_hindsight(max(self.board.endings.metrics().get("episode_length", 0), recorded))
        usual = resolve(self.settings, self.spaces).gamma
        return min(gamma_before_failure(self.replay.steps), usual) if self.board.ends_early else usual

    def _recent_returns(self) -> np.ndarray:
        has_fixed_end = self.board.has_terminated and not self.board.ends_early  # a constant would swamp all else
        returns, level = recent_returns(
            self.replay.steps, self.courts, self.replay.gamma, self.ranks.broadcast if has_fixed_end else None
        )
        self.replay.take_from_rewards(level)
        if self.board.ends_early:  # an ending is worth nothing more, even while recent play has avoided one
            returns = np.append(returns, np.zeros_like(returns[:1]))
        if self.demonstrations:  # once there is play, only the best that they show is still worth a place
            returns = np.append(returns, self.demonstrations.returns()[int(len(returns) > 0) :])
        return returns

    @property
    def _frames_to_come(self) -> float:
        """This is the most that this rank may play. A `fast_dev_run` plays on until it has a batch."""
        frames = max(self.settings.max_frames - self.board.frames, 0) / self.ranks.count
        return frames + self.courts * self.settings.steps_per_round + resolve(self.settings, self.spaces).batch_size

    def _require_memory(self, demonstrated: int) -> None:
        """Refuse a replay that could not fit, together with its copy in a checkpoint and one round's batches."""
        settings, resolved = self.settings, resolve(self.settings, self.spaces)
        stored = min(settings.buffer_size / self.rows_per_slot, self._frames_to_come) + demonstrated
        updates = self.courts * settings.steps_per_round * settings.updates_per_frame + settings.updates_per_episode
        drawn = updates * resolved.batch_size * resolved.history / (1 if self.whole_court else self.stored.rows)
        need, have = Steps.bytes_per_slot(self.stored) * (3 * stored + 6 * drawn), _memory_on(self.ranks.device)
        advice = "data.buffer_size" if stored > 2 * drawn else "data.steps_per_round or data.updates_per_frame"
        require(
            need <= have,
            f"the replay needs about {need / 1e9:,.1f} GB, and there are {have / 1e9:,.1f} GB: lower {advice}.",
        )


def _memory_on(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    limits, process = [psutil.virtual_memory().total], psutil.Process()
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        limits.append(int(CONTAINER_LIMIT.read_text()))
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:  # `ulimit -v`
        limits.append(limit - process.memory_info().vms)
    return min(limits)
