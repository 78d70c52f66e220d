"""The simulator's public face."""

import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lit_tennis.tennis import kernel, xorshift
from lit_tennis.tennis.state import COURT, OBSERVATION_SIZE


class Step(NamedTuple):
    observation: np.ndarray
    """These are the observations as Unity reports them, [N, 2, 24]: a finished court has already restarted."""
    reward: np.ndarray
    """These are the rewards, [N, 2]."""
    terminated: np.ndarray
    """This says where there was a fault, [N]."""
    truncated: np.ndarray
    """This says where step 1001 came without a fault, [N]."""
    final_observation: np.ndarray
    """These are the observations that Unity hides, [N, 2, 24]: the stack before any restart."""


class Courts:
    """Each seed has one court, which plays as the real build does under that seed. Agent 0 is on the right."""

    def __init__(self, seeds: Iterable[int]) -> None:
        seeds = [operator.index(seed) for seed in seeds]
        if not seeds or not all(-(2**31) <= seed < 2**32 for seed in seeds):
            raise ValueError("seeds must be one or more integers that fit in 32 bits")
        self._courts = np.zeros(len(seeds), COURT)
        self._courts["random"] = [xorshift.seed_words(seed) for seed in seeds]
        self._all_launched = False

    def __len__(self) -> int:
        return len(self._courts)

    def reset(self, mask: ArrayLike | None = None) -> np.ndarray:
        """Make Unity's explicit reset of all courts, or of those in `mask`, and return every court's observation."""
        mask = np.ones(len(self), bool) if mask is None else np.array(mask)
        if mask.shape != (len(self),) or mask.dtype != bool:
            raise ValueError(f"mask must be {len(self)} booleans, not {mask.dtype} of shape {mask.shape}")
        self._reset(mask)
        return self._courts["stacks"].copy()

    def step(self, actions: ArrayLike) -> Step:
        """Play a tenth of a second. `actions` is [N, 2, 2]: each agent's move and jump, clipped to [-1, 1]."""
        actions = np.asarray(actions)
        if actions.shape != (len(self), 2, 2):
            raise ValueError(f"actions must have shape {(len(self), 2, 2)}, not {actions.shape}")
        if not np.isfinite(actions).all():
            raise ValueError("actions must be finite")
        self._all_launched = self._all_launched or bool(self._courts["launched"].all())
        if not self._all_launched:
            raise RuntimeError("reset every court before the first step")

        final_observation = np.empty((len(self), 2, OBSERVATION_SIZE), np.float32)
        truncated = np.empty(len(self), bool)
        self._step(np.array(actions, np.float32, order="C"), final_observation, truncated)
        courts = self._courts
        return Step(
            courts["stacks"].copy(), courts["rewards"].copy(), courts["fault"].copy(), truncated, final_observation
        )

    def _reset(self, mask: np.ndarray) -> None:
        kernel.reset(self._courts, mask)

    def _step(self, actions: np.ndarray, final_observation: np.ndarray, truncated: np.ndarray) -> None:
        kernel.step(self._courts, actions, final_observation, truncated)

    def _state(self) -> dict[str, np.ndarray]:
        """Return views of the courts' fields by name, since a checkpoint must not depend on the record's layout."""
        bodies = self._courts["bodies"]
        fields = {name: self._courts[name] for name in COURT.names or () if name != "bodies"}
        return fields | {name: bodies[name] for name in bodies.dtype.names or ()}
