"""A run's checkpoints: how Lightning reads and writes them, and starting a new run from one."""

import re
import warnings
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from lit_tennis.core.changes import first_change
from lit_tennis.core.describe import class_path
from lit_tennis.core.errors import UserError, require
from lit_tennis.envs import Absent
from lit_tennis.learning import Learner
from lit_tennis.learning.checkpoints import (
    has_same_support,
    read_checkpoint,
    require_same_shapes,
    shapes,
    write_checkpoint,
)
from lit_tennis.learning.networks import Networks
from lit_tennis.policy.exporting import load_exported
from lit_tennis.policy.multi_agent import MultiAgentPolicy
from lit_tennis.policy.saving import spaces_of
from lit_tennis.runs.files import is_checkpoint

CRITICS_HEAD_START = 500  # updates. Critics that know nothing would undo what a trained actor has learnt.


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Origin:
    """This is the checkpoint or policy that `--init` names."""

    def __init__(self, path: Path) -> None:
        self.checkpoint = read_checkpoint(path) if is_checkpoint(path) else None
        if self.checkpoint:
            self.description, self.weights = self.checkpoint["policy_description"], self.checkpoint["policy"]
        else:
            policy = load_exported(path)
            require(policy.weights, f"--init: {path} has no weights to train. Name a run, a checkpoint or a policy.pt.")
            self.description, self.weights = policy.description, policy.weights
        self.spaces = spaces_of(self.description)
        self.has_relative_goals = self.description["options"]["relative_goals"]
        self.order = spaces_of(self.checkpoint["spaces"]) if self.checkpoint else self.spaces

    def hand_over(self, learner: Learner) -> None:
        """Its actor and normaliser, and its critics if they predict the same thing in the same way."""
        networks = learner.networks
        require_same_shapes(self.weights, learner.policy)
        self._require_same_meaning(networks)

        own = {key: value.clone() for key, value in learner.state_dict().items()}
        if has_critics := self._has_critics_for(learner, own):
            assert self.checkpoint
            learner.load_state_dict(_without_objectives(self.checkpoint["state_dict"]), strict=False)
        else:
            warnings.warn("The other run's critics are missing or do not suit, so these start afresh.", stacklevel=1)
        # The bounds are this task's, and the scale of rewards is measured anew.
        kept = {key: own[key] for key in own if re.search(r"\.(action_centre|action_radius|return_scale\.\w+)$", key)}
        learner.load_state_dict({f"networks.policy.{key}": value for key, value in self.weights.items()} | kept, False)
        if not has_critics:
            networks.target_actor.load_state_dict(networks.actor.state_dict())
            networks.actor_waits = CRITICS_HEAD_START

        for member in networks.members if learner.normalise else ():
            learner.normalise.inherit(member.normaliser)  # type: ignore[union-attr]
        networks.inherited = True

    def _require_same_meaning(self, networks: Networks) -> None:
        """Weights of the same shapes may still be for other inputs, or for another function of them."""
        has_same_agents = (
            not isinstance(networks.policy, MultiAgentPolicy) or self.spaces.names == networks.spaces.names
        )
        require(
            has_same_agents
            and self.spaces.has_parts_of(networks.live.spaces)
            and self.spaces.has_order_of(networks.live.spaces),
            f"--init: the agents or inputs differ. That run has {self.spaces}, and this has {networks.live.spaces}",
        )
        theirs, ours = (
            {"model": {key: each[key] for key in ("network", "encoder", "head")}}
            for each in (self.description, networks.live.description)
        )
        if change := first_change(theirs, ours, r"model\.(encoder|head|network(?!\.(actor_)?hidden$))"):
            raise UserError("--init: the other run's weights need {} to be {}, and not {}.".format(*change))

    def _has_critics_for(self, learner: Learner, own: dict[str, Tensor]) -> bool:
        theirs, ours = self.description, learner.networks.live.description
        names = [(each["task"]["class_path"], each["task"]["init_args"].get("id")) for each in (theirs, ours)]
        is_same_game = (
            theirs["game"]
            and theirs["game"] == ours["game"]
            and self.spaces.has_rivals == learner.networks.spaces.has_rivals
        )
        return bool(
            self.checkpoint
            and (names[0] == names[1] or is_same_game or names[0][0] == class_path(Absent))
            and has_same_support(self.checkpoint, learner.algorithm)
            and shapes(_without_objectives(self.checkpoint["state_dict"])) == shapes(_without_objectives(own))
        )


def _without_objectives(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in state.items() if not key.startswith("networks.objectives.")}
