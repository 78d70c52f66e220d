"""Until format 3, replay held finished n-step rows, each with both of its observations."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

COLUMNS = ("observation", "action", "reward", "discount", "next_observation")


def as_finished_rows(share: dict[str, Any], description: dict[str, Any]) -> None:
    """One rank's share, in place. A row that was still open is already a valid transition, of fewer steps."""
    replay, workers = share["replay"], share.pop("transitions")
    stored = {name: column.roll(-replay["cursor"], 0) for name, column in replay["rows"].items()}  # oldest first
    parts = [*filter(None, [stored]), *(dict(zip(COLUMNS, worker["rows"], strict=True)) for worker in workers)]
    rows = {name: torch.cat([part[name] for part in parts]) for name in COLUMNS}
    count, closed = len(rows["reward"]), len(stored.get("reward", ()))
    if priorities := replay["priorities"]:
        mass = pad(priorities["mass"].roll(-replay["cursor"]), [0, count - closed], value=float(priorities["largest"]))
        priorities = {"finished": mass, "steps": mass[:0], "largest": priorities["largest"]}
    share["replay"] = {
        "steps": {"back": torch.zeros(0)},
        "oldest": 0,
        "finished": {"rows": _by_seat(rows, description) if count else {}, "dropped": 0, "least_room": closed},
        "priorities": priorities,
    }
    share["chains"] = None


def _by_seat(rows: dict[str, Tensor], spaces: dict[str, Any]) -> dict[str, Tensor]:
    """A joint row's observation was each seat's, the state, who was in play, and whose row it was."""
    if rows["action"].shape[1] == len(spaces["action_low"]) and not spaces["state_size"]:  # it is one agent's
        in_play = torch.ones(len(rows["reward"]), 1, dtype=torch.bool)
        own = {name: rows[name][:, None] for name in ("observation", "action", "next_observation")}
        return (
            rows
            | own
            | {"in_play": in_play, "next_in_play": in_play, "seat": torch.zeros(len(in_play), dtype=torch.long)}
        )

    def padded(parts: Any, size: int) -> Tensor:
        return torch.stack([pad(part, [0, size - part.shape[1]]) for part in parts], 1)

    seats, state = [seat["spaces"] for seat in spaces["seats"]], [spaces["state_size"]] * bool(spaces["state_size"])
    acted = [len(seat["action_low"]) for seat in seats] + [0] * len(state)
    rows["action"] = padded(rows["action"].split(acted, 1), len(spaces["action_low"]))
    for prefix in ("", "next_"):
        sizes = [*(seat["observation_size"] for seat in seats), *state, len(seats), 1]
        *seen, in_play, seat = rows[f"{prefix}observation"].split(sizes, 1)
        rows[f"{prefix}observation"] = padded(seen, spaces["observation_size"])
        rows[f"{prefix}in_play"], rows["seat"] = pad(in_play, [0, len(state)]) > 0, seat[:, 0].long()
    return rows
