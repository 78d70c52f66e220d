"""What a file format must provide, and what the formats that hold a traced graph share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from lit_tennis.core.describe import is_imported
from lit_tennis.policy.ensemble import AnyPolicy, make_policy, members_of
from lit_tennis.policy.networks import MLP, Network
from lit_tennis.policy.remembering import Recurrent, state_of, state_size
from lit_tennis.policy.saving import Act, Description, SavedPolicy, input_shape, is_same_actor, probe, rebuild

DESCRIPTION = "description.json"
RECORDED_ROWS = 7919  # a prime, so that a size which depends on the batch can be told from any other


class Exporter(ABC):
    """A file format. Defining a subclass is enough to make `export` and a policy's `save` offer it."""

    name: str
    suffix: str

    @abstractmethod
    def write(self, policy: SavedPolicy, description: str) -> bytes:
        """`description` is JSON, for the file to carry."""


def traced(saved: SavedPolicy) -> tuple[torch.export.ExportedProgram, tuple[Any, ...]]:
    """For a batch of any size, with the shapes that say so. With a history it also takes and gives a state."""
    policy: nn.Module = _as_python(saved)
    *rows, size = input_shape(saved.description)
    example = [torch.ones(2, *rows, size)]
    if saved.history > 1:
        policy, example = Recurrent(policy).eval(), [*example, torch.ones(2, *rows, state_size(size, saved.history))]
    any_batch = ({0: torch.export.Dim("batch")},) * len(example)
    program = torch.export.export(policy, tuple(example), dynamic_shapes=any_batch)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the folders of the machine that exported
    return program, any_batch


def as_act(run: Callable[..., np.ndarray], description: Description) -> Act:
    """From a traced graph's action, for which it takes exactly one batch axis."""
    shape, history = input_shape(description), description["options"]["history"]

    def act(observation: np.ndarray) -> np.ndarray:
        frames = observation.reshape(-1, *shape, history)
        state = [state_of(torch.from_numpy(frames[..., 1:])).numpy()] if history > 1 else []
        return run(np.ascontiguousarray(frames[..., 0]), *state).reshape(*observation.shape[:-1], -1)

    return act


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
