"""The ONNX files that game engines load. Neither engine normalises, so that is in the graph, like the tanh."""

import io
import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.layouts import MASK, Layout, box, innermost, planes_of, sizes_of_parts
from lit_tennis.core.process_state import replaced
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.exports.base import ENGINE, Exporter, as_python
from lit_tennis.policy.exports.formats import session_of
from lit_tennis.policy.frame_stack import Recurrent, state_size
from lit_tennis.policy.heads import MaskedActor
from lit_tennis.policy.resize import Resize
from lit_tennis.policy.saving import SavedPolicy, input_shape

MLAGENTS_OPSET, GODOT_OPSET = 13, 17  # Unity's Sentis takes 7 to 15
MLAGENTS_VERSION = 3


class Sensor(NamedTuple):
    key: str
    shape: tuple[int, ...]
    picture: Layout | None = None

    def as_columns(self, given: Tensor) -> Tensor:
        """Unity gives a picture with its channels first, from 0 to 1."""
        if self.picture:
            about, (_, height, width) = self.picture["picture"], planes_of(self.picture)
            given = about["low"] + (about["high"] - about["low"]) * given
            if about["channels_last"]:
                given = given.reshape(-1, self.picture["shape"][-1], height, width).permute(0, 2, 3, 1)
        return given.reshape(-1, math.prod(self.shape))


def sensors_of(spaces: Spaces) -> list[Sensor]:
    """Return the sensors in the order of their columns. Outside Unity, each part of an observation is one."""
    layout = spaces.observation_layout or box(spaces.observation_size)
    if spaces.sensors and not spaces.has_pictures:
        mask = [Sensor(MASK, (len(spaces.mask),))] * bool(spaces.mask)
        return [Sensor(f"{number:04}", shape) for number, shape in enumerate(spaces.sensors)] + mask
    sensors, parts = [], innermost(layout)
    for number, (path, size) in enumerate(sizes_of_parts(layout).items()):
        part, key = parts[path], "/".join(f"{each:04}" if isinstance(each, int) else each for each in path)
        shape = spaces.sensors[number] if number < len(spaces.sensors) else (size,)
        sensors.append(Sensor(key, planes_of(part), part) if "picture" in part else Sensor(key, shape))
    return sensors


def _as_unity_sorts(sensor: Sensor) -> tuple[list[tuple[bool, str]], str]:
    """Sort as .NET's invariant culture does: signs, digits, then letters, whose case and accents only break ties."""
    letters = (each for each in unicodedata.normalize("NFD", sensor.key.casefold()) if not unicodedata.combining(each))
    return [(each.isalnum(), "\0" if each == "_" else each) for each in letters], sensor.key.swapcase()


class _InEngine(nn.Module):
    """Its inputs are the sensors in the order of their keys, and then one for a state."""

    def __init__(self, saved: SavedPolicy, sensors: list[Sensor]) -> None:
        super().__init__()
        self.policy, self.resize = as_python(saved), Resize(saved.spaces, saved.description["options"]["picture_size"])
        self.sensors, self.inputs = sensors, sorted(sensors, key=_as_unity_sorts)

    def observation(self, given: Sequence[Tensor]) -> Tensor:
        by_key = {sensor.key: sensor.as_columns(each) for sensor, each in zip(self.inputs, given, strict=False)}
        return self.resize(torch.cat([by_key[sensor.key] for sensor in self.sensors], 1))

    def examples(self) -> list[Tensor]:
        return [torch.ones(2, *sensor.shape) for sensor in self.inputs]


class _InUnity(_InEngine):
    """With discrete actions, a mask follows the sensors. It holds even for a policy that learnt without one."""

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved, sensors_of(spaces := saved.spaces))
        self.branches, self.options = spaces.branches, spaces.options
        self.continuous = [column for column in range(spaces.action_size) if column not in self.options]
        self.masks = [each for each in self.sensors if spaces.mask and each.key.partition("/")[0] == MASK]
        self.inputs = [each for each in self.inputs if each not in self.masks] + self.masks
        self.memory = state_size(input_shape(saved.description)[-1], saved.history) if saved.history > 1 else 0
        self.recurrent = Recurrent(nn.Identity(), self.policy, nn.Identity(), spaces.past_actions)
        self.masking = MaskedActor(nn.Identity(), spaces)

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        count = len(self.inputs) - len(self.masks)
        masks = given[count].split([each.shape[0] for each in self.masks], 1) if self.masks else ()
        observation, memories = self.observation([*given[:count], *masks]), []
        with self.policy.get_submodule("actor").register_forward_hook(
            lambda *call: self.masking.masked(call[-1], given[count]) if self.options else None
        ):
            if self.memory:  # Unity zeroes it between episodes, which is how ours begins too
                action, state = self.recurrent(observation, given[-1].reshape(-1, self.memory))
                memories.append(state.reshape(-1, 1, self.memory))
            else:
                action = self.policy(observation)
        outputs = [torch.tensor([float(each)]) for each in (MLAGENTS_VERSION, self.memory)]
        if self.continuous:
            own = action[:, self.continuous] if self.options else action
            outputs += [own, torch.tensor([float(len(self.continuous))]), own]
        if self.branches:
            chosen = torch.stack([action[:, start:stop].argmax(1) for start, stop, _ in self.branches], 1)
            outputs += [chosen, torch.tensor([[float(stop - start) for start, stop, _ in self.branches]]), chosen]
        return *outputs, *memories


