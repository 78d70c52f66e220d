"""The flat rows that the networks read in an update, and how a sample's named parts become them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import FEATURES, MASK
from lit_tennis.core.ranks import Ranks
from lit_tennis.core.spaces import PAST_ACTIONS, STATE, Part, Spaces, parts_of
from lit_tennis.experience.replay.views import Rows
from lit_tennis.learning.images import ImageInput
from lit_tennis.learning.teams import JointRows
from lit_tennis.policy.encoder import Encoder
from lit_tennis.policy.normaliser import FixedStatistics, Normaliser, Statistics
from lit_tennis.policy.saving import cameras_of


class Input(NamedTuple):
    """These are some parts of one agent's observation, which share a normaliser."""

    places: dict[str, int]
    """This gives each part with the agent's place among those that have it."""
    normaliser: Normaliser
    agent: int | None
    """The normaliser learns from this agent's rows, or else from everyone's."""
    encoder: Encoder | None = None
    """This is the policy's own, which it acts through. Parts that only the critics see have none."""

    mask: Sequence[str] = ()
    """These parts are its action mask, which the actor also needs as it is."""

    def unnormalised(self, observation: dict[str, Tensor]) -> Tensor:
        history = self.encoder.history if self.encoder else 1
        frames = [observation[name][:, place, :history].float() for name, place in self.places.items()]
        stack = (torch.cat(frames, -1) if len(frames) > 1 else frames[0]).mT.flatten(1)
        return self.encoder.prepared(stack) if self.encoder else stack


class RowLayout:
    """For each agent that it shows, a row has what the policy sees, and then what only the critics do.

    A joint row then says who is in play, and whose it is. The features of pictures are learnt, so their columns are
    left empty until an update fills them.
    """

    def __init__(self, spaces: Spaces, encoders: Sequence[Encoder], critic_only: Sequence[str], is_joint: bool) -> None:
        """The spaces have shrunken pictures, and there is an encoder for each agent that a row shows."""
        parts, hidden_sizes, column = parts_of(spaces), [], 0
        self.inputs: list[Input] = []
        self.images: list[ImageInput] = []
        self.hidden: dict[object, Normaliser] = {}  # one for all of a policy's agents, or it would hide how they differ
        for agent, encoder in enumerate(encoders):
            owner = agent if is_joint else None
            seen, hidden = (places_of(parts, agent, critic_only, among=among) for among in (False, True))
            require(not any(parts[name].picture for name in hidden), "model.critic_only cannot name a picture")
            pictures = [(name, seen.pop(name)) for name in list(seen) if parts[name].picture]
            seen |= {PAST_ACTIONS: agent} if spaces.past_actions else {}
            mask = list(places_of(parts, agent, [MASK], among=True)) if spaces.by_agent[agent].mask else []
            self.inputs.append(Input(seen, encoder.normaliser, owner, encoder, mask))
            for number, (picture, camera) in enumerate(zip(pictures, cameras_of(encoder), strict=True)):
                self.images.append(
                    ImageInput(*picture, camera, column + len(encoder.normaliser.mean) + FEATURES * number)
                )
            hidden_sizes.append(sum(parts[name].size for name in hidden))
            column += encoder.actor_inputs + hidden_sizes[-1]
            if hidden:
                normaliser = self.hidden.setdefault((encoder, *hidden), Normaliser(hidden_sizes[-1]))
                self.inputs.append(Input(hidden, normaliser, owner))
        self.state_normaliser = Normaliser(spaces.state_size) if spaces.state_size else None
        if self.state_normaliser:
            self.inputs.append(Input({STATE: 0}, self.state_normaliser, None))
        self.normalisers = list(dict.fromkeys(each.normaliser for each in self.inputs if each.places))
        stacked = spaces.without(critic_only).stacked(encoders[0].history)
        self.joint = JointRows(stacked, hidden_sizes) if is_joint else None
        wider = replace(stacked, observation_size=stacked.observation_size + hidden_sizes[0], observation_layout=None)
        self.spaces = self.joint.spaces if self.joint else wider if hidden_sizes[0] else stacked
        self._has_statistics: set[Normaliser] = set()

    def observation(self, parts: dict[str, Tensor], in_play: Tensor, agent: Tensor) -> Tensor:
        columns = []
        for each in self.inputs:
            columns += [each.normaliser(each.unnormalised(parts))] if each.places else []
            if each.encoder and each.encoder.cameras:
                columns.append(torch.zeros(len(agent), FEATURES * len(each.encoder.cameras), device=agent.device))
            columns += [(parts[name][:, each.places[name], 0] != 0).float() for name in each.mask]
        if self.joint:
            columns += [in_play[:, : self.joint.agents].float(), agent[:, None].float()]
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    def action(self, by_agent: Tensor) -> Tensor:
        if not self.joint:
            return by_agent[:, 0]
        return torch.cat([by_agent[:, agent, : own.stop - own.start] for agent, own in enumerate(self.joint.acted)], 1)

    def update_statistics(self, new_rows: Callable[[], Rows], statistics: Statistics | None, ranks: Ranks) -> None:
        """Let each normaliser and camera learn from what its own agents have just seen."""
        running = None if isinstance(statistics, FixedStatistics) else statistics
        if not (running or self.images):
            return
        rows = new_rows()
        for normaliser in self.normalisers if running else ():
            own = [each for each in self.inputs if each.normaliser is normaliser]
            chosen = (slice(None) if each.agent is None else rows["seat"] == each.agent for each in own)
            seen = torch.cat([each.unnormalised(rows["observation"])[at] for each, at in zip(own, chosen, strict=True)])
            if running and ranks.any(len(seen) > 0):
                if normaliser not in self._has_statistics:  # to read its count in every round would make a GPU wait
                    running.begin(normaliser, seen, ranks.sum)
                    self._has_statistics.add(normaliser)
                running.update(normaliser, seen, ranks.sum)
        for image in self.images:
            if ranks.any(len(frames := image.frames(rows["observation"])) > 0):
                image.camera.observe(frames, ranks.sum)


def places_of(parts: dict[str, Part], agent: int, keys: Collection[str], *, among: bool) -> dict[str, int]:
    """Return the parts of an agent that are `among` those with these keys, or else those that are not."""
    return {
        name: part.rows.index(agent)
        for name, part in parts.items()
        if agent in part.rows and bool(part.path and part.path[0] in keys) == among
    }
