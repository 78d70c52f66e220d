"""All that passes between the datamodule and the LightningModule."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Task
from lit_tennis.experience.memory import Need
from lit_tennis.experience.playing.evaluation import Trial
from lit_tennis.experience.replay.views import Rows
from lit_tennis.experience.returns import Extent
from lit_tennis.policy.ensemble import AnyPolicy
from lit_tennis.policy.saving import SavedPolicy

Examination = Callable[[int], Trial]
"""The one item of a validation or a test. It is given the number of episodes."""


class Student(Protocol):
    """What the datamodule reads of whoever learns from it."""

    policy: AnyPolicy
    sight: Spaces
    """What the policy sees of the task's spaces."""
    return_scale: Any
    updates: int
    compiled_for: int
    """The number of rows for which its policy is compiled, or 0."""

    @property
    def needs_whole_court(self) -> bool: ...

    @property
    def is_trained(self) -> bool: ...

    def policy_weights(self) -> dict[str, Tensor]: ...

    def player(self, weights: dict[str, Tensor] | None = None) -> SavedPolicy: ...


class Lesson(NamedTuple):
    """What a learner must know of its data before it builds anything."""

    task: Task
    spaces: Spaces
    history: int
    picture_size: int
    batch_size: int
    is_weighted: bool
    clones: bool
    seats: int
    """On all the courts of one worker."""


@runtime_checkable
class Teacher(Protocol):
    """All that a learner asks of its datamodule."""

    def lesson(self, order: Spaces | None = None) -> Lesson: ...

    def require_room(self, others: Sequence[Need], whole_court: bool) -> None: ...

    def teach(self, student: Student, *, hurried_updates: int) -> None: ...


class Round(NamedTuple):
    """What the datamodule hands over on each of Lightning's steps."""

    new_rows: Callable[[], Rows] | None = None
    """Gives those that have just been played."""
    returns: Extent = Extent(0.0, 1.0)
    """Of the returns on all ranks so far, if the student scales rewards."""
    updates: int = 0
    rows: Rows | None = None
    """The batches of the updates that are due, one after another."""
    set_priorities: Callable[[Tensor], None] | None = None
    """Under prioritised replay, it takes a new priority for each of those rows."""
    noise_seed: int = 0
    """For the noise on this rank's target actions."""
    recent_rows: Callable[[], Rows] = dict
    """Gives some that were played lately, each with all the rewards that have followed it, or else nothing."""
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
