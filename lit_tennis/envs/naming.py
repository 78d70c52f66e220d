"""A task, as people name one in Python."""

from typing import TYPE_CHECKING

import gymnasium

from lit_tennis.envs.base import Task
from lit_tennis.envs.gym import Gymnasium, name_of
from lit_tennis.envs.making import Maker
from lit_tennis.envs.tennis import Tennis

# The command line reads this hint, and there a task is always a `Task`.
if TYPE_CHECKING:
    TaskLike = Task | str | Maker | gymnasium.Env
else:
    TaskLike = Task


def as_task(task: TaskLike) -> Task:
    if isinstance(task, Task):
        return task
    if isinstance(task, str):
        return Tennis() if task.lower() == "tennis" else Gymnasium(task)
    return Gymnasium(name_of(task)).use(task)
