"""The checkpoint file: its version, writing it whole or not at all, and reading it without running code from it."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lit_tennis.errors import UserError, require
from lit_tennis.files import write_atomically

FORMAT_VERSION = 1


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises whatever a damaged file leads it to
        raise UserError(f"{path} is cut off, damaged, or holds more than tensors and plain values") from error
    require_known_format(checkpoint, str(path))
    return checkpoint


def require_known_format(checkpoint: Any, name: str) -> None:
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    require(isinstance(version, int), f"{name} is not a lit-tennis checkpoint")
    require(version == FORMAT_VERSION, f"{name} has format version {version}, which needs a newer lit-tennis")


def require_same_shapes(checkpoint: dict[str, Any], module: nn.Module) -> None:
    saved, ours = (
        {k: tuple(v.shape) for k, v in state.items()} for state in (checkpoint["state_dict"], module.state_dict())
    )
    for key in saved | ours:
        require(
            saved.get(key) == ours.get(key),
            "the checkpoint is for another task, model.network or model.algorithm: "
            f"{key} has shape {saved.get(key)} there, and {ours.get(key)} here",
        )
