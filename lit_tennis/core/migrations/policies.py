"""The description that every checkpoint and exported policy holds."""

import copy
import json
import math
import re
from typing import Any

import torch
from torch import Tensor

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import innermost, planes_of
from lit_tennis.core.migrations.configs import (
    FORMAT_VERSION,
    in_turn,
    keep_court_size,
    respell_wrappers,
    with_old_arguments,
)

LATER_SPACES: dict[str, Any] = {
    "observation_layout": None,
    "action_layout": None,
    "state_size": 0,
    "critic_only": [],
    "encoder": None,
}
LATER_OPTIONS = {
    "fill_frames": False,
    "policy_per": "spaces",
    "history": 1,
    "relative_goals": False,
    "picture_size": 32,
}


def read_description(text: str) -> dict[str, Any]:
    return upgraded_description(json.loads(text))


def upgraded_description(description: dict[str, Any]) -> dict[str, Any]:
    version = description.get("format_version", 0)
    require(version <= FORMAT_VERSION, f"it has format version {version}, which needs a newer lit-tennis")
    if version == FORMAT_VERSION:
        return description
    description = copy.deepcopy(description) | {"format_version": FORMAT_VERSION}
    rename_agents(description)
    description = _from_format_2(description) if version <= 2 else description
    keep_inputs(description, description["options"])
    return description | {"task": in_turn(description["task"]), "head": None}


def rename_agents(spaces: dict[str, Any]) -> None:
    """Until format 4, a court's agents were stored under the key `seats`."""
    spaces.setdefault("agents", spaces.pop("seats", ()))
    for agent in spaces["agents"]:
        rename_agents(agent["spaces"])


def keep_inputs(spaces: dict[str, Any], options: dict[str, Any]) -> None:
    """Until format 4, all pictures became bytes in whole patches, and sensors did not keep agents apart."""
    for own in (spaces, *(agent["spaces"] for agent in spaces["agents"])):
        for layout in innermost(own["observation_layout"] or {}).values():
            if "picture" in layout:
                sides = planes_of(layout)[1:]
                scale = min(options["picture_size"] / math.sqrt(math.prod(sides)), 1)
                layout["picture"]["stored"] = {
                    "sides": [8 * max(round(side * scale / 8), 1) for side in sides],
                    "as_bytes": True,
                }
    firsts: dict[str, Any] = {}
    for own in (agent["spaces"] for agent in spaces["agents"] if options["policy_per"] == "spaces"):
        sensors = own.pop("sensors", [[own["observation_size"]]] if "Unity" in str(spaces.get("task")) else [])
        own["sensors"] = firsts.setdefault(repr(own), sensors)


def upgraded_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Until format 4, a normaliser compressed nothing. With a knee that no reading passes, it does the same today."""
    added: dict[str, Tensor] = {}
    for name in (key.removesuffix("variance") for key in weights if re.search(r"normaliser(s\.\d+)?\.variance$", key)):
        mean = weights[f"{name}mean"]
        added |= {f"{name}centre": mean.clone(), f"{name}furthest": mean.new_zeros(3, len(mean))}
        added[f"{name}knee"] = torch.full_like(mean, torch.finfo(torch.float32).max)
    return added | weights


def _from_format_2(description: dict[str, Any]) -> dict[str, Any]:
    description = LATER_SPACES | description
    description["options"] = LATER_OPTIONS | description["options"]
    description["network"] = with_old_arguments(description["network"], "")
    keep_court_size(description["task"], len(description["agents"]) or None)
    respell_wrappers(description["task"])
    if "game" not in description:  # format 1 named none, so the task and its sizes must tell
        sizes = description["observation_size"], description["action_low"], description["action_high"]
        may_be_tennis = "LitTennis" in description["task"]["init_args"].get("id", "LitTennis")
        description["game"] = "tennis" if may_be_tennis and sizes == (24, [-1, -1], [1, 1]) else None
    return description
