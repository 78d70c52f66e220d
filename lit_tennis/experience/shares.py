"""Each rank's share of a checkpoint, and dealing the shares out again to any number of ranks."""

from typing import Any

import torch

from lit_tennis.core.describe import class_path
from lit_tennis.core.ranks import Ranks
from lit_tennis.experience.collecting import Collecting
from lit_tennis.experience.replay import Replay
from lit_tennis.experience.transitions import Transitions, open_rows


def save_shares(ranks: Ranks, collecting: Collecting, transitions: Transitions, replay: Replay) -> dict[str, Any]:
    own: dict[str, Any] = {
        "replay": replay.state_dict(),
        "transitions": transitions.state(),
        "episodes": collecting.episode_state(),
    }
    own["torch_random"] = torch.get_rng_state()  # for a network with dropout
    return {"layout": _layout(ranks, collecting, transitions), "ranks": ranks.gather(own)}


def load_shares(
    state: dict[str, Any], ranks: Ranks, collecting: Collecting, transitions: Transitions, replay: Replay
) -> None:
    shares = _own_shares(state, ranks)
    replay.load([share["replay"] for share in shares])
    if len(state["ranks"]) == ranks.count and shares[0]["torch_random"] is not None:
        torch.set_rng_state(shares[0]["torch_random"])
    if state["layout"] == _layout(ranks, collecting, transitions) and shares[0]["episodes"]:
        collecting.saved_episodes = shares[0]["episodes"]
        transitions.load_state(shares[0]["transitions"])
    else:  # the open episodes end here, as if at a time limit
        for share in shares:
            for rows in open_rows(share["transitions"]):
                replay.add(rows)


def rows_in(state: dict[str, Any], ranks: Ranks) -> int:
    """That this rank will load, the open ones included."""
    shares = _own_shares(state, ranks)
    stored = sum(len(share["replay"]["rows"].get("reward", ())) for share in shares)
    return stored + sum(int(worker["counts"].sum()) for share in shares for worker in share["transitions"])


def _own_shares(state: dict[str, Any], ranks: Ranks) -> list[dict[str, Any]]:
    """With fewer ranks than were saved, each takes several. With more, some take the same one."""
    return state["ranks"][ranks.own % len(state["ranks"]) :: ranks.count]


def _layout(ranks: Ranks, collecting: Collecting, transitions: Transitions) -> list[Any]:
    """What must be unchanged for saved episodes to go on."""
    task = class_path(type(collecting.task))
    return [task, collecting.env.courts, collecting.in_workers, transitions.n_step, ranks.count]
