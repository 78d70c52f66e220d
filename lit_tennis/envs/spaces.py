"""Gymnasium's spaces, as ours, and the numbers that come with its steps."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim, flatten_space

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import columns_of
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.pictures import Channels, with_pictures_marked
from lit_tennis.policy.layouts import flattened, layout_of

STEP_RETURNS = "the task's `step` must return (observation, reward, terminated, truncated, info)"
# Stable-Baselines3 reads the first, and Gymnasium-Robotics' mazes and Meta-World give the second.
SUCCESS_KEYS = ("is_success", "success")


def as_spaces(
    seen: gymnasium.Space, acted: gymnasium.Space, game: str | None, who: str = "the task", channels: Channels = "auto"
) -> Spaces:
    declared, acted = acted, _ordered_by_name(acted, who)
    layout = with_pictures_marked(layout_of(seen), seen, who, channels)
    flat: Any = flatten_space(acted)
    low, high = tuple(flat.low.tolist()), tuple(flat.high.tolist())
    columns = columns_of(layout_of(declared), layout_of(acted)).tolist()
    return Spaces(int(flatdim(seen)), low, high, None, game, layout, layout_of(acted), declared_columns=tuple(columns))


def _ordered_by_name(acted: gymnasium.Space, who: str) -> gymnasium.Space:
    """Sort an action space's keys, so that each of a policy's outputs has one meaning however a task lists them."""
    if isinstance(acted, Dict) and len(acted):
        return Dict([(key, _ordered_by_name(acted[key], who)) for key in sorted(acted.keys(), key=str)])
    if isinstance(acted, Tuple) and len(acted):
        return Tuple(_ordered_by_name(part, who) for part in acted)
    require(
        isinstance(acted, Box) and np.issubdtype(acted.dtype, np.floating),
        f"data.task: {who} acts in {acted}, but TD3 and D4PG need continuous actions "
        "(a Box of floats, or a Dict or Tuple of those)",
    )
    return acted


def first_observation(result: Any) -> Any:
    require(
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None),
        "the task's `reset` must return (observation, info), as Gymnasium has it",
    )
    return result[0]


def one_observation(spaces: Spaces, observation: Any, court: int, frame: int, whose: str = "the task") -> np.ndarray:
    layout = spaces.observation_layout or {}
    if isinstance(observation, np.ndarray) and layout.get("shape") == list(observation.shape):
        return observation.ravel()  # nearly always, and several times quicker
    name = f"on court {court} after frame {frame:,}, {whose}'s observation"
    observation = flattened(layout, observation, name, np.float64)
    require(observation.ndim == 1, f"{name} has more axes than its space")
    return observation


def success_in(info: Any) -> Any:
    said = (info[key] for key in SUCCESS_KEYS if key in (info or ()))
    return next((each for each in said if math.prod(np.shape(each)) == 1), None)


def one_number(value: Any, name: str, frame: int) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"the task gave {name} of {value!r} after frame {frame:,}: it must be one number.") from error
