"""A task as people name one in Python, and the stand-in for none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np

from lit_tennis.core.errors import UserError
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Task
from lit_tennis.envs.gym import Gymnasium, name_of
from lit_tennis.envs.making import Env, Maker
from lit_tennis.envs.pictures import Channels
from lit_tennis.envs.tennis import Duel, Tennis

ADVICE = "this run has no environment: name one with --task"
GAMES = {"tennis": Tennis, "duel": Duel}

# The command line reads this hint, and there a task is always a `Task`.
if TYPE_CHECKING:
    TaskLike: TypeAlias = Task | str | Maker | Env
else:
    TaskLike = Task


@dataclass
class Absent(Task):
    """This stands for no environment. Its spaces are those of `data.demonstrations`, and nothing is played.

    Args:
        channels: Where a picture has them, if its shape does not tell.
        action_repeat: That of the recording replaces it, if the recording states one.
    """

    channels: Channels = "auto"
    action_repeat: int = 1

    def __post_init__(self) -> None:
        self.exclusive = True
        self.spaces: Spaces | None = None

    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        if self.spaces is None:
            raise UserError(f"only a Minari dataset states its spaces, and {ADVICE}")
        return _SpacesAlone(1, self.spaces.rows, self.spaces)


class _SpacesAlone(BatchedEnv):
    def restart(self, mask: np.ndarray) -> NoReturn:
        raise UserError(ADVICE)

    def advance(self, action: np.ndarray) -> NoReturn:
        raise UserError(ADVICE)


def as_task(task: TaskLike) -> Task:
    if isinstance(task, Task):
        return task
    if isinstance(task, str):
        return GAMES[task.lower()]() if task.lower() in GAMES else Gymnasium(task)
    return Gymnasium(name_of(task)).use(task)
