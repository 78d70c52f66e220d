"""A task, as people name one in Python."""

from typing import TYPE_CHECKING, TypeAlias

from lit_tennis.envs.base import Task
from lit_tennis.envs.gym import Gymnasium, name_of
from lit_tennis.envs.making import Env, Maker
from lit_tennis.envs.tennis import Duel, Tennis

GAMES = {"tennis": Tennis, "duel": Duel}

# The command line reads this hint, and there a task is always a `Task`.
if TYPE_CHECKING:
    TaskLike: TypeAlias = Task | str | Maker | Env
else:
    TaskLike = Task


def as_task(task: TaskLike) -> Task:
    if isinstance(task, Task):
        return task
    if isinstance(task, str):
        return GAMES[task.lower()]() if task.lower() in GAMES else Gymnasium(task)
    return Gymnasium(name_of(task)).use(task)
