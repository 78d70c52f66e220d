"""A policy apart from its learner, with the description of its inputs and actions that every file carries."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tennis.core.describe import describe, restore
from lit_tennis.core.errors import require
from lit_tennis.core.layouts import PICTURE_SIZE, columns_of
from lit_tennis.core.migrations import FORMAT_VERSION
from lit_tennis.core.process_state import logging_from
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.policy.cameras import PictureEncoder
from lit_tennis.policy.heads import ActionHead
from lit_tennis.policy.multi_agent import AnyPolicy, is_multi_agent, make_policy, members_of, policy_groups
from lit_tennis.policy.networks import Network
from lit_tennis.policy.policy import frozen_copy

Act = Callable[[np.ndarray], np.ndarray]
Description = dict[str, Any]


@dataclass
class SavedPolicy:
    """This is a policy read from a file, ready to play."""

    act: Act
    """It takes pictures that were shrunk, and with a history it takes stacks."""
    description: Description
    weights: dict[str, Tensor] | None = None
    """This is what `rebuild` needs, where the format keeps it."""
    script: Any = None
    """This is the TorchScript module, if there is one."""
    is_trusted: bool = False
    """This says whether the user named it as a run, and not as a file. Only then may its task be imported."""
    shrinks_itself: bool = False
    """This says whether `act` takes the task's own pictures, as a traced graph does."""

    @property
    def spaces(self) -> Spaces:
        return spaces_of(self.description)

    @property
    def is_multi_agent(self) -> bool:
        return is_multi_agent(self.spaces, self.description["options"]["policy_per"])

    @property
    def groups(self) -> dict[str, list[int]]:
        """Return the agents that each of its policies plays."""
        return policy_groups(self.spaces, self.description["options"]["policy_per"])

    @property
    def history(self) -> int:
        return self.description["options"]["history"]

    @property
    def picture_size(self) -> int | None:
        """Return the size to which pictures must be shrunk for `act`."""
        return None if self.shrinks_itself else self.description["options"]["picture_size"]

    def playing(self, spaces: Spaces, name: str) -> Act:
        """Return `act` for a task's own order of agents and inputs. `name` is for the message if it does not fit."""
        own, shown = self.spaces, spaces.without(self.description["critic_only"])
        require(
            not self.is_multi_agent or sorted(own.names) == sorted(spaces.names),
            f"{name} plays the agents {', '.join(own.names)}, and this task has {', '.join(spaces.names) or 'one'}",
        )
        require(own.fits(shown), f"{name} is for another task: it has {own}, and this task has {spaces}")
        wanted, given = (each.read_as(own).shrunk(self.picture_size) for each in (shown.in_order_of(own), spaces))
        return picking(self.act, wanted, given, self.history)


def picking(act: Act, wanted: Spaces, given: Spaces, history: int) -> Act:
    """Adapt `act` to observations as they are given, of which it wants some parts, in its own order."""
    if repr(wanted) == repr(given.in_order_of(given)):
        return act
    rows = np.arange(given.rows)
    rows[: len(given.agents)] = [given.names.index(name) for name in wanted.names]
    columns = np.tile(np.arange(wanted.observation_size), (given.rows, 1))
    for row, own in enumerate(wanted.by_agent):
        if own.observation_layout and (theirs := given.by_agent[rows[row]].observation_layout):
            columns[row, : own.observation_size] = columns_of(own.observation_layout, theirs)
    acted = np.tile(given.observation_size + np.arange(given.past_actions), (given.rows, 1))
    columns = (np.hstack([columns, acted])[..., None] * history + np.arange(history)).reshape(given.rows, -1)
    return lambda observation: act(observation[..., rows[:, None], columns])[..., rows.argsort(), :]


def describe_policy(
    spaces: Spaces,
    network: Network,
    task: object,
    critic_only: Sequence[str] = (),
    encoder: PictureEncoder | None = None,
    head: ActionHead | None = None,
    **options: Any,
) -> Description:
    """`options` are the further arguments of `make_policy`."""
    options = {"policy_per": "spaces", "history": 1, "relative_goals": False, "picture_size": PICTURE_SIZE} | options
    parts = {
        "network": network,
        "encoder": encoder if spaces.has_pictures else None,
        "head": head,
        "options": options,
        "task": task,
        "critic_only": critic_only,
    }
    return describe({"format_version": FORMAT_VERSION} | asdict(spaces) | parts)


