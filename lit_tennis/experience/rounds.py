"""All that passes between the datamodule and the LightningModule."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Task
from lit_tennis.experience.playing.evaluation import Evaluation
from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.returns import Extent

MakeEvaluation = Callable[[int], Evaluation]
"""This is the one item of a validation or a test. It is given the number of episodes."""


class DataSpec(NamedTuple):
    """This is what a learner must know of its data before it builds anything."""

    task: Task
    spaces: Spaces
    history: int
    picture_size: int
    batch_size: int
    random_frames: int
    is_weighted: bool
    clones: bool
    """These two say whether a batch has importance weights, and weights for behaviour cloning."""
    agents: int
    """This counts the agents on all the courts of one worker."""


class Round(NamedTuple):
    """This is what the datamodule hands over on each of Lightning's steps."""

    new_rows: Callable[[], Rows] | None = None
    """This gives the rows that have just been played."""
    returns: Extent = Extent(0.0, 1.0)
    """This is the range of the returns on all ranks so far, if the learner scales rewards."""
    updates: int = 0
    rows: Rows | None = None
    """These are the batches of the updates that are due, one after another."""
    set_priorities: Callable[[Tensor], None] | None = None
    """Under prioritised replay, it takes a new priority for each of those rows."""
    noise_seed: int = 0
    """This is the seed for the noise on this rank's target actions."""
    recent_rows: Callable[[], Rows] = dict
    """This gives some recent rows, each with all the rewards that have followed it, or else nothing."""
    is_last: bool = False
    learnt: Callable[[], None] = lambda: None
    """The learner calls this once the round's updates are made."""


class Loader:
    """This makes each item only when Lightning needs it.

    Lightning fetches ahead from an iterable with no length, which would let collecting outrun a checkpoint.
    """

    def __init__(self, next_item: Callable[[], Any], length: int) -> None:
        self.next_item, self.length = next_item, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (self.next_item() for _ in range(self.length))
