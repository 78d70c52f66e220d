"""A Gymnasium space as plain data, so that a saved policy can take observations in the form that its task gives."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import MASK, Layout, box, sizes_of_parts
from lit_tennis.core.spaces import Spaces


def layout_of(space: Space) -> Layout:
    """The parts are listed in the order in which Gymnasium's `flatten` joins them."""
    match space:
        case spaces.Dict():
            return {"type": "Dict", "keys": list(space.keys()), "parts": list(map(layout_of, space.values()))}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": list(map(layout_of, space))}
        case spaces.Box():
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "Box", "shape": list(space.shape), "dtype": "int8"}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    raise UserError(f"data.task: the task observes {space}, which is no fixed set of numbers. Wrap it to give some.")


def flattened(layout: Layout, observation: Any, name: str = "the observation", dtype: type = np.float32) -> np.ndarray:
    """Return one observation or a batch, as floats of shape [..., size]. Each row is as Gymnasium's `flatten`."""
    if "parts" in layout:
        return _joined(layout, observation, name, dtype)
    try:
        values: np.ndarray = np.asarray(as_numpy(observation), dtype)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be numbers, and is {observation!r:.80}") from error
    shape = tuple(layout["shape"]) if layout["type"] == "Box" else np.shape(layout["n"])
    if shape == (1,) and not values.ndim:
        values = values[None]
    batch = values.shape[: max(values.ndim - len(shape), 0)]
    if values.shape != batch + shape:
        raise UserError(f"{name} has the shape {values.shape}, where its space has {shape}")
    values = values.reshape(*batch, math.prod(shape))
    return values if layout["type"] == "Box" else _one_hot(layout, values, name)


def as_numpy(values: Any) -> Any:
    """Return a tensor from any device as an array. All else is left as it is."""
    return (
        values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()
        if isinstance(values, torch.Tensor)
        else values
    )


def as_action(spaces: Spaces, action: np.ndarray) -> Any:
    """Turn actions [..., size], with any padding, into what the task's `step` takes."""
    return _part(spaces, spaces.action_layout or box(spaces.action_size), action, 0)


def with_mask(observation: Any, mask: Any) -> dict[str, Any]:
    """Return an observation with an action mask among its parts. A mask for each branch is joined into one."""
    parts = [mask[key] for key in sorted(mask, key=str)] if isinstance(mask, Mapping) else mask
    if isinstance(parts, tuple | list) and any(map(np.ndim, parts)) and not isinstance(mask, list):
        mask = np.concatenate([as_numpy(part) for part in parts if part is not None], -1)
    return {**(observation if isinstance(observation, Mapping) else {"observation": observation}), MASK: mask}


def as_observation(spaces: Spaces, rows: np.ndarray) -> Any:
    """Turn [rows, size], with any padding, into a batch in the task's own form."""
    return _unflattened(spaces.observation_layout or box(spaces.observation_size), rows)


def _unflattened(layout: Layout, rows: np.ndarray) -> Any:
    if "parts" in layout:
        starts = accumulate((sum(sizes_of_parts(part).values()) for part in layout["parts"]), initial=0)
        parts = [_unflattened(part, rows[:, start:]) for part, start in zip(layout["parts"], starts, strict=False)]
        return dict(zip(layout["keys"], parts, strict=True)) if "keys" in layout else tuple(parts)
    if layout["type"] == "Box":
        return rows[:, : math.prod(layout["shape"])].astype(layout["dtype"]).reshape(len(rows), *layout["shape"])
    choices = [hot.argmax(1) for hot in np.split(rows, np.cumsum(layout["n"]), 1)[:-1]]
    return np.stack(choices, 1).reshape(len(rows), *np.shape(layout["n"])) + layout["start"]


def _part(spaces: Spaces, layout: Layout, action: np.ndarray, start: int) -> Any:
    """Return the part of an action whose columns begin at `start`."""
    if "parts" in layout:
        starts = accumulate((sum(sizes_of_parts(part).values()) for part in layout["parts"]), initial=start)
        parts = [_part(spaces, part, action, first) for part, first in zip(layout["parts"], starts, strict=False)]
        return dict(zip(layout["keys"], parts, strict=True)) if "keys" in layout else tuple(parts)
    if layout["type"] != "Box":
        ends = start + np.cumsum([0, *np.ravel(layout["n"])])
        chosen = np.stack([action[..., begin:end].argmax(-1) for begin, end in pairwise(ends)], -1)
        chosen = chosen.reshape((*action.shape[:-1], *np.shape(layout["n"]))) + layout["start"]
        return chosen.astype(layout.get("given_as", "int64"))[()]
    columns = slice(start, start + math.prod(layout["shape"]))
    # A narrower type rounds to the nearest, which its own bounds contain.
    action = (action if "float" in layout["dtype"] else action.round())[..., columns].astype(layout["dtype"])
    if action.dtype == np.float64:  # in which an action may be locked at a value that float32 lacks
        action = action.clip(spaces.action_low[columns], spaces.action_high[columns])
    return action.reshape([*action.shape[:-1], *layout["shape"]])


def _joined(layout: Layout, observation: Any, name: str, dtype: type) -> np.ndarray:
    is_dict, parts = layout["type"] == "Dict", layout["parts"]
    whole = Mapping if is_dict else tuple
    if isinstance(observation, list) and observation and all(isinstance(each, whole) for each in observation):
        return np.stack([_joined(layout, each, name, dtype) for each in observation])
    keys = layout.get("keys", range(len(parts)))
    try:
        values = [observation[key] for key in keys]
    except (KeyError, IndexError, TypeError) as error:
        wanted = f"a dict with the keys {', '.join(map(str, keys))}" if is_dict else f"a tuple of {len(parts)} parts"
        raise UserError(f"{name} must be {wanted}") from error
    rows = [
        flattened(part, value, f"{name}[{key!r}]", dtype) for key, part, value in zip(keys, parts, values, strict=True)
    ]
    require(len({row.shape[:-1] for row in rows}) == 1, f"the parts of {name} are not of the shapes of their spaces")
    return np.concatenate(rows, -1)


def _one_hot(layout: Layout, values: np.ndarray, name: str) -> np.ndarray:
    choices = [start + np.arange(n) for n, start in zip(np.ravel(layout["n"]), np.ravel(layout["start"]), strict=True)]
    hot = np.concatenate([values[..., [index]] == each for index, each in enumerate(choices)], -1)
    require((hot.sum(-1) == len(choices)).all(), f"{name} has a value outside its {layout['type']} space")
    return hot.astype(np.float32)
