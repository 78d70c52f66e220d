"""The formats that lit-tennis also reads: TorchScript, the archive of `torch.export`, and ONNX with a checksum."""

import hashlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.migrations import read_description, upgraded_weights
from lit_tennis.policy.exports.base import DESCRIPTION, ENGINE, Exporter, as_act, preprocessing_of, traced
from lit_tennis.policy.frame_stack import FrameStack, Stateless
from lit_tennis.policy.heads import task_action
from lit_tennis.policy.saving import SavedPolicy, as_function

CHECKSUM = "sha256"


class PlainModel(UserError):
    """The file holds a model that lit-tennis did not export. It can play, but says nothing of its task."""

    def __init__(self, run: Callable[[np.ndarray], Any]) -> None:
        super().__init__("it is not a policy that lit-tennis exported, so it can only be played, with --task")
        self.run = run


class TorchScript(Exporter):
    name, suffix = "torchscript", ".pt"

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        script, preprocess = policy.script, preprocessing_of(policy.description)
        spaces = policy.spaces
        if policy.history > 1:
            script = FrameStack(preprocess, script, task_action(spaces), spaces.past_actions, policy.history)
        elif spaces.has_pictures or not spaces.is_continuous:
            script = Stateless(preprocess, script, task_action(spaces))
        torch.jit.save(torch.jit.script(script), buffer := io.BytesIO(), _extra_files={DESCRIPTION: description})
        return buffer.getvalue()


def read_torchscript(content: bytes) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    script = torch.jit.load(io.BytesIO(content), map_location="cpu", _extra_files=extra)
    if not extra[DESCRIPTION]:
        raise PlainModel(as_function(lambda rows: tree_leaves(script.eval()(rows))[0]))
    description = read_description(extra[DESCRIPTION])
    script = getattr(script, "policy", script)
    return SavedPolicy(as_function(script), description, upgraded_weights(script.state_dict()), script)


class Pt2(Exporter):
    name, suffix = "pt2", ".pt2"

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        torch.export.save(traced(policy)[0], buffer := io.BytesIO(), extra_files={DESCRIPTION: description})
        return buffer.getvalue()


def read_pt2(content: bytes) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    program = torch.export.load(io.BytesIO(content), extra_files=extra)
    module, description = program.module(), read_description(extra[DESCRIPTION])

    @torch.inference_mode()
    def run(*inputs: np.ndarray) -> np.ndarray:
        outputs = module(*map(torch.from_numpy, inputs))
        return (outputs[0] if len(inputs) > 1 else outputs).numpy()

    weights = {key.removeprefix("policy."): value for key, value in program.state_dict.items()}
    return SavedPolicy(as_act(run, description), description, upgraded_weights(weights), shrinks_itself=True)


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


def read_onnx(content: bytes) -> SavedPolicy:
    size = len(_checksum(b""))
    is_checked = CHECKSUM.encode() in content[-size:]  # another tool may have rewritten the file without it
    if is_checked and content[-size:] != _checksum(content[:-size]):
        raise ValueError("its checksum is wrong")
    session = session_of(content)
    notes = session.get_modelmeta().custom_metadata_map
    require(ENGINE not in notes, f"this file is for {notes.get(ENGINE)} alone: name its run, or another export of it")
    if DESCRIPTION not in notes:
        [first, *_] = session.get_inputs()
        raise PlainModel(lambda rows: session.run(None, {first.name: rows})[0])
    description = read_description(notes[DESCRIPTION])

    def run(*inputs: np.ndarray) -> np.ndarray:
        return session.run(None, dict(zip(("observation", "state"), inputs, strict=False)))[0]

    return SavedPolicy(as_act(run, description), description, shrinks_itself=True)


def _checksum(content: bytes) -> bytes:
    """ONNX has no checksum of its own. Appended to a model, these bytes add one to its metadata."""
    from onnx import ModelProto

    entry = {"key": CHECKSUM, "value": hashlib.sha256(content).hexdigest()}
    return ModelProto(metadata_props=[entry]).SerializeToString()
