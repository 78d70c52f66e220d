"""From the actor's outputs to its action, in any action space."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lit_tennis.core.describe import Described
from lit_tennis.core.spaces import Spaces

MASKED = -1e4
TEMPERATURE = 2.0  # the deviation of the noise that is added to the outputs, to draw an option for comparison


class ActionHead(Described, nn.Module):
    """It gives the action that is played, exported and shown to the critics, within [-1, 1]. It has no weights."""

    def __init__(self) -> None:
        super().__init__()
        self.explores = False
        """This is true in the copy that collects experience, where a stochastic head should sample."""

    def build(self, spaces: Spaces) -> int:
        """Prepare for a task, and return how many outputs the actor must give."""
        return spaces.action_size

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def relaxed(self, outputs: Tensor) -> Tensor:
        """Return the action through whose gradient the actor climbs the critics."""
        return self(outputs)

    def penalty(self, outputs: Tensor) -> Tensor:
        """Return what `model.action_penalty` weighs, to keep the outputs from saturating."""
        return outputs.square().mean()

    def distance(self, outputs: Tensor, action: Tensor) -> Tensor:
        """Return each row's squared distance from an action, for behaviour cloning."""
        return (self(outputs) - action).square().mean(-1)

    def target_noise(self, white_noise: Tensor) -> Tensor:
        """Return the noise for target policy smoothing, with zeros for any action that cannot take it."""
        return white_noise


class DiscreteHead(ActionHead):
    """It takes each branch's best option as a one-hot, and rounds whole numbers. Other actions get the tanh.

    The critics see the one-hot. It has no gradient, so the actor learns a branch by comparing the values of options.
    """

    half_ranges: Tensor
    """Each whole number has half its range here, and every other column has 0."""
    ranks: Tensor
    is_option: Tensor
    owners: Tensor
    """Each column has the index of its agent here."""

    def __init__(self, agents: Sequence[Spaces]) -> None:
        """It is given the outputs for all of these agents, side by side."""
        super().__init__()
        self.spans: list[tuple[int, int, bool]] = []  # each with whether it is a branch
        offset = done = 0
        for own in agents:
            for start, stop, _ in own.branches:
                self.spans += [(done, offset + start, False), (offset + start, done := offset + stop, True)]
            offset += own.action_size
        self.spans = [span for span in (*self.spans, (done, offset, False)) if span[0] < span[1]]
        halves = np.concatenate([np.diff(own.bounds(), axis=0)[0] / 2 * own.integers for own in agents])
        is_option = np.concatenate([np.isin(range(own.action_size), own.options) for own in agents])
        owners = np.repeat(range(len(agents)), [own.action_size for own in agents])
        columns = {"half_ranges": halves, "ranks": np.arange(offset, 0, -1), "is_option": is_option, "owners": owners}
        for name, values in columns.items():
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        parts = []
        for start, stop, is_branch in self.spans:
            own, half = outputs[:, start:stop], self.half_ranges[start:stop]
            if is_branch:  # of equal options the first wins
                best = (own >= own.amax(1, keepdim=True)).float() * self.ranks[start:stop]
                parts.append(2 * (best >= best.amax(1, keepdim=True)).float() - 1)
            else:
                rounded = ((own.tanh() + 1) * half + 0.5).floor() / half.clamp(min=0.5) - 1
                parts.append(torch.where(half > 0, rounded, own.tanh()))
        return torch.cat(parts, 1)

    def relaxed(self, outputs: Tensor) -> Tensor:
        chosen = self(outputs.detach())
        return (
            chosen if all(span[2] for span in self.spans) else torch.where(self.is_option > 0, chosen, outputs.tanh())
        )

    def alternative(self, outputs: Tensor, white_noise: Tensor, agent: Tensor | None) -> Tensor:
        """Return the actor's action with a random allowed option in each branch, or in each of one agent's.

        The draw favours options with high outputs. Among many options, a uniform one would seldom be a close rival.
        """
        is_drawn = (
            self.is_option * (outputs > MASKED / 2).float() * (1 if agent is None else (self.owners == agent).float())
        )
        return self.relaxed(torch.where(is_drawn > 0, outputs + TEMPERATURE * white_noise, outputs))

    def distance(self, outputs: Tensor, action: Tensor) -> Tensor:
        parts = [(outputs[:, start:stop], is_branch) for start, stop, is_branch in self.spans]
        soft = torch.cat([2 * own.softmax(1) - 1 if is_branch else own.tanh() for own, is_branch in parts], 1)
        return (soft - action).square().mean(-1)

    def target_noise(self, white_noise: Tensor) -> Tensor:
        return white_noise * (self.is_option + self.half_ranges == 0).float()

    def penalty(self, outputs: Tensor) -> Tensor:
        return (outputs * (outputs > MASKED / 2).float()).square().mean()


