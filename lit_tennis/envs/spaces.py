"""Gymnasium's spaces, as ours, and the numbers that come with its steps."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.layouts import flattened, layout_of


def as_spaces(seen: gymnasium.Space, acted: gymnasium.Space, game: str | None, who: str = "the task") -> Spaces:
    if not (isinstance(acted, Box) and np.issubdtype(acted.dtype, np.floating)):
        raise UserError(f"data.task: {who} acts in {acted}, but TD3 and D4PG need continuous actions (a Box)")
    layout = layout_of(seen)
    require(
        not has_image(seen),
        f"data.task: {who} observes images, which are not supported yet. Give it a vector of the state. "
        "If they are small, or are no images, add the wrapper FlattenObservation.",
    )
    low, high = (tuple(bound.ravel().tolist()) for bound in (acted.low, acted.high))
    return Spaces(int(flatdim(seen)), low, high, None, game, layout, layout_of(acted))


def has_image(space: gymnasium.Space) -> bool:
    """Bytes in rows and columns, or a large grid of shades, or a grid with channels."""
    if isinstance(space, Dict | Tuple):
        return any(map(has_image, space.values() if isinstance(space, Dict) else space))
    if not isinstance(space, Box) or len(space.shape) < 2:
        return False
    is_grid, is_shades = sorted(space.shape)[-2] >= 8, (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
    is_bytes = space.dtype == np.uint8 and (space.high == 255).all()
    return bool(is_bytes or (is_grid and (len(space.shape) > 2 or (is_shades and math.prod(space.shape) >= 1024))))


def one_observation(spaces: Spaces, observation: Any, court: int, frame: int, whose: str = "the task") -> np.ndarray:
    layout = spaces.observation_layout or {}
    if isinstance(observation, np.ndarray) and layout.get("shape") == list(observation.shape):
        return observation.ravel()  # nearly always, and several times quicker
    name = f"on court {court} after frame {frame:,}, {whose}'s observation"
    observation = flattened(layout, observation, name)
    require(observation.ndim == 1, f"{name} has more axes than its space")
    return observation


def success_in(info: Any) -> Any:
    """Stable-Baselines3 reads the first of these keys, and Gymnasium-Robotics' mazes and Meta-World give the second."""
    return next(
        (info[key] for key in ("is_success", "success") if key in (info or ()) and np.size(info[key]) == 1), None
    )


def one_number(value: Any, name: str, frame: int) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"the task gave {name} of {value!r} after frame {frame:,}: it must be one number.") from error
