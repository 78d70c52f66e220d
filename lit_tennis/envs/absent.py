"""The task of a run that learns from recordings alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from lit_tennis.core.errors import UserError
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Task
from lit_tennis.envs.pictures import Channels

ADVICE = "this run has no environment: name one with --task"


@dataclass
class Absent(Task):
    """No environment. Its spaces are those of `data.demonstrations`, and nothing is played or evaluated.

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