def default_head(agents: Sequence[Spaces]) -> ActionHead:
    return ActionHead() if all(each.is_continuous for each in agents) else DiscreteHead(agents)


class MaskedActor(nn.Module):
    """This actor gives a masked option so low an output that no head takes it. A row ends with its mask."""

    placement: Tensor

    def __init__(self, actor: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.actor, self.lowest = actor, MASKED
        self.register_buffer("placement", torch.eye(spaces.action_size)[spaces.options], persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.masked(self.actor(rows), rows[:, -self.placement.shape[0] :])

    def masked(self, outputs: Tensor, allowed: Tensor) -> Tensor:
        return outputs.masked_fill((1 - allowed) @ self.placement > 0.5, self.lowest)


class TaskAction(nn.Module):
    """This turns each one-hot of a policy's action into the option's number, as the task takes it.

    The result is of integers if all actions are whole, and a lone `Discrete` action has no axis of its own.
    """

    weights: Tensor
    is_whole: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        agents = spaces.by_agent if spaces.is_padded else [spaces]
        # For each column of an action: the column of the result that it goes to, and its number if it is an option.
        self.places = np.zeros((spaces.rows if spaces.is_padded else 1, spaces.action_size), int)
        self.numbers = np.full(self.places.shape, np.nan, np.float32)
        weights, is_whole = np.zeros((*self.places.shape, spaces.action_size)), np.ones(self.places.shape, bool)
        for row, own in enumerate(agents):
            begins, columns = np.ones(own.action_size, bool), np.arange(own.action_size)
            for start, stop, first in own.branches:
                begins[start + 1 : stop], self.numbers[row, start:stop] = False, first + np.arange(stop - start)
            self.places[row, columns] = places = begins.cumsum() - 1
            weights[row, columns, places] = np.nan_to_num(self.numbers[row, columns], nan=1)
            is_whole[row, places] = own.integers | np.isin(columns, own.options)
        kept = np.s_[:] if spaces.is_padded else 0, ..., np.s_[: self.places.max() + 1]
        self.register_buffer("weights", torch.from_numpy(weights[kept]).float(), persistent=False)
        self.register_buffer("is_whole", torch.from_numpy(is_whole[kept]), persistent=False)
        self.all_whole = bool(self.is_whole.all())
        self.is_scalar = all((own.action_layout or {}).get("type") == "Discrete" for own in agents)

    def forward(self, action: Tensor) -> Tensor:
        result = (action.unsqueeze(-1) * self.weights).sum(-2)
        result = result.round().long() if self.all_whole else torch.where(self.is_whole, result.round(), result)
        return result.squeeze(-1) if self.is_scalar else result

    def inverse(self, result: np.ndarray) -> np.ndarray:
        """Return the policy's own actions, from results that have their last axis."""
        places = self.places if self.weights.ndim == 3 else self.places[0]
        values = np.take_along_axis(result, np.broadcast_to(places, (*result.shape[:-1], places.shape[-1])), -1)
        numbers = self.numbers.reshape(places.shape)
        return np.where(np.isnan(numbers), values, values == numbers).astype(np.float32)


def task_action(spaces: Spaces) -> nn.Module:
    return nn.Identity() if spaces.is_continuous else TaskAction(spaces)
