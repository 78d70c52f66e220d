"""Gymnasium's spaces, as ours, and the numbers that come with its steps."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import MASK, Layout, columns_of
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.pictures import Channels, with_pictures_marked
from lit_tennis.policy.layouts import flattened, layout_of

STEP_RETURNS = "the task's `step` must return (observation, reward, terminated, truncated, info)"
# Stable-Baselines3 reads the first, and Gymnasium-Robotics' mazes and Meta-World give the second.
SUCCESS_KEYS = ("is_success", "success")


def as_spaces(
    seen: gymnasium.Space, acted: gymnasium.Space, game: str | None, who: str = "the task", channels: Channels = "auto"
) -> Spaces:
    ordered = _ordered_by_name(acted, who)
    if isinstance(seen, Dict) and isinstance(seen.get(MASK), Dict | Tuple):  # its parts must follow the action's
        seen = Dict([(key, _ordered_by_name(part, who) if key == MASK else part) for key, part in seen.items()])
    layout, acts = with_pictures_marked(layout_of(seen), seen, who, channels), _action_layout(ordered)
    layout |= {"added_mask": seen.added_mask} if hasattr(seen, "added_mask") else {}
    low, high = (tuple(np.concatenate(each).tolist()) for each in zip(*_bounds(ordered), strict=True))
    columns = tuple(columns_of(_action_layout(acted), acts).tolist())
    spaces = Spaces(int(flatdim(seen)), low, high, None, game, layout, acts, declared_columns=columns)
    require(
        len(spaces.mask) in (0, len(spaces.options)),
        f"data.task: {who} has an {MASK} of {len(spaces.mask)} values, and {len(spaces.options)} options to mask",
    )
    return spaces


def _action_layout(acted: Any) -> Layout:
    """Return the layout of an action, in which each bit of a MultiBinary is a branch of two options."""
    if isinstance(acted, Dict | Tuple):
        return layout_of(acted) | {
            "parts": [*map(_action_layout, acted.values() if isinstance(acted, Dict) else acted)]
        }
    layout = layout_of(MultiDiscrete(np.full(acted.shape, 2)) if isinstance(acted, MultiBinary) else acted)
    return layout if isinstance(acted, Box) else layout | {"given_as": str(acted.dtype)}


def _bounds(acted: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    if isinstance(acted, Dict | Tuple):
        return [each for part in (acted.values() if isinstance(acted, Dict) else acted) for each in _bounds(part)]
    if isinstance(acted, Box):
        return [(acted.low.ravel().astype(float), acted.high.ravel().astype(float))]
    return [(np.zeros(options := int(np.sum(_action_layout(acted)["n"]))), np.ones(options))]


def _ordered_by_name(acted: gymnasium.Space, who: str) -> gymnasium.Space:
    """Sort an action space's keys, so that each of a policy's outputs has one meaning however a task lists them."""
    if isinstance(acted, Dict) and len(acted):
        return Dict([(key, _ordered_by_name(acted[key], who)) for key in sorted(acted.keys(), key=str)])
    if isinstance(acted, Tuple) and len(acted):
        return Tuple(_ordered_by_name(part, who) for part in acted)
    require(
        isinstance(acted, Box | Discrete | MultiDiscrete | MultiBinary),
        f"data.task: {who} acts in {acted}, but an action must be a Box, Discrete, MultiDiscrete or MultiBinary, "
        "or a Dict or Tuple of those",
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
