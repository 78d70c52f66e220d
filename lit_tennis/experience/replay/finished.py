"""Rows whose returns were summed before they were stored, as an earlier format's replay holds them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_tennis.experience.replay.steps import Steps
from lit_tennis.experience.replay.views import Rows


class FinishedRows:
    """The columns are those of a sample, oldest row first, but an observation is [rows, S, size] and in one piece."""

    def __init__(self, saved: Sequence[dict[str, Any]] = ()) -> None:
        shares = [each["rows"] for each in saved if each["rows"]]
        self.columns = {name: torch.cat([share[name] for share in shares]) for name in (shares[0] if shares else ())}
        self.first = self.dropped = saved[0]["dropped"] if len(saved) == 1 else 0  # so each row keeps its number
        self.count = self.first + sum(len(share["reward"]) for share in shares)
        self.least_room: int = sum(each["least_room"] for each in saved)
        """In the buffer. The rows that were still open took none."""

    def __len__(self) -> int:
        return self.count - self.dropped

    def keep(self, most: int) -> range:
        """Returns the rows that it drops."""
        gone = range(self.dropped, max(self.count - max(most, 0), self.dropped))
        self.dropped = gone.stop
        self.columns = self.columns if len(self) else {}
        return gone

    def rows(self, index: Tensor, steps: Steps) -> Rows:
        """With the parts that these steps have."""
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
        return {"rows": rows, "dropped": self.dropped, "least_room": min(self.least_room, len(self))}
