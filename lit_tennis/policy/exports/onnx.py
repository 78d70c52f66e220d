"""ONNX, with a checksum."""

import hashlib
from typing import Any

import numpy as np
import torch

from lit_tennis.core.errors import require
from lit_tennis.core.migrations import read_description
from lit_tennis.policy.exports.base import DESCRIPTION, ENGINE, Exporter, as_act, traced
from lit_tennis.policy.saving import SavedPolicy

CHECKSUM = "sha256"


class Onnx(Exporter):
    name, suffix = "onnx", ".onnx"

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        program, any_batch = traced(policy)
        outputs = ["action", "next_state"][: len(any_batch)]
        onnx = torch.onnx.export(program, dynamic_shapes=any_batch, output_names=outputs, verbose=False)
        assert onnx is not None
        onnx.model.metadata_props[DESCRIPTION] = description
        content = onnx.model_proto.SerializeToString()
        return content + _checksum(content)


def session_of(content: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def read(content: bytes) -> SavedPolicy:
    size = len(_checksum(b""))
    is_checked = CHECKSUM.encode() in content[-size:]  # another tool may have rewritten the file without it
    if is_checked and content[-size:] != _checksum(content[:-size]):
        raise ValueError("its checksum is wrong")
    session = session_of(content)
    notes = session.get_modelmeta().custom_metadata_map
    require(ENGINE not in notes, f"this file is for {notes.get(ENGINE)} alone: name its run, or another export of it")
    description = read_description(notes[DESCRIPTION])

    def run(*inputs: np.ndarray) -> np.ndarray:
        return session.run(None, dict(zip(("observation", "state"), inputs, strict=False)))[0]

    return SavedPolicy(as_act(run, description), description, shrinks_itself=True)


def _checksum(content: bytes) -> bytes:
    """ONNX has no checksum of its own. Appended to a model, these bytes add one to its metadata."""
    from onnx import ModelProto

    entry = {"key": CHECKSUM, "value": hashlib.sha256(content).hexdigest()}
    return ModelProto(metadata_props=[entry]).SerializeToString()