def as_function(module: Callable[[Tensor], Tensor]) -> Act:
    @torch.inference_mode()
    def act(observation: np.ndarray) -> np.ndarray:
        return module(torch.from_numpy(observation)).numpy()

    return act


def spaces_of(description: Description) -> Spaces:
    low, high = tuple(description["action_low"]), tuple(description["action_high"])
    further = {key: description[key] for key in ("game", "observation_layout", "action_layout", "state_size")}
    further["sensors"] = tuple(map(tuple, description.get("sensors", ())))
    further["past_actions"] = description.get("past_actions", 0)
    further["declared_columns"] = tuple(description.get("declared_columns", ()))
    agents = tuple(AgentSpec(**agent | {"spaces": spaces_of(agent["spaces"])}) for agent in description["agents"])
    return Spaces(description["observation_size"], low, high, description["frame_size"], agents=agents, **further)


def rebuild(description: Description, weights: dict[str, Tensor]) -> AnyPolicy:
    """Return the policy in evaluation mode, on the CPU."""
    with torch.random.fork_rng(devices=[]):
        network = restore(description["network"], Network)()  # type: ignore[type-abstract]
        encoder = description["encoder"] and restore(description["encoder"], PictureEncoder)()  # type: ignore[type-abstract]
        head = description["head"] and restore(description["head"], ActionHead)()
        policy = make_policy(spaces_of(description), network, encoder=encoder, head=head, **description["options"])
    policy.load_state_dict(weights)
    return policy.eval().requires_grad_(False)


def from_module(policy: AnyPolicy, description: Description) -> SavedPolicy:
    script = scripted(policy)
    return SavedPolicy(as_function(script), description, policy.state_dict(), script)


@torch.no_grad()
def probe(policy: AnyPolicy) -> Tensor:
    """Return what its actors make of a few fixed rows. A policy that is rebuilt must make the same of them."""
    members = members_of(policy)
    sizes = (
        each.actor_inputs if hasattr(each.actor, "placement") and not cameras_of(each) else each.observation_size
        for each in members
    )
    rows = (torch.arange(4.0 * size).sin().view(4, -1) for size in sizes)
    return torch.cat(
        [
            (each(128 + 100 * own) if cameras_of(each) else each.actor(own)).flatten()
            for each, own in zip(members, rows, strict=True)
        ]
    )


def cameras_of(member: Any) -> list[Any]:
    """Return a policy's cameras. It may be a scripted module from any release."""
    return list(member.cameras.children()) if hasattr(member, "cameras") else []


def is_same_actor(expected: Tensor | None, found: Tensor) -> bool:
    return expected is None or torch.allclose(expected, found, rtol=1e-3, atol=1e-3, equal_nan=True)


def require_same_actor(expected: Tensor | None, found: Tensor, advice: str) -> None:
    require(
        is_same_actor(expected, found),
        f"the checkpoint's arguments for model.network do not rebuild the actor that learnt. {advice}",
    )


def scripted(policy: AnyPolicy) -> torch.jit.ScriptModule:
    """Return the policy as TorchScript, which is also nearly twice as fast on a few rows."""
    with quietly():
        try:
            return torch.jit.script(policy)
        except Exception:  # the compiler has many errors for Python that it cannot read, such as a hook
            traced = frozen_copy(policy)
            for member in members_of(traced):
                member.actor = torch.jit.trace(member.actor, torch.ones(2, member.actor_inputs))
                member.head = torch.jit.trace(member.head, torch.ones(2, member.outputs))
                for camera in member.cameras:
                    camera.encoder = torch.jit.trace(camera.encoder, torch.ones(2, *camera.shape))
            return torch.jit.script(traced)


def input_shape(description: Description) -> tuple[int, ...]:
    """Return the shape of one step of a history: an observation with any pictures shrunk, and any action."""
    spaces, options = spaces_of(description), description["options"]
    size = spaces.shrunk(options["picture_size"]).observation_size + spaces.past_actions
    return (spaces.rows,) * is_multi_agent(spaces, options["policy_per"]) + (size,)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide TorchScript's warning that it is deprecated, and the ONNX exporter's list of the packages that it lacks."""
    with logging_from(logging.ERROR, "torch.onnx"), warnings.catch_warnings(action="ignore"):
        yield
