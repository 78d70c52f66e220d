"""A task as people name one in Python, and the stand-in for none."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.envs.base import BatchedEnv, Task
from lit_tennis.envs.gym import Gymnasium, name_of
from lit_tennis.envs.making import Env, Maker
from lit_tennis.envs.pictures import Channels
from lit_tennis.envs.spaces import as_spaces
from lit_tennis.envs.tennis import Duel, Tennis

ADVICE = "this run has no environment: name one with --task"
GAMES = {"tennis": Tennis, "duel": Duel}

# The command line reads this hint, and there a task is always a `Task`.
if TYPE_CHECKING:
    TaskLike: TypeAlias = Task | str | Maker | Env
else:
    TaskLike = Task


class Absent(Task):
    def __init__(
        self,
        channels: Channels = "auto",
        action_repeat: int = 1,
        *,
        observation_space: Any = None,
        action_space: Any = None,
    ) -> None:
        """Stand in for no environment, in a run that learns from `data.demonstrations` alone.

        Args:
            channels: Where a picture has them, if its shape does not tell.
            action_repeat: That of the recording replaces it, if the recording states one.
            observation_space: From Python, the Gymnasium space of a list of episodes. A Minari dataset states its own.
            action_space: That of their actions.
        """
        require((observation_space is None) == (action_space is None), "give both observation_space and action_space")
        self.channels, self.action_repeat, self.exclusive = channels, action_repeat, True
        self.spaces = (
            None if action_space is None else as_spaces(observation_space, action_space, None, channels=channels)
        )

    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        if self.spaces is None:
            raise UserError(
                f"only a Minari dataset states its spaces, and {ADVICE}, or pass Absent with the two spaces"
            )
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
