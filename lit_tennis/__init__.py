"""TD3 and D4PG on Unity's Tennis and other control tasks."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_tennis.envs.naming import TaskLike
    from lit_tennis.policy.player import Player

__version__ = "0.5.0"
__all__ = ["load", "train"]

# MLflow reads this as it is imported, and would otherwise report usage to its makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

# `python -m` puts the working folder first, where a file such as random.py would shadow a library.
if sys.argv[:1] == ["-m"] and "lit_tennis" in sys.orig_argv[-len(sys.argv)] and not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))


def train(
    task: TaskLike | None,
    config: str | os.PathLike[str] = "d4pg_auto",
    max_frames: int | None = None,
    seed: int | None = None,
    **settings: Any,
) -> Player:
    """Make a run, as `lit-tennis fit` does, and return the policy that it delivers.

    Args:
        task: `Tennis`, a Gymnasium id, `module:name`, or an environment, its class, or a function that gives one.
            With None it is the config's, and a run that only learns offline then has no environment.
        config: A preset's name, or a file.
        max_frames: How many steps of the environment to train for. By default, the config's.
        seed: By default, the config's.
        settings: Any part of a config, in data or objects, such as `data={"gamma": 0.995}` or `resume="latest"`.
    """
    from lit_tennis.runs.training import train  # importing the package itself loads no torch

    return train(task, os.fspath(config), max_frames, seed, settings)


def load(policy: str | os.PathLike[str]) -> Player:
    """Return the policy of a run, by its id or name or as `latest`, or of a checkpoint or an exported file."""
    from lit_tennis.policy.player import Player
    from lit_tennis.runs.policies import find_policy

    return Player(find_policy(os.fspath(policy)))
