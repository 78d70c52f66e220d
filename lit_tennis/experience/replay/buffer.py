"""The replay buffer: TorchRL's, over steps that are each stored once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import RoundRobinWriter, TensorDictReplayBuffer

from lit_tennis.core.errors import require
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Rollout, Status, unchecked
from lit_tennis.experience.replay.chains import Chains
from lit_tennis.experience.replay.hindsight import Hindsight
from lit_tennis.experience.replay.new_goals import NewGoals
from lit_tennis.experience.replay.priorities import Priorities, PrioritySampler
from lit_tennis.experience.replay.shaping import ShapedReward
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.storage import AgeSampler, FinishedRows, StepStorage
from lit_tennis.experience.replay.views import NStep, Rows, View

CHUNK = 2**19  # values at a time, so that loading needs little memory of its own
SPREAD, MOST_VALUES = 50_000, 2**22  # slots, and values in those
RECENT_SLOTS, RECENT_ROWS, LONGEST_RETURN = 5_000, 128, 1000


class Replay:
    def __init__(
        self,
        spaces: Spaces,
        views: tuple[NStep, View],
        shaped_reward: ShapedReward,
        *,
        rows: int,
        rows_per_slot: int,
        courts: int,
        priorities: Priorities | None = None,
        recency: float = 0.0,
        device: torch.device | str = "cpu",
        frames_to_come: float = math.inf,
        saved: Sequence[dict[str, Any]] = (),
        hindsight: Hindsight | None = None,
        users_views: Sequence[View] = (),
        info_keys: Sequence[str] = (),
    ) -> None:
        """It keeps up to `rows`, and begins with those of the `saved` states.

        It takes room for no more than the frames to come can fill, which changes none of its draws.
        """
        self.most_rows, self.priorities, self.shaped_reward = rows, priorities, shaped_reward
        self.capacity, stored = max(rows // rows_per_slot, 2), sum(len(each["steps"]["back"]) for each in saved)
        finished = FinishedRows([each["finished"] for each in saved])
        least = max(stored * rows_per_slot * (stored > self.capacity), finished.least_capacity)
        require(least <= rows, f"data.buffer_size must be at least {least:,}, to hold the saved replay")
        self.steps = Steps(
            spaces, int(min(self.capacity, stored + 2 * frames_to_come + 2)), torch.device(device), info_keys
        )
        self._returns, self._observations = views
        self.new_goals = NewGoals(hindsight, self.steps.size, self._observations, shaped_reward) if hindsight else None
        self._own_views = [*views, self.new_goals] if self.new_goals else views
        self.chains, self.generator = Chains(self.steps, courts, self.capacity), torch.Generator()
        self.storage = StepStorage(
            self.steps, finished, self.capacity * spaces.rows, [*self._own_views, *users_views], self.generator
        )
        self.tree = priorities and PrioritySampler(self.storage.border + finished.count, priorities, self.generator)
        self.buffer = TensorDictReplayBuffer(
            storage=self.storage,
            sampler=self.tree or AgeSampler(recency),
            writer=RoundRobinWriter(compilable=True),
            collate_fn=_whole,
        )
        self._load(saved)

    def __len__(self) -> int:
        """Return the rows that can be drawn."""
        return len(self.storage)

    @property
    def has_hindsight(self) -> bool:
        return bool(self.new_goals and self.new_goals.hindsight.is_on)

    def discount_by(self, gamma: float) -> None:
        """Use this discount from now on. Rewards that were shaped with another discount stay as they are."""
        self._returns.gamma = self.shaped_reward.gamma = gamma

    def take_from_rewards(self, level: float) -> None:
        self._returns.level = level

    @property
    def gamma(self) -> float:
        return self._returns.gamma

    def spread(self) -> Rows:
        """Return rows from all over the replay, for the normalisers to learn from."""
        count = min(len(self.steps), SPREAD, MOST_VALUES // self.steps.spaces.observation_size + 1)
        return self.rows_in(np.random.default_rng(0).choice(len(self.steps), count, replace=False), seed=0)

    def can_give(self, rows: int) -> bool:
        """Return whether it holds so many rows or is full, since the beginnings of episodes take capacity too."""
        return len(self) >= (1 if len(self.steps) == self.capacity else rows)

    def add(self, played: Rollout, shaped_reward: np.ndarray) -> np.ndarray:
        """Store a rollout, and return the slots that it wrote."""
        courts, steps = played.status.shape[:2]
        if steps > (most := max(self.capacity // (2 * courts), 1)):  # the last courts' steps would replace all others
            pieces = [np.s_[:, start : start + most] for start in range(0, steps, most)]
            rollouts = (Rollout._make(None if column is None else column[at] for column in played) for at in pieces)
            return np.unique(np.concatenate([*map(self.add, rollouts, (shaped_reward[at] for at in pieces))]))
        if not (new := self.chains.extend(played, shaped_reward)):
            return np.zeros(0, int)
        slots = self._write(unchecked(new, len(new["back"])))
        gone = self.storage.finished.keep((self.most_rows - self.steps.rows) * (len(self.steps) < self.capacity))
        if self.tree and gone:
            self.tree.renew(np.arange(gone.start, gone.stop) + self.storage.border, False)
        return slots

    def sample(self, batches: int, batch_size: int, *, seed: int, updates: int) -> Rows:
        """Return the rows of all the batches, one after another, with their "index" and any "weight"."""
        require(len(self), "the replay holds no whole step any more: raise data.buffer_size")
        self.storage.keep_chance = self.new_goals.keep_chance if self.new_goals and self.has_hindsight else None
        self.generator.manual_seed(seed + updates)  # so that a checkpoint need not hold the generator
        rows = self.buffer.sample(batches * batch_size).to_dict()
        if self.priorities:
            weight = self.priorities.importance_weights(rows.pop("mass").view(batches, -1), updates)
            rows["weight"] = weight.flatten().to(self.steps.device)
        return rows

    def rows_in(self, slots: np.ndarray, seed: int) -> Rows:
        """Return these slots' rows without the user's views. Some have goals from hindsight, as a sample's rows do."""
        rows = self.steps.rows_of(slots)
        self.generator.manual_seed(seed)
        return self.storage.viewed(torch.from_numpy(rows[self.steps.can_draw(rows)]), self._own_views)

    def recent_rows(self, n_step: int = LONGEST_RETURN) -> Rows:
        """Return an even spread of the newest rows, or none. By default, their returns are as long as is known."""
        recent = self.steps.rows_of(self.steps.newest(RECENT_SLOTS))
        if not len(recent := recent[self.steps.can_draw(recent)]):
            return {}
        index = torch.from_numpy(recent[np.linspace(0, len(recent) - 1, RECENT_ROWS, dtype=int)])
        rows = self.storage.viewed(index, [view := replace(self._returns, n_step=lambda: n_step), self._observations])
        return rows | {"whole_reward": replace(view, level=0.0)(rows, self.steps, self.generator)["reward"]}

    def update_priorities(self, index: Tensor, priority: Tensor) -> None:
        self.buffer.update_priority(index, priority.cpu())

    def state_dict(self) -> dict[str, Any]:
        """Return the stored steps, oldest first."""
        return {
            "steps": self.steps.saved(),
            "oldest": (self.steps.written - len(self.steps)) % self.steps.size,
            "finished": self.storage.finished.state_dict(),
            "priorities": self._saved_priorities(self.tree) if self.tree else None,
        }

    def _saved_priorities(self, tree: PrioritySampler) -> dict[str, Tensor]:
        mass, border = tree.mass[self.storage.drawable()], len(self.storage.finished)
        return {"finished": mass[:border], "steps": mass[border:], "largest": tree.largest}

    def _write(self, new: TensorDict) -> np.ndarray:
        """Write new slots, and return those of the last part, which is all of them unless they outnumber the ring."""
        for part in new.split(self.steps.size) if len(new) > self.steps.size else [new]:
            slots = self.buffer.extend(part).numpy()
            if self.new_goals:
                self.new_goals.add(self.steps, slots)
            if self.tree:
                changed = self.steps.rows_of(np.concatenate([slots, self.steps.orphans]))
                self.tree.renew(changed, self.steps.can_draw(changed))
        return slots

    def _load(self, saved: Sequence[dict[str, Any]]) -> None:
        shares = [unchecked(each["steps"], len(each["steps"]["back"])) for each in saved]
        if [len(share) for share in shares] == [self.capacity]:  # priorities draw by place, so each takes its own
            shares.insert(0, shares[0][: saved[0]["oldest"]])
        for share in filter(len, shares):
            for part in share.split(CHUNK // self.steps.spaces.observation_size + 1):
                self._shape_anew(self._write(part.set("shaped_reward", part["reward"])))
        if self.tree:
            self.tree.renew(self.storage.drawable().numpy(), True)
        if self.tree and saved and all(states := [each["priorities"] for each in saved]):
            masses = [state[source] for source in ("finished", "steps") for state in states]
            self.tree.set_mass(self.storage.drawable(), torch.cat(masses))
            self.tree.largest = max(state["largest"] for state in states)

    def _shape_anew(self, slots: np.ndarray) -> None:
        """Shape the rewards again, since gamma and shaping may differ from those that were saved."""
        slots = slots[(self.steps.back[slots] > 0) & (self.steps.status[slots] != Status.WAITING.value).any(-1)]
        if len(slots):
            before, after = self.steps.read(self.steps.previous(slots)), self.steps.read(slots)
            self.steps.shaped_reward[slots] = self.shaped_reward(
                observation=self.steps.joined(before["observation"]),
                next_observation=self.steps.joined(after["observation"]),
                **{name: after[name].numpy() for name in ("action", "reward", "status")},
            )


def _whole(rows: TensorDict) -> TensorDict:
    """The storage gives a batch, and no list of rows to stack."""
    return rows
