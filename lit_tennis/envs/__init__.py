"""Tasks, and the TorchRL environments that they build. All share one key layout."""

from lit_tennis.core.process_state import start_method_kept

with start_method_kept():
    import torchrl  # noqa: F401

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome, Task
from lit_tennis.envs.gym import Gymnasium
from lit_tennis.envs.naming import Absent
from lit_tennis.envs.tennis import Duel, Tennis, TennisEnv
from lit_tennis.envs.unity.task import Unity

__all__ = ["Absent", "BatchedEnv", "Duel", "Gymnasium", "Outcome", "Spaces", "Task", "Tennis", "TennisEnv", "Unity"]
