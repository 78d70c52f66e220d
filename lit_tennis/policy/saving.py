"""Policies as files. Each format carries the same description of its inputs and actions."""

import hashlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.describe import describe, restore
from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.files import checked_members, is_archive
from lit_tennis.core.spaces import Seat, Spaces
from lit_tennis.policy.ensemble import AnyPolicy, PolicyPer, is_ensemble, make_policy, members_of, policy_groups
from lit_tennis.policy.networks import Network
from lit_tennis.policy.policy import Policy, frozen_copy

Format = Literal["torchscript", "onnx", "pt2"]
Act = Callable[[np.ndarray], np.ndarray]
Description = dict[str, Any]

DESCRIPTION, CHECKSUM = "description.json", "sha256"


@dataclass
class SavedPolicy:
    """A policy read from a file, ready to play."""

    act: Act
    description: Description
    weights: dict[str, Tensor] | None = None
    """What `rebuild` needs, where the format keeps it."""
    script: Any = None
    """The TorchScript module, if there is one."""
    is_trusted: bool = False
    """Whether it comes from the user's own run, so that the task that it names may be imported."""

    @property
    def spaces(self) -> Spaces:
        return spaces_of(self.description)

    @property
    def is_ensemble(self) -> bool:
        return is_ensemble(self.spaces, _policy_per(self.description))

    @property
    def groups(self) -> dict[str, list[int]]:
        """The seats that each of its policies plays."""
        return policy_groups(self.spaces, _policy_per(self.description))

    def require_fit(self, spaces: Spaces, name: str) -> None:
        require(
            not self.is_ensemble or self.spaces.rows == spaces.rows,
            f"{name} plays a whole court of {len(self.spaces.seats)} agents, and this task has {spaces.rows}",
        )
        require(
            self.spaces.fits(spaces), f"{name} is for another task: it has {self.spaces}, and this task has {spaces}"
        )


def describe_policy(spaces: Spaces, network: Network, task: object, **options: Any) -> Description:
    """`options` are the further arguments of `make_policy`."""
    return describe(asdict(spaces) | {"network": network, "options": options, "task": task})


def as_function(module: Callable[[Tensor], Tensor]) -> Act:
    @torch.inference_mode()
    def act(observation: np.ndarray) -> np.ndarray:
        return module(torch.from_numpy(observation)).numpy()

    return act


def spaces_of(description: Description) -> Spaces:
    low, high = tuple(description["action_low"]), tuple(description["action_high"])
    keys = ("game", "observation_layout", "action_layout", "state_size")
    later = {key: description[key] for key in keys if key in description}  # than release 0.2
    seats = tuple(Seat(**seat | {"spaces": spaces_of(seat["spaces"])}) for seat in description.get("seats", ()))
    return Spaces(description["observation_size"], low, high, description["frame_size"], seats=seats, **later)


def rebuild(description: Description, weights: dict[str, Tensor]) -> AnyPolicy:
    """The policy in evaluation mode, on the CPU."""
    network = restore(description["network"], Network)()  # type: ignore[type-abstract]
    with torch.random.fork_rng(devices=[]):
        policy = make_policy(spaces_of(description), network, **description["options"])
    policy.load_state_dict(weights)
    if isinstance(policy, Policy):  # release 0.2 could round past a bound
        policy.keep_within(spaces_of(description))
    return policy.eval().requires_grad_(False)


def from_weights(description: Description, weights: dict[str, Tensor]) -> SavedPolicy:
    script = scripted(rebuild(description, weights))
    return SavedPolicy(as_function(script), description, weights, script)


def scripted(policy: AnyPolicy) -> torch.jit.ScriptModule:
    """As TorchScript, which is also nearly twice as fast on a few rows."""
    with quietly():
        try:
            return torch.jit.script(policy)
        except Exception:  # the compiler has many errors for Python that it cannot read, such as a hook
            traced = frozen_copy(policy)
            for member in members_of(traced):
                member.actor = torch.jit.trace(member.actor, torch.ones(2, member.observation_size))
            return torch.jit.script(traced)


