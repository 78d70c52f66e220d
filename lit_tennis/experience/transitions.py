"""From collected batches to replay rows: shaped rewards, actions within [-1, 1], and n-step returns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from lit_tennis.core.errors import require
from lit_tennis.core.ranks import Ranks
from lit_tennis.envs.base import BatchedEnv, Status
from lit_tennis.experience.joint import JointRows
from lit_tennis.experience.nstep import NStep, Rows, Steps
from lit_tennis.experience.returns import Extent, Returns
from lit_tennis.experience.shaping import Reward, Shaping


class Transitions:
    def __init__(
        self,
        env: BatchedEnv,
        *,
        workers: int,
        n_step: int,
        gamma: float,
        reward: Reward,
        shaping: Shaping | None,
        joint: JointRows | None = None,
    ) -> None:
        self.n_step, self.gamma, self.reward = n_step, gamma, reward.for_task(env.spaces)
        self.shaping = shaping.for_task(env.spaces) if shaping else None
        self.low, self.high = env.spaces.bounds().astype(np.float32)
        self.span = np.where(self.high > self.low, self.high - self.low, 1)  # a locked action is always 0
        self.joint, row = joint, joint.spaces if joint else env.spaces
        self.pending = [NStep(env.courts * env.agents, row, n_step, gamma) for _ in range(workers)]
        self.returns = Returns(workers, env.courts * env.agents, gamma)

    def steps(self, batch: TensorDictBase, skip: Tensor | None = None) -> Steps:
        """One worker's batch, shaped. `skip`, [courts, time, agents], marks the steps to leave out."""
        after = batch["next"]
        observation, action = _by_lane(batch["observation"].numpy()), _by_lane(batch["action"].numpy())
        next_observation, status = _by_lane(after["observation"].numpy()), _by_lane(after["status"].numpy())
        if skip is not None:
            status = np.where(_by_lane(skip.numpy()), Status.WAITING.value, status)
        status = np.where(_by_lane(batch["ours"].numpy()), status, Status.CUT_OFF.value)  # an opponent's are not stored

        reward = self.reward(reward=_by_lane(after["reward"].numpy())[..., 0], next_observation=next_observation)
        if self.shaping:
            discount = np.where(status == Status.TERMINATED.value, 0.0, self.gamma)
            reward = reward + self.shaping(
                observation=observation, action=action, next_observation=next_observation, discount=discount
            )
        unit_action = _by_lane((2 * batch["action"].numpy() - (self.high + self.low)) / self.span)
        reward = np.asarray(reward, np.float32)
        require(
            reward.shape == status.shape and np.isfinite(reward).all(),
            "data.reward and data.shaping must give one finite number for each step, and did not",
        )
        return Steps(observation, unit_action, reward, next_observation, status)

    def rows(self, batch: TensorDictBase, steps: Steps, n: int | None = None) -> Rows:
        """The rows that these steps complete."""
        return self.pending[_worker(batch)].feed(self.joint.steps(steps) if self.joint else steps, n)

    def extent(
        self, batches: Sequence[TensorDictBase], steps: Sequence[Steps], is_endless: bool, ranks: Ranks
    ) -> Extent:
        played = [(_worker(batch), each.reward, each.status) for batch, each in zip(batches, steps, strict=True)]
        return self.returns.measure(played, is_endless, ranks)

    def end_episodes(self) -> list[Rows]:
        """Close the open rows, as if at a time limit."""
        rows = [pending.open_rows() for pending in self.pending]
        for pending in self.pending:
            pending.counts[:] = 0
        self.returns.lanes[..., 0] = 0
        return rows

    def state(self) -> list[dict[str, Any]]:
        return [
            {
                "rows": [torch.from_numpy(column) for column in pending.open_rows()],
                "counts": torch.tensor(pending.counts),
                "returns": torch.tensor(returns),
            }
            for pending, returns in zip(self.pending, self.returns.lanes, strict=True)
        ]

    def load_state(self, state: list[dict[str, Any]]) -> None:
        for pending, returns, rows, saved in zip(
            self.pending, self.returns.lanes, open_rows(state), state, strict=True
        ):
            pending.reopen(rows, saved["counts"].numpy())
            returns[:] = saved["returns"].numpy()


def seen_in_play(batches: Sequence[TensorDictBase], has_state: bool) -> list[np.ndarray]:
    """For each row of a court, the observations on which it acted. A state is seen on every step."""
    seen = np.concatenate([batch["observation"].numpy() for batch in batches])
    in_play = np.concatenate([batch["next", "status"].numpy() for batch in batches]) < Status.CUT_OFF.value
    in_play[..., -1] |= has_state
    return [seen[:, :, row][in_play[:, :, row]] for row in range(seen.shape[2])]


def open_rows(state: list[dict[str, Any]]) -> Iterator[Rows]:
    """Each worker's open rows, from a saved state."""
    return (Rows(*(column.numpy() for column in saved["rows"])) for saved in state)


def _worker(batch: TensorDictBase) -> int:
    return batch["worker"].numpy().flat[0]


def _by_lane(column: np.ndarray) -> np.ndarray:
    """[courts, time, agents, ...] to [courts * agents, time, ...]"""
    swapped = column.swapaxes(1, 2)
    return swapped.reshape(-1, *swapped.shape[2:])