class _InGodot(_InEngine):
    """Godot deals the outputs out in the order in which the actions are declared."""

    def __init__(self, saved: SavedPolicy, sensors: list[Sensor]) -> None:
        super().__init__(saved, sensors)
        self.columns = list(saved.spaces.declared_columns or range(saved.spaces.action_size))
        paths = innermost(saved.spaces.action_layout or {})
        require(
            saved.spaces.declared_columns
            or len(paths) == 1
            or not any(type(key) is str for path in paths for key in path),
            "this policy does not record the order of its action's keys. To record it: lit-tennis fit --resume RUN",
        )

    def forward(self, *given: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(self.observation(given))[:, self.columns], given[-1]


class MLAgents(Exporter):
    """This writes a file for the Model field of Unity's Behavior Parameters."""

    name, suffix, is_for_an_engine = "mlagents", ".onnx", True

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        model = _InUnity(policy)
        sensors = model.examples()[: len(model.inputs) - len(model.masks)]
        inputs = {f"obs_{number}": each for number, each in enumerate(sensors)}
        inputs |= {"action_masks": torch.ones(2, len(model.options))} if model.options else {}
        outputs: dict[str, list[Any]] = {"version_number": [1], "memory_size": [1]}
        for kind, count in (("continuous", len(model.continuous)), ("discrete", len(model.branches))):
            if count:
                outputs[f"{kind}_actions"] = ["batch", count]
                outputs[f"{kind}_action_output_shape"] = [1] if kind == "continuous" else [1, count]
                outputs[f"deterministic_{kind}_actions"] = ["batch", count]
        if model.memory:
            inputs["recurrent_in"] = torch.ones(2, 1, model.memory)
            outputs["recurrent_out"] = ["batch", 1, model.memory]
        return _onnx(model, inputs, outputs, MLAGENTS_OPSET, "Unity")


class Godot(Exporter):
    """This writes a file for Godot RL Agents."""

    name, suffix, is_for_an_engine = "godot", ".onnx", True

    def write(self, policy: SavedPolicy, description: str) -> bytes:
        spaces = policy.spaces
        require(not spaces.has_pictures, "Godot gives a model rows of numbers alone, and this policy takes pictures")
        require(policy.history == 1, "Godot keeps no memory for a model, and this policy has a history")
        require(
            abs(spaces.bounds()).max() <= 1,
            f"Godot clamps actions to [-1, 1], and this policy has {spaces}. Train it with the wrapper RescaleAction.",
        )
        has_keys = "keys" in (layout := spaces.observation_layout or {})
        is_nested = has_keys and any("parts" in part for part in layout["parts"])
        require(not is_nested, "Godot gives one row for each key, and this policy's observation has parts within a key")
        model = _InGodot(policy, sensors_of(spaces) if has_keys else [Sensor("obs", (spaces.observation_size,))])
        inputs = {sensor.key: each for sensor, each in zip(model.inputs, model.examples(), strict=True)}
        outputs: dict[str, list[Any]] = {"output": ["batch", spaces.action_size], "state_outs": ["batch"]}
        for key in inputs.keys() & {"state_ins", *outputs}:
            raise UserError(f"Godot has its own use for the name {key}, which is a key of this policy's observation")
        return _onnx(model, inputs | {"state_ins": torch.zeros(2)}, outputs, GODOT_OPSET, "Godot")


def _onnx(model: nn.Module, inputs: dict[str, Tensor], outputs: dict[str, list[Any]], opset: int, engine: str) -> bytes:
    """Export by torch's older exporter, since the newer one writes no opset below 18."""
    import onnx

    batched = [*inputs, *(name for name, shape in outputs.items() if shape[0] == "batch")]
    options: dict[str, Any] = {"input_names": [*inputs], "output_names": [*outputs], "opset_version": opset}
    options["dynamic_axes"] = {name: {0: "batch"} for name in batched}
    try:
        with replaced(torch._C, _jit_onnx_log=lambda *_: None):  # or a refusal would print the whole graph
            torch.onnx.export(model.eval(), tuple(inputs.values()), file := io.BytesIO(), dynamo=False, **options)  # type: ignore[arg-type]
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"{engine} takes ONNX of opset {opset}, which cannot hold this network: {first_line(error)}"
        ) from error
    written = onnx.load_from_string(file.getvalue())
    for output, (name, shape) in zip(written.graph.output, outputs.items(), strict=True):  # torch leaves sizes open
        output.CopyFrom(onnx.helper.make_tensor_value_info(name, output.type.tensor_type.elem_type, shape))
    onnx.helper.set_model_props(written, {ENGINE: engine})
    require(
        _acts_alike(model, content := written.SerializeToString(), inputs),
        f"{engine} takes ONNX of opset {opset}, in which this network would give other actions",
    )
    return content


@torch.no_grad()
def _acts_alike(model: nn.Module, content: bytes, examples: dict[str, Tensor]) -> bool:
    """That exporter gets some operations wrong, and says nothing. So try a batch of another size."""
    generator = torch.Generator().manual_seed(0)
    given = {name: torch.rand(5, *each.shape[1:], generator=generator) for name, each in examples.items()}
    given |= {name: given[name].round() for name in given if name.startswith(MASK)}
    found = session_of(content).run(None, {name: each.numpy() for name, each in given.items()})
    pairs = zip(map(torch.from_numpy, found), model(*given.values()), strict=True)
    # A shade may round the other way, which shows in a state and hardly in an action.
    return all(torch.allclose(*pair, rtol=0.01, atol=0.01) for pair in pairs if pair[0].ndim < 3)
