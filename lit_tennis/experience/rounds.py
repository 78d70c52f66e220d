"""All that passes between the datamodule and the LightningModule."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from lit_tennis.experience.joint import JointRows
from lit_tennis.experience.returns import Extent
from lit_tennis.policy.ensemble import AnyPolicy
from lit_tennis.policy.saving import SavedPolicy


class Student(Protocol):
    """What the datamodule reads of whoever learns from it."""

    policy: AnyPolicy
    joint: JointRows | None
    return_scale: Any
    normalises: bool
    updates: int
    compiled_for: int
    """The number of rows for which its policy is compiled, or 0."""

    @property
    def is_trained(self) -> bool: ...

    def policy_weights(self) -> dict[str, Tensor]: ...

    def player(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy: ...


class Round(NamedTuple):
    """What the datamodule hands over on each of Lightning's steps."""

    observations: list[np.ndarray] | None = None
    """For each row of a court, what it has just seen while in play, [steps, size]."""
    returns: Extent = Extent(0.0, 1.0)
    """Of the returns on all ranks so far, if the student scales rewards."""
    batches: dict[str, Tensor] | None = None
    """Columns of [updates, batch_size, ...], if any update is due."""
    set_priorities: Callable[[Tensor], None] | None = None
    """Under prioritised replay, it takes a new priority for each row of the batches."""
    noise_seed: int = 0
    """For the noise on this rank's target actions."""
    is_last: bool = False
    learnt: Callable[[], None] = lambda: None
    """To be called once the round's updates are made."""


class Loader:
    """Makes each item only when Lightning needs it.

    Lightning fetches ahead from an iterable with no length, which would let collecting outrun a checkpoint.
    """

    def __init__(self, next_item: Callable[[], Any], length: int) -> None:
        self.next_item, self.length = next_item, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (self.next_item() for _ in range(self.length))
