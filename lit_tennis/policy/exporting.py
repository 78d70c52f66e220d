"""From a saved policy to any format, even where the class of its network cannot be imported."""

import io
import json
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, fx, nn

from lit_tennis.core.describe import describe, is_imported
from lit_tennis.core.errors import UserError, require
from lit_tennis.policy.ensemble import make_policy, members_of
from lit_tennis.policy.networks import MLP, Network
from lit_tennis.policy.saving import DESCRIPTION, Format, SavedPolicy, as_function, quietly, serialise, serialise_policy

FORMATS: dict[str, Format] = {".pt": "torchscript", ".onnx": "onnx", ".pt2": "pt2"}
RECORDED_ROWS = 7919  # a prime, so that a size which depends on the batch can be told from any other


def export(saved: SavedPolicy, format: Format) -> bytes:
    description = saved.description
    if saved.weights and is_imported(description["network"], Network):
        return serialise(description, saved.weights, format)
    if saved.script is None:
        raise UserError("this policy has no network that can be exported: name a run, a checkpoint or a policy.pt")
    with quietly():
        if format == "torchscript":
            torch.jit.save(saved.script, buffer := io.BytesIO(), _extra_files={DESCRIPTION: json.dumps(description)})
            return buffer.getvalue()
        with torch.random.fork_rng(devices=[]):
            policy = make_policy(saved.spaces, MLP(hidden=()), **description["options"])
        for member, script in zip(members_of(policy), members_of(saved.script), strict=True):
            member.load_state_dict({k: v for k, v in script.state_dict().items() if not k.startswith("actor.")}, False)
            member.actor = _Unscripted(script.actor, member.observation_size)
    return serialise_policy(policy.eval(), description, format)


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
