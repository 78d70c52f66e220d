"""The steps as a TorchRL storage, which is written in slots and read in rows, and draws from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import RandomSampler, Storage

from lit_tennis.core.errors import UserError
from lit_tennis.envs.base import unchecked
from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import RESERVED, Rows, View

NEWEST_OF = 8  # a draw that favours new rows is as the newest of so many uniform ones


class FinishedRows:
    """These are n-step rows from an earlier format, oldest first. An observation is in one piece, [rows, S, size]."""

    def __init__(self, saved: Sequence[dict[str, Any]] = ()) -> None:
        shares = [each["rows"] for each in saved if each["rows"]]
        self.columns = {name: torch.cat([share[name] for share in shares]) for name in (shares[0] if shares else ())}
        self.first = self.dropped = saved[0]["dropped"] if len(saved) == 1 else 0  # so each row keeps its number
        self.count = self.first + sum(len(share["reward"]) for share in shares)
        self.least_capacity: int = sum(each["least_room"] for each in saved)
        """This is the capacity that they need in the buffer. The rows that were still open took none."""

    def __len__(self) -> int:
        return self.count - self.dropped

    def keep(self, most: int) -> range:
        """Keep at most so many of the newest rows, and return those that are dropped."""
        gone = range(self.dropped, max(self.count - max(most, 0), self.dropped))
        self.dropped = gone.stop
        self.columns = self.columns if len(self) else {}
        return gone

    def rows(self, index: Tensor, steps: Steps) -> Rows:
        """Return some rows, with the parts that these steps have."""
        rows: Rows = {name: column[index - self.first].to(steps.device) for name, column in self.columns.items()}
        for key in ("observation", "next_observation"):
            is_court = rows[key].shape[1] > 1
            rows[key] = {
                name: rows[key][:, part.rows if is_court else [0], None, part.columns]
                for name, part in steps.parts.items()
            }
        return rows | dict.fromkeys(("slot", "last_slot"), torch.full_like(index, -1))

    def state_dict(self) -> dict[str, Any]:
        rows = {name: column[self.dropped - self.first :].clone() for name, column in self.columns.items()}
        return {"rows": rows, "dropped": self.dropped, "least_room": min(self.least_capacity, len(self))}


class StepStorage(Storage):
    """This shows the steps to TorchRL as a storage. `Replay` saves and loads it."""

    def __init__(
        self, steps: Steps, finished: FinishedRows, border: int, views: Sequence[View], generator: torch.Generator
    ) -> None:
        """The finished rows are numbered from `border`."""
        super().__init__(steps.size)
        self.steps, self.finished, self.border, self.views, self.generator = steps, finished, border, views, generator
        self.keep_chance: np.ndarray | None = None
        """For each slot, this is the chance that `AgeSampler` keeps a draw of it. By default it keeps all."""

    def __len__(self) -> int:
        return self.steps.rows + len(self.finished)

    def set(self, cursor: Any, data: Any, *, set_cursor: bool = True) -> None:
        self.steps.write(cursor.numpy(), dict(data.items()))

    def get(self, index: Any) -> TensorDict:
        if not self.finished:
            return unchecked(self.viewed(index), len(index))
        is_finished = index >= self.border
        new, old = self.viewed(index[~is_finished]), self.finished.rows(index[is_finished] - self.border, self.steps)
        order = is_finished.int().argsort(stable=True).argsort()
        both = unchecked(new, int((~is_finished).sum())), unchecked(old, int(is_finished.sum()))
        return TensorDict.cat(both)[order]

    def viewed(self, index: Tensor, views: Sequence[View] | None = None) -> Rows:
        slots, agents = np.divmod(index.numpy(), self.steps.agents)
        rows = {"slot": torch.from_numpy(slots), "seat": self.steps.tensor(agents)}
        for view in views or self.views:
            rows |= view(rows, self.steps, self.generator)
            for name in RESERVED.intersection(rows):
                raise UserError(f"data.views: {type(view).__name__} gives a column `{name}`. That name is taken.")
        return rows

    def drawable(self) -> Tensor:
        """Return every row, oldest first."""
        rows = self.steps.rows_of(self.steps.oldest_first())
        finished = np.arange(self.finished.dropped, self.finished.count) + self.border
        return torch.from_numpy(np.concatenate([finished, rows[self.steps.can_draw(rows)]]))


class AgeSampler(RandomSampler):
    """It draws a row by its age, so that the size of the ring changes no draw, and again if it holds no step."""

    def __init__(self, recency: float) -> None:
        """That share of the draws favours new rows, and the rest are uniform."""
        super().__init__()
        self.recency = recency

    def sample(self, storage: Any, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        steps, finished, drawn = storage.steps, storage.finished, np.zeros(0, int)
        stored = len(steps) * steps.agents
        while len(drawn) < batch_size:
            tries = int((1.02 * (batch_size - len(drawn)) + 32) * (stored + len(finished)) / len(storage))
            places = torch.randint(stored + len(finished), (tries,), generator=storage.generator).numpy()
            if self.recency:
                chosen, draws = torch.rand(2, tries, generator=storage.generator, dtype=torch.float64).numpy()
                ages = ((stored + len(finished)) * (1 - (1 - draws) ** (1 / NEWEST_OF))).astype(int)
                places = np.where(chosen < self.recency, (stored - 1 - ages) % (stored + len(finished)), places)
            rows = (places + (steps.written - len(steps)) * steps.agents) % (steps.size * steps.agents)
            is_finished, is_step = places >= stored, steps.can_draw(rows)
            if storage.keep_chance is not None:
                is_step &= (
                    torch.rand(tries, generator=storage.generator).numpy() < storage.keep_chance[rows // steps.agents]
                )
            rows = np.where(is_finished, places - stored + finished.dropped + storage.border, rows)
            drawn = np.concatenate([drawn, rows[is_finished | is_step]])
        return torch.from_numpy(drawn[:batch_size]), {}