def serialise(description: Description, weights: dict[str, Tensor], format: Format) -> bytes:
    return serialise_policy(rebuild(description, weights), description, format)


def serialise_policy(policy: AnyPolicy, description: Description, format: Format) -> bytes:
    buffer, text = io.BytesIO(), json.dumps(description)
    with quietly():
        if format == "torchscript":
            torch.jit.save(scripted(policy), buffer, _extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        example, any_batch = (torch.ones(2, *_input_shape(description)),), ({0: torch.export.Dim("batch")},)
        program = torch.export.export(policy, example, dynamic_shapes=any_batch)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the folders of the machine that exported
        if format == "pt2":
            torch.export.save(program, buffer, extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        onnx = torch.onnx.export(program, dynamic_shapes=any_batch, output_names=["action"], verbose=False)
    assert onnx is not None
    onnx.model.metadata_props[DESCRIPTION] = text
    content = onnx.model_proto.SerializeToString()
    return content + _onnx_checksum(content)


def load_exported(path: Path) -> SavedPolicy:
    """Read a file that `serialise` wrote, in any format."""
    require(path.is_file(), f"there is no policy file {path}")
    members = checked_members(path) if is_archive(path) else None
    try:
        with quietly():
            if members is None:
                return _load_onnx(path)
            return _load_pt2(path) if "archive_format" in members else _load_torchscript(path)
    except Exception as error:  # each loader has its own errors
        raise UserError(
            f"{path} is cut off, damaged, or not a policy that lit-tennis exported: {first_line(error)}"
        ) from error


def _load_torchscript(path: Path) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    module = torch.jit.load(io.BytesIO(path.read_bytes()), map_location="cpu", _extra_files=extra)
    return SavedPolicy(as_function(module), json.loads(extra[DESCRIPTION]), module.state_dict(), module)


def _load_pt2(path: Path) -> SavedPolicy:
    extra = {DESCRIPTION: ""}
    program = torch.export.load(io.BytesIO(path.read_bytes()), extra_files=extra)
    description = json.loads(extra[DESCRIPTION])
    return SavedPolicy(_over_rows(as_function(program.module()), description), description, program.state_dict)


def _load_onnx(path: Path) -> SavedPolicy:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    content, size = path.read_bytes(), len(_onnx_checksum(b""))
    is_checked = CHECKSUM.encode() in content[-size:]  # not in release 0.2, or after another tool has rewritten it
    if is_checked and content[-size:] != _onnx_checksum(content[:-size]):
        raise ValueError("its checksum is wrong")
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    description = json.loads(session.get_modelmeta().custom_metadata_map[DESCRIPTION])
    return SavedPolicy(_over_rows(lambda rows: session.run(None, {"observation": rows})[0], description), description)


def _onnx_checksum(content: bytes) -> bytes:
    """ONNX has no checksum of its own. Appended to a model, these bytes add one to its metadata."""
    from onnx import ModelProto

    entry = {"key": CHECKSUM, "value": hashlib.sha256(content).hexdigest()}
    return ModelProto(metadata_props=[entry]).SerializeToString()


def _input_shape(description: Description) -> tuple[int, ...]:
    spaces = spaces_of(description)
    return (spaces.rows,) * is_ensemble(spaces, _policy_per(description)) + (spaces.observation_size,)


def _policy_per(description: Description) -> PolicyPer:
    return description["options"].get("policy_per", "spaces")  # release 0.2 had no such option


def _over_rows(act: Act, description: Description) -> Act:
    """Traced formats take exactly one batch axis."""
    shape = _input_shape(description)
    return lambda observation: act(observation.reshape(-1, *shape)).reshape(*observation.shape[:-1], -1)


@contextmanager
def quietly() -> Iterator[None]:
    """TorchScript warns that it is deprecated, and the ONNX exporter lists the optional packages that it lacks."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield
