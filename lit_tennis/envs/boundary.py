"""The one check on the values that pass between an environment and us."""

from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError
from lit_tennis.core.jit import jit
from lit_tennis.core.spaces import Spaces, parts_of

WATCHED_STEPS = 200
LEAST_LEVELS = 8  # of float32, between a reading's lowest and highest value
LEAST_CHANGE = 1e-5  # a smaller one is taken for a simulator's own rounding


class Readings:
    """This casts observations to float32, which networks read, and can watch the first steps for what would be lost."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.steps_left = spaces, 0

    def watch(self) -> None:
        self.steps_left, self.low, self.high = WATCHED_STEPS, np.array(np.inf), np.array(-np.inf)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """Return a float32 copy of observations [N, A, O]."""
        if self.steps_left and np.isfinite(observation).all():
            require_bytes(observation, self.spaces)
            is_shown = observation != 0  # an agent that is out of play has zeros
            self.low = np.minimum(self.low, observation.min(0, where=is_shown, initial=np.inf))
            self.high = np.maximum(self.high, observation.max(0, where=is_shown, initial=-np.inf))
            self.steps_left -= 1
            if not self.steps_left:
                self._require_levels()
        with np.errstate(over="ignore"):  # `checked` names the infinity that results
            return observation.astype(np.float32)

    def _require_levels(self) -> None:
        for name, part in parts_of(self.spaces).items():
            low, high = (each[part.rows, part.columns] for each in (self.low, self.high))
            level = np.finfo(np.float32).eps * np.maximum(np.abs(low), np.abs(high))
            is_lost = (high - low > np.maximum(LEAST_CHANGE, 1e-6 * level)) & (high - low < LEAST_LEVELS * level)
            for row, index in np.argwhere(is_lost)[:1]:
                raise UserError(
                    f"the task's {name} at index {index} goes from {low[row, index]:.12g} to {high[row, index]:.12g}. "
                    "Networks read float32, which loses so small a change in so large a number: subtract its offset."
                )


class LegalActions:
    """This turns any actions into those that a task takes: whole numbers, and an allowed option of each branch.

    Every action passes through it, so neither noise, the warm-up nor a guide can play a masked option.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.integers, branches = np.zeros((spaces.rows, spaces.action_size), bool), []
        for row, own in enumerate(spaces.by_agent):
            self.integers[row, : own.action_size] = own.integers
            masks = dict(zip(own.options, own.mask, strict=False))
            branches += [(row, start, stop, masks.get(start, -1)) for start, stop, _ in own.branches]
        self.branches, self.names = np.array(branches, int).reshape(-1, 4), spaces.names or ["the task"]

    def __call__(self, action: np.ndarray, observation: np.ndarray, acting: np.ndarray, frame: int) -> np.ndarray:
        """`acting` is [N, A], and says whose actions count."""
        action = np.where(self.integers, action.round(), action)
        court, row = _choose(action, self.branches, observation, acting)
        if court >= 0:
            raise UserError(
                f"on court {court} at frame {frame + court + 1:,}, the action mask of {self.names[row]} allows nothing"
            )
        return action


@jit
def _choose(action: np.ndarray, branches: np.ndarray, observation: np.ndarray, acting: np.ndarray) -> tuple[int, int]:
    """Make each branch the one-hot of its highest allowed column. Return a court and an agent that has none, or -1."""
    for court in range(len(action)):
        for row, start, stop, mask in branches:
            own, best = action[court, row, start:stop], -1
            for option in range(stop - start):
                if (mask < 0 or observation[court, row, mask + option]) and (best < 0 or own[option] > own[best]):
                    best = option
            if best < 0 and acting[court, row]:
                return court, row
            own[:] = 0
            own[max(best, 0)] = 1
    return -1, -1


def require_bytes(observation: np.ndarray, spaces: Spaces, by_step: bool = False) -> None:
    """Refuse other values in a picture that its space declares as bytes, since storing it would erase them."""
    for name, part in parts_of(spaces).items():
        if part.picture and part.dtype == np.uint8:
            values = observation[:, part.rows, part.columns]
            for place in np.argwhere(values != values.round().clip(0, 255))[:1]:
                step = f"at step {place[0]}, " * by_step
                raise UserError(
                    f"{step}the picture {name} has a value of {values[*place]:g}, but its space is of uint8"
                )


def checked(values: Any, name: str, shape: tuple[int, ...], frame: int, dtype: type = np.float32) -> np.ndarray:
    """Return a finite array of this shape and type. Its first axis is the courts, and `frame` counts earlier frames."""
    if not (isinstance(values, np.ndarray) and values.dtype == dtype):
        with np.errstate(over="ignore"):  # the infinity that results is named below
            values = np.asarray(values, dtype)
    if values.shape != shape:
        raise UserError(f"{name} of shape {values.shape} after frame {frame:,}, where {shape} was expected.")
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        index = f" at index {place[2]}" if len(place) > 2 else ""
        raise UserError(
            f"{name} of {values[tuple(place)]}{index}, on court {place[0]} at frame {frame + place[0] + 1:,}. "
            "A non-finite value can be neither learnt from nor played."
        )
    return values


# Nearly every step is sound, and these two show that in a tenth of the time that `checked` takes to find a fault.


@jit
def are_finite(observation: np.ndarray, reward: np.ndarray) -> bool:
    return bool(np.isfinite(observation).all() and np.isfinite(reward).all())


@jit
def clipped(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return actions [N, A, K] within their bounds [A, K], and whether they were finite."""
    result, is_finite = np.empty(action.shape, np.float32), True
    for place in np.ndindex(action.shape):
        is_finite &= np.isfinite(action[place])
        result[place] = min(max(action[place], low[place[1:]]), high[place[1:]])
    return result, is_finite
