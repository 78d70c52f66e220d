"""The checkpoint file: what it holds, writing it whole or not at all, and reading it without running code from it."""

import io
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_tennis.core.describe import describe, restore
from lit_tennis.core.errors import UserError, require
from lit_tennis.core.files import write_atomically
from lit_tennis.learning.agent import Agent
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.migrations import FORMAT_VERSION, migrate
from lit_tennis.policy import Network, Statistics

PARTS: dict[str, Any] = {"algorithm": Algorithm, "network": Network, "normalise": Statistics}
FACTORIES: dict[str, Any] = {"optimizer": Optimizer, "lr_scheduler": LRScheduler}


def entries(agent: Agent, algorithm: Algorithm, settings: dict[str, Any]) -> dict[str, Any]:
    """What we add to Lightning's own."""
    return {
        "format_version": FORMAT_VERSION,
        "hyper_parameters": describe(settings),
        "updates": agent.updates,
        "support": support_of(algorithm),
        "policy": agent.policy_weights(),
        "policy_description": agent.description,
    }


def learner_arguments(checkpoint: dict[str, Any], leave_out: Container[str]) -> dict[str, Any]:
    arguments = {key: value for key, value in checkpoint["hyper_parameters"].items() if key not in leave_out}
    for key, base in PARTS.items():
        if arguments.get(key):
            arguments[key] = restore(arguments[key], base)()
    for key, base in FACTORIES.items():
        if description := arguments.pop(key, None):
            try:
                arguments[key] = restore(description, base)
            except UserError:  # such as a lambda. The policy does not need it.
                warnings.warn(f"A checkpoint cannot hold this {key}. To train on with it, pass it again.", stacklevel=3)
    return arguments


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises whatever a damaged file leads it to
        raise UserError(f"{path} is cut off, damaged, or holds more than tensors and plain values") from error
    migrate(checkpoint, str(path), beside=path.with_name("config.yaml"))
    return checkpoint


def support_of(algorithm: Algorithm) -> list[float] | None:
    """The returns that a distributional critic's outputs stand for."""
    support = getattr(algorithm, "support", None)
    return None if support is None else support.tolist()


def has_same_support(checkpoint: dict[str, Any], algorithm: Algorithm) -> bool:
    saved, ours = checkpoint["support"], support_of(algorithm)
    if saved is None or ours is None:  # there is none, or a lone file of format 1 does not say
        return True
    return len(saved) == len(ours) and torch.allclose(torch.tensor(saved), torch.tensor(ours))


def require_same_support(checkpoint: dict[str, Any], algorithm: Algorithm) -> None:
    if not has_same_support(checkpoint, algorithm):
        low, *_, high = checkpoint["support"]
        raise UserError(
            f"the checkpoint's critic has model.algorithm.v_min {low:g} and v_max {high:g}. "
            "Keep those, or start a new run from this one with --init."
        )


def require_same_shapes(state: dict[str, Tensor], module: nn.Module) -> None:
    saved, ours = ({key: tuple(value.shape) for key, value in each.items()} for each in (state, module.state_dict()))
    for key in saved | ours:
        require(
            saved.get(key) == ours.get(key),
            "the checkpoint is for another task, model.network or model.algorithm: "
            f"{key} has shape {saved.get(key)} there, and {ours.get(key)} here",
        )
