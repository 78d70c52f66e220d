"""The limits of the learner's settings: their kinds and ranges, and which may change during a fit."""

import warnings
from dataclasses import is_dataclass
from typing import Any

from lit_tennis.core.errors import require, require_kind, require_positive, require_range
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.objectives import Objective
from lit_tennis.policy import Network, PictureEncoder, Statistics

# What is read anew in each round, so that a callback may change it.
LIVE = r"\w+_lr|lr_half_life|weight_decay|tau|policy_delay|action_penalty|averaging|max_grad_norm"
LIVE += r"|algorithm\.target_noise\w*"


def require_sound(model: Any) -> None:
    """`model` is a `Learner`."""
    require_kind("model.algorithm", model.algorithm, Algorithm, "TD3() or D4PG()")
    require_kind("model.network", model.network, Network, "MLP()")
    require_kind("model.encoder", model.encoder, PictureEncoder, "Patches()")
    require_kind("model.normalise", model.normalise, Statistics, "RunningStatistics()")
    for objective in model.objectives or ():
        require_kind("each of model.objectives", objective, Objective, "an instance of your own subclass")
        require(not is_dataclass(objective), "an objective is a torch module: give it an __init__, and no @dataclass")
        require(objective.adds_to in (None, "critics", "actor"), "an objective's adds_to must be critics or actor")
    require(not isinstance(model.critic_only, str), "model.critic_only must be a list of keys")
    for key, factory in (("optimizer", model.optimizer), ("lr_scheduler", model.lr_scheduler)):
        require(factory is None or callable(factory), f"model.{key} must be a torch class, or a partial of one")
    require_positive("model.actor_lr", model.actor_lr)
    require_positive("model.critic_lr", model.critic_lr)
    require_positive("model.tau", model.tau)
    require_range("model.tau", model.tau, 0, 1)
    require_range("model.policy_delay", model.policy_delay, 1)
    require_range("model.action_penalty", model.action_penalty or 0, 0)
    require_range("model.averaging", model.averaging, 0, 1)
    require_range("model.weight_decay", model.weight_decay or 0, 0)
    for key, value in (("max_grad_norm", model.max_grad_norm), ("lr_half_life", model.lr_half_life)):
        if value is not None:
            require_positive(f"model.{key}", value)
    if 0.5 < model.tau < 1:
        warnings.warn(
            f"model.tau is {model.tau}, but it weighs the online network: did you mean {1 - model.tau:g}?",
            stacklevel=3,
        )
