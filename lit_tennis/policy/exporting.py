"""From a saved policy to any format, even where the class of its network cannot be imported."""

import io
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn

from lit_tennis.core.describe import describe, is_imported
from lit_tennis.core.errors import UserError, require
from lit_tennis.policy.ensemble import AnyPolicy, make_policy, members_of
from lit_tennis.policy.networks import MLP, Network
from lit_tennis.policy.saving import (
    DESCRIPTION,
    Description,
    Format,
    SavedPolicy,
    as_function,
    input_shape,
    is_same_actor,
    onnx_checksum,
    probe,
    quietly,
    rebuild,
)

FORMATS: dict[str, Format] = {".pt": "torchscript", ".onnx": "onnx", ".pt2": "pt2"}
RECORDED_ROWS = 7919  # a prime, so that a size which depends on the batch can be told from any other
# Exports are passed around. A task's other arguments, such as its options or a build's path, may be secret.
SHAREABLE = {"id", "courts", "solved_score", "one_at_a_time", "teams", "state", "feed_chance"}
SHAREABLE |= {"behaviour", "agents", "scoring", "roll_call_steps"}


def format_of(path: Path) -> Format:
    return FORMATS.get(path.suffix.lower(), "torchscript")


def export(saved: SavedPolicy, format: Format) -> bytes:
    if saved.script is None:
        raise UserError("this policy has no network that can be exported: name a run, a checkpoint or a policy.pt")
    buffer, text = io.BytesIO(), json.dumps(_shareable(saved.description))
    with quietly():
        if format == "torchscript":
            torch.jit.save(saved.script, buffer, _extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        example, any_batch = (torch.ones(2, *input_shape(saved.description)),), ({0: torch.export.Dim("batch")},)
        program = torch.export.export(_as_python(saved), example, dynamic_shapes=any_batch)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the folders of the machine that exported
        if format == "pt2":
            torch.export.save(program, buffer, extra_files={DESCRIPTION: text})
            return buffer.getvalue()
        onnx = torch.onnx.export(program, dynamic_shapes=any_batch, output_names=["action"], verbose=False)
    assert onnx is not None
    onnx.model.metadata_props[DESCRIPTION] = text
    content = onnx.model_proto.SerializeToString()
    return content + onnx_checksum(content)


def _shareable(description: Description) -> Description:
    """With what playing needs, and a note of whether the task had more."""
    task, arguments = description["task"], description["task"]["init_args"]
    kept = {key: value for key, value in arguments.items() if key in SHAREABLE}
    if ":" in str(kept.get("id")):
        kept["id"] = Path(kept["id"]).name  # the module may have been named by its path
    shaping = ("options", "wrappers", "parameters") if task["class_path"].startswith("lit_tennis.") else arguments
    lacks_options = description.get("lacks_options") or any(arguments.get(key) for key in set(shaping) - set(kept))
    return description | {"task": task | {"init_args": kept}, "lacks_options": lacks_options}


def _as_python(saved: SavedPolicy) -> AnyPolicy:
    """The script is the policy that learnt. A network that is built anew stands in only if it acts the same."""
    if saved.weights and is_imported(saved.description["network"], Network):
        with suppress(TypeError, RuntimeError):  # its arguments were not plain data, or its weights do not fit
            policy = rebuild(saved.description, saved.weights)
            if is_same_actor(probe(saved.script), probe(policy)):
                return policy
    with torch.random.fork_rng(devices=[]):
        policy = make_policy(saved.spaces, MLP(hidden=()), **saved.description["options"])
    for member, script in zip(members_of(policy), members_of(saved.script), strict=True):
        member.load_state_dict({k: v for k, v in script.state_dict().items() if not k.startswith("actor.")}, False)
        member.actor = _Unscripted(script.actor, member.observation_size)
    return policy.eval()


def members(saved: SavedPolicy) -> dict[str, SavedPolicy]:
    """An ensemble's policies, each to be played or exported alone."""
    if saved.script is None:
        raise UserError("this file cannot be taken apart: name a run, a checkpoint or a policy.pt")
    alone = {}
    for (name, seats), script in zip(saved.groups.items(), members_of(saved.script), strict=True):
        description = saved.description | describe(asdict(saved.spaces.seats[seats[0]].spaces))
        alone[name] = SavedPolicy(as_function(script), description, script.state_dict(), script)
    return alone


def member_for(saved: SavedPolicy, agent: str) -> SavedPolicy:
    """By the name of an agent, or of the kind that it plays."""
    groups = saved.groups
    owners = {saved.spaces.seats[seat].name: name for name, seats in groups.items() for seat in seats}
    owners |= {name: name for name in groups}
    require(agent in owners, f"--agent: this policy plays {', '.join(owners) or 'a single agent'}, and not {agent}")
    return members(saved)[owners[agent]] if saved.is_ensemble else saved


class _Unscripted(nn.Module):
    """The exporters cannot read TorchScript, but they can read a record of its operations, replayed for any batch."""

    def __init__(self, actor: Any, size: int) -> None:
        from torch.fx.experimental.proxy_tensor import make_fx

        super().__init__()
        with torch.no_grad(), torch.jit.optimized_execution(False):
            self.record = make_fx(lambda rows: actor(rows))(torch.ones(RECORDED_ROWS, size))

    def forward(self, rows: Tensor) -> Tensor:
        def resized(value: Any) -> Any:
            is_of_the_batch = type(value) is int and value > 0 and value % RECORDED_ROWS == 0
            return value // RECORDED_ROWS * rows.shape[0] if is_of_the_batch else value

        class Replay(fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                return target(*fx.node.map_aggregate(args, resized), **kwargs)

        return Replay(self.record).run(rows)
