"""The description that every checkpoint and exported policy holds."""

import copy
import json
from typing import Any

from lit_tennis.core.errors import require
from lit_tennis.core.migrations.configs import FORMAT_VERSION, keep_court_size, respell_wrappers, with_old_arguments

LATER_SPACES: dict[str, Any] = {
    "observation_layout": None,
    "action_layout": None,
    "seats": (),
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
    description = LATER_SPACES | copy.deepcopy(description) | {"format_version": FORMAT_VERSION}
    description["options"] = LATER_OPTIONS | description["options"]
    description["network"] = with_old_arguments(description["network"], "")
    keep_court_size(description["task"], len(description["seats"]) or None)
    respell_wrappers(description["task"])
    if "game" not in description:  # format 1 named none, so the task and its sizes must tell
        sizes = description["observation_size"], description["action_low"], description["action_high"]
        may_be_tennis = "LitTennis" in description["task"]["init_args"].get("id", "LitTennis")
        description["game"] = "tennis" if may_be_tennis and sizes == (24, [-1, -1], [1, 1]) else None
    return description
