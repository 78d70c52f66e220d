"""The task of a run that learns from recordings alone."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from lit_tennis.core.errors import UserError
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Task

ADVICE = "this run has no environment: name one with --task"


class Absent(Task):
    """No environment. Its spaces are those of `data.demonstrations`, and nothing is played or evaluated."""

    exclusive = True
    spaces: Spaces | None = None

    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        if self.spaces is None:
            raise UserError(f"only a Minari dataset states its spaces, and {ADVICE}")
        return _SpacesAlone(1, self.spaces.rows, self.spaces)


class _SpacesAlone(BatchedEnv):
    def restart(self, mask: np.ndarray) -> NoReturn:
        raise UserError(ADVICE)

    def advance(self, action: np.ndarray) -> NoReturn:
        raise UserError(ADVICE)
