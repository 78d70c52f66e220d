"""The checkpoint file: what it holds, writing it whole or not at all, and reading it without running code from it."""

import pickle
import warnings
from collections.abc import Container
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_tennis.core.changes import require_unchanged
from lit_tennis.core.describe import argument_names, describe, restore
from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.files import checked_members, writing_atomically
from lit_tennis.core.migrations import FORMAT_VERSION, migrate
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.networks import Networks
from lit_tennis.learning.objectives import Objective
from lit_tennis.policy import ActionHead, Network, PictureEncoder, Statistics

PARTS: dict[str, Any] = {"algorithm": Algorithm, "network": Network, "encoder": PictureEncoder, "normalise": Statistics}
PARTS["head"] = ActionHead
FACTORIES: dict[str, Any] = {"optimizer": Optimizer, "lr_scheduler": LRScheduler}
FIXED_ON_RESUME = (
    r"algorithm(?!\.target_noise)|network|encoder|head|normalise(?!\.game)|scale_rewards|centralised|policy_per|\w+_frames"
    r"|relative_goals|critic_only|precondition|optimizer|lr_scheduler"
)


def entries(networks: Networks, algorithm: Algorithm, settings: dict[str, Any]) -> dict[str, Any]:
    """Return what we add to Lightning's own."""
    return {
        "format_version": FORMAT_VERSION,
        "hyper_parameters": describe(settings),
        "updates": networks.updates,
        "actor_waits": networks.actor_waits,
        "support": support_of(algorithm),
        "policy": networks.live.weights(),
        "policy_description": networks.live.description,
        "spaces": describe(asdict(networks.spaces)),
        "probe": networks.live.probe(),
        "knows_settings": True,
    }


def learner_arguments(checkpoint: dict[str, Any], cls: type, leave_out: Container[str]) -> dict[str, Any]:
    """Return the saved arguments that `cls` takes. A subclass may fix the others itself."""
    saved = checkpoint["hyper_parameters"]
    arguments = {key: saved[key] for key in argument_names(cls) if key in saved and key not in leave_out}
    for key, base in PARTS.items():
        if arguments.get(key):
            arguments[key] = restore(arguments[key], base)()
    if described := arguments.get("objectives"):
        arguments["objectives"] = [restore(each, Objective)() for each in described]  # type: ignore[type-abstract]
    for key, base in FACTORIES.items():
        if description := arguments.pop(key, None):
            try:
                arguments[key] = restore(description, base)
            except UserError:  # such as a lambda. The policy does not need it.
                warnings.warn(f"A checkpoint cannot hold this {key}. To train on with it, pass it again.", stacklevel=3)
    return arguments


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write straight to the file, so that a large replay is never in memory twice."""
    with writing_atomically(path) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # in closing its archive, torch hides why a write failed
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    checked_members(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than tensors and plain values, so it is not safe to load") from error
    except Exception as error:
        raise UserError(f"{path} is not a lit-tennis checkpoint: {first_line(error)}") from error
    migrate(checkpoint, str(path), beside=path.with_name("config.yaml"))
    return checkpoint


def support_of(algorithm: Algorithm) -> list[float] | None:
    """Return the returns that a distributional critic's outputs stand for."""
    support = getattr(algorithm, "support", None)
    return None if support is None else support.tolist()


def has_same_support(checkpoint: dict[str, Any], algorithm: Algorithm) -> bool:
    saved, ours = checkpoint["support"], support_of(algorithm)
    if saved is None or ours is None:  # there is none, or it is not known
        return True
    return len(saved) == len(ours) and torch.allclose(torch.tensor(saved), torch.tensor(ours))


def require_resumable(checkpoint: dict[str, Any], algorithm: Algorithm, settings: dict[str, Any], data: object) -> None:
    require(
        {"optimizer_states", "lr_schedulers", type(data).__qualname__} <= set(checkpoint),
        "the checkpoint lacks its optimisers or its replay, so it cannot resume. Start a new run from it with --init.",
    )
    if checkpoint["knows_settings"]:
        scheduled = "|actor_lr|critic_lr|weight_decay" if settings["lr_scheduler"] else ""
        fixed = rf"model\.({FIXED_ON_RESUME}{scheduled})"
        require_unchanged({"model": checkpoint["hyper_parameters"]}, {"model": settings}, fixed)
    require(
        has_same_support(checkpoint, algorithm),
        "the checkpoint's critic has another support: start a new run with --init",
    )


def shapes(state: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(value.shape) for key, value in state.items()}


def require_same_shapes(state: dict[str, Tensor], module: nn.Module) -> None:
    saved, ours = shapes(state), shapes(module.state_dict())
    for key in saved | ours:
        require(
            saved.get(key) == ours.get(key),
            "the checkpoint is for another task, model.network, model.algorithm or model.objectives: "
            f"{key} has shape {saved.get(key)} there, and {ours.get(key)} here. Use its settings.",
        )
