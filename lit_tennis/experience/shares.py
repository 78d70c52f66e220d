"""Each rank's share of a checkpoint, and dealing the shares out again to any number of ranks."""

from typing import Any

import torch

from lit_tennis.core.describe import class_path
from lit_tennis.core.ranks import Ranks
from lit_tennis.experience.playing.collecting import Collecting
from lit_tennis.experience.replay.buffer import Replay


def save_shares(ranks: Ranks, collecting: Collecting, replay: Replay) -> dict[str, Any]:
    own = {
        "replay": replay.state_dict(),
        "episodes": collecting.episode_state(),
        "chains": replay.chains.state_dict(),
        "torch_random": torch.get_rng_state(),  # for a network with dropout
    }
    return {"layout": _layout(ranks, collecting), "ranks": ranks.gather(own)}


def own_shares(state: dict[str, Any], ranks: Ranks) -> list[dict[str, Any]]:
    """With fewer ranks than were saved, each takes several. With more, some take the same one."""
    return state["ranks"][ranks.own % len(state["ranks"]) :: ranks.count]


def reopen_episodes(state: dict[str, Any], ranks: Ranks, collecting: Collecting, replay: Replay) -> None:
    """Where they cannot go on, they end as if at a time limit."""
    share = own_shares(state, ranks)[0]
    if len(state["ranks"]) == ranks.count and share["torch_random"] is not None:
        torch.set_rng_state(share["torch_random"])
    if state["layout"] == _layout(ranks, collecting) and share["episodes"]:
        collecting.saved_episodes = share["episodes"]
        if share["chains"]:
            replay.chains.load_state_dict(share["chains"])


def _layout(ranks: Ranks, collecting: Collecting) -> list[Any]:
    """What must be unchanged for saved episodes to go on."""
    return [class_path(type(collecting.task)), collecting.env.courts, collecting.in_workers, ranks.count]
