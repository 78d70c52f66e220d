"""Policies as files. Each format carries the same description of its inputs and actions."""

import io
import json
import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_tennis.describe import class_path, describe
from lit_tennis.errors import UserError, require
from lit_tennis.policy.networks import Network
from lit_tennis.policy.policy import Policy
from lit_tennis.spaces import Spaces

Format = Literal["torchscript", "onnx", "pt2"]
Act = Callable[[np.ndarray], np.ndarray]
Description = dict[str, Any]

DESCRIPTION = "description.json"


@dataclass
class SavedPolicy:
    """A policy read from a file, ready to play."""

    act: Act
    description: Description
    weights: dict[str, Tensor] | None = None
    """What `rebuild` needs, where the format keeps it."""

    @property
    def spaces(self) -> Spaces:
        return _spaces(self.description)

    def require_fit(self, spaces: Spaces, name: str) -> None:
        require(
            self.spaces.fits(spaces), f"{name} is for another task: it has {self.spaces}, and this task has {spaces}"
        )


def describe_policy(spaces: Spaces, network: Network, task: object, **options: bool) -> Description:
    """`options` are the further arguments of `Policy`."""
    return describe(asdict(spaces) | {"network": network, "options": options, "task": task})


def as_function(module: Callable[[Tensor], Tensor]) -> Act:
    @torch.inference_mode()
    def act(observation: np.ndarray) -> np.ndarray:
        return module(torch.from_numpy(observation)).numpy()

    return act


def rebuild(description: Description, weights: dict[str, Tensor]) -> Policy:
    """The policy in evaluation mode, on the CPU. A description is data: it can name only a class already imported."""
    name, arguments = description["network"]["class_path"], description["network"]["init_args"]
    known = {class_path(cls): cls for cls in _subclasses(Network)}
    require(
        name in known, f"this policy's network, {name}, is not built in: use its run's policy.pt, or import it first"
    )
    with torch.random.fork_rng(devices=[]):
        policy = Policy(_spaces(description), known[name](**arguments), **description["options"])
    policy.load_state_dict(weights)
    return policy.eval().requires_grad_(False)


def from_weights(description: Description, weights: dict[str, Tensor]) -> SavedPolicy:
    with _quiet():
        scripted = torch.jit.script(rebuild(description, weights))  # as it is exported, and nearly twice as fast
    return SavedPolicy(as_function(scripted), description, weights)


def serialise(description: Description, weights: dict[str, Tensor], format: Format) -> bytes:
    policy = rebuild(description, weights)
    buffer, text = io.BytesIO(), json.dumps(description)
    with _quiet():
        if format == "torchscript":
            torch.jit.save(torch.jit.script(policy), buffer, _extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        example, any_batch = (torch.ones(2, policy.observation_size),), ({0: torch.export.Dim("batch")},)
        program = torch.export.export(policy, example, dynamic_shapes=any_batch)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the folders of the machine that exported
        if format == "pt2":
            torch.export.save(program, buffer, extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        onnx = torch.onnx.export(program, dynamic_shapes=any_batch, output_names=["action"], verbose=False)
    assert onnx is not None
    onnx.model.metadata_props[DESCRIPTION] = text
    return onnx.model_proto.SerializeToString()


def load_exported(path: Path) -> SavedPolicy:
    """Read a file that `serialise` wrote, in any format."""
    require(path.is_file(), f"there is no policy file {path}")
    try:
        with _quiet():
            if not zipfile.is_zipfile(path):
                return _load_onnx(path)
            return _load_pt2(path) if holds(path, "archive_format") else _load_torchscript(path)
    except Exception as error:  # each loader has its own errors for a damaged file
        raise UserError(f"{path} is cut off, damaged, or not a policy that lit-tennis exported") from error


def holds(path: Path, member: str) -> bool:
    """Whether a file is one of torch's archives, with this member."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == member for name in archive.namelist())


def _load_torchscript(path: Path) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    module = torch.jit.load(io.BytesIO(path.read_bytes()), map_location="cpu", _extra_files=extra)
    return SavedPolicy(as_function(module), json.loads(extra[DESCRIPTION]), module.state_dict())


def _load_pt2(path: Path) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    program = torch.export.load(io.BytesIO(path.read_bytes()), extra_files=extra)
    return SavedPolicy(_over_rows(as_function(program.module())), json.loads(extra[DESCRIPTION]), program.state_dict)


def _load_onnx(path: Path) -> SavedPolicy:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    description = json.loads(session.get_modelmeta().custom_metadata_map[DESCRIPTION])
    return SavedPolicy(_over_rows(lambda rows: session.run(None, {"observation": rows})[0]), description)


def _over_rows(act: Act) -> Act:
    """Traced formats take [batch, size] alone."""
    return lambda observation: act(observation.reshape(-1, observation.shape[-1])).reshape(*observation.shape[:-1], -1)


def _spaces(description: Description) -> Spaces:
    low, high = tuple(description["action_low"]), tuple(description["action_high"])
    return Spaces(description["observation_size"], low, high, description["frame_size"])


def _subclasses(cls: type[Any]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@contextmanager
def _quiet() -> Iterator[None]:
    """TorchScript warns that it is deprecated, and the ONNX exporter lists the optional packages that it lacks."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield
