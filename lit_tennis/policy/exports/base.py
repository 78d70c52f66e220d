"""What a file format must provide, and what the formats that hold a traced graph share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from lit_tennis.core.describe import is_imported
from lit_tennis.core.errors import UserError
from lit_tennis.core.layouts import box
from lit_tennis.policy.cameras import PictureEncoder
from lit_tennis.policy.frame_stack import Recurrent, Stateless, state_of, state_size
from lit_tennis.policy.heads import ActionHead, TaskAction, task_action
from lit_tennis.policy.multi_agent import AnyPolicy, make_policy, members_of
from lit_tennis.policy.networks import MLP, Network
from lit_tennis.policy.resize import Preprocess, shrinking
from lit_tennis.policy.saving import (
    Act,
    Description,
    SavedPolicy,
    cameras_of,
    input_shape,
    is_same_actor,
    probe,
    rebuild,
    spaces_of,
)

DESCRIPTION, ENGINE = "description.json", "engine"  # keys of what a file says about itself
# Primes, so that a size which depends on the batch can be told from any other.
RECORDED_ROWS, RECORDED_PICTURES = 7919, 37


class Exporter(ABC):
    """This is a file format. Defining a subclass is enough to make `export` and a policy's `save` offer it."""

    name: str
    suffix: str
    is_for_an_engine = False
    """This says whether a file holds just one of a team's policies, and is never chosen by its ending."""

    @abstractmethod
    def write(self, policy: SavedPolicy, description: str) -> bytes:
        """`description` is JSON, for the file to carry."""


def preprocessing_of(description: Description) -> nn.Module:
    spaces = spaces_of(description)
    return Preprocess(spaces, description["options"]["picture_size"]) if spaces.has_pictures else nn.Identity()


def example_input(description: Description, rows: int) -> np.ndarray:
    """Return a batch as a file takes it: flat float32 rows, or a lone picture in its own shape and type."""
    spaces = spaces_of(description)
    own = spaces.pictures.get(()) or box(spaces.observation_size)
    shape = (rows, *input_shape(description)[:-1], *own["shape"])
    return np.ones(shape, np.uint8 if own["dtype"] == "uint8" else np.float32)


def traced(saved: SavedPolicy) -> tuple[torch.export.ExportedProgram, tuple[Any, ...]]:
    """Trace a policy for a batch of any size. With a history it also takes and gives a state."""
    policy: nn.Module = as_python(saved)
    (*rows, size), preprocess = input_shape(saved.description), preprocessing_of(saved.description)
    example = [torch.from_numpy(example_input(saved.description, rows=2))]
    if saved.history > 1:
        policy = Recurrent(preprocess, policy, task_action(saved.spaces), saved.spaces.past_actions).eval()
        example.append(torch.ones(2, *rows, state_size(size, saved.history)))
    elif saved.spaces.has_pictures or not saved.spaces.is_continuous:
        policy = Stateless(preprocess, policy, task_action(saved.spaces)).eval()
    any_batch = ({0: torch.export.Dim("batch")},) * len(example)
    program = torch.export.export(policy, tuple(example), dynamic_shapes=any_batch)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names the folders of the machine that exported
    return program, any_batch


def as_act(run: Callable[..., np.ndarray], description: Description) -> Act:
    """Return a function that acts through a traced graph, which takes exactly one batch axis."""
    spaces, options, example = spaces_of(description), description["options"], example_input(description, rows=1)
    shape, history = (*input_shape(description)[:-1], spaces.observation_size + spaces.past_actions), options["history"]
    shrink = shrinking(spaces, options["picture_size"])
    inverse = np.asarray if spaces.is_continuous else TaskAction(spaces).inverse

    def act(observation: np.ndarray) -> np.ndarray:
        frames = observation.reshape(-1, *shape, history)
        older = [shrink(frames[..., age]) for age in range(1, history)]
        state = [state_of(torch.from_numpy(np.stack(older, -1))).numpy()] if older else []
        newest = np.ascontiguousarray(frames[..., : spaces.observation_size, 0], example.dtype).reshape(
            -1, *example.shape[1:]
        )
        return inverse(run(newest, *state).reshape(*observation.shape[:-1], -1))

    return act


def as_python(saved: SavedPolicy) -> AnyPolicy:
    """Return a policy in Python that acts as the script does. A rebuilt network stands in only if it acts the same."""
    bases: dict[str, type] = {"network": Network, "encoder": PictureEncoder, "head": ActionHead}
    is_known = all(is_imported(saved.description[key], base) for key, base in bases.items() if saved.description[key])
    if saved.weights and is_known:
        with suppress(TypeError, RuntimeError, UserError):  # its arguments were not plain, or its weights do not fit
            policy = rebuild(saved.description, saved.weights)
            if is_same_actor(probe(saved.script), probe(policy)):
                return policy
    with torch.random.fork_rng(devices=[]):
        policy = make_policy(saved.spaces, MLP(hidden=()), **saved.description["options"])
    for member, script in zip(members_of(policy), members_of(saved.script), strict=True):
        member.actor = _Unscripted(script.actor, RECORDED_ROWS, member.actor_inputs)
        if saved.description["head"]:
            member.head = _Unscripted(script.head, RECORDED_ROWS, script.outputs)
        for camera, theirs in zip(member.cameras, cameras_of(script), strict=True):
            camera.encoder = _Unscripted(theirs.encoder, RECORDED_PICTURES, *camera.shape)
        member.load_state_dict(script.state_dict(), strict=False)
    return policy.eval()


class _Unscripted(nn.Module):
    """The exporters cannot read TorchScript, but they can read a record of its operations, replayed for any batch."""

    def __init__(self, layers: Any, *shape: int) -> None:
        from torch.fx.experimental.proxy_tensor import make_fx

        super().__init__()
        with torch.no_grad(), torch.jit.optimized_execution(False):
            self.record = make_fx(lambda rows: layers(rows))(torch.ones(shape))
        self.rows = shape[0]

    def forward(self, rows: Tensor) -> Tensor:
        def resized(value: Any) -> Any:
            is_of_the_batch = type(value) is int and value > 0 and value % self.rows == 0
            return value // self.rows * rows.shape[0] if is_of_the_batch else value

        class Replay(fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                return target(*fx.node.map_aggregate(args, resized), **kwargs)

        return Replay(self.record).run(rows)
