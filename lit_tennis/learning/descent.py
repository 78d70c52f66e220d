"""One step downhill: a gradient, its mean over the ranks, and the optimiser's step."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor

from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.gradients import Eager, Gradient, Replayable, Traced
from lit_tennis.learning.guard import Guard
from lit_tennis.learning.objectives import ActorObjective, CriticObjective, Objective
from lit_tennis.learning.weights import FlatWeights


class Owner(NamedTuple):
    """Each parameter belongs to just one."""

    weights: FlatWeights
    optimiser: LightningOptimizer


class Descent:
    """Of one objective, with the terms that others add to it."""

    def __init__(self, learner: Any, terms: dict[Objective, Owner | None], guard: Guard, is_ours: bool) -> None:
        """The first term is its own objective. Only ours, with no term added, is compiled."""
        self.learner, self.terms, self.guard, self.objective = learner, terms, guard, next(iter(terms))
        self.owners, self.ranks = list(filter(None, terms.values())), Ranks(learner.trainer.strategy)
        self.latest: tuple[Tensor, ...] = ()
        self.losses: dict[Objective, Tensor] = {}
        self.eager = Eager(self._values, [owner.weights for owner in self.owners], learner.manual_backward)
        self.replay: Gradient = self.eager
        """What this uses while the guard allows."""
        self._plain = Replayable(self._values, self.owners[0].weights, guard.tracing)
        self.replayable: Gradient = self._plain
        """What a whole round traces or captures."""
        self._may_compile = is_ours and len(terms) == 1 and learner.compiles and bool(self.owners[0].weights.trainable)

    def compile(self) -> None:
        """The gradient alone, for a round that is not made in one compiled call."""
        if self._may_compile and self.guard.allows_replay:
            is_captured = self.learner.cuda_graphs and self.learner.device.type == "cuda"
            stand_in, state = self._plain if is_captured else self.eager, self.learner.agent.layer_state
            self.replay = self.replayable = Traced(stand_in, self._plain, self.guard.example, state)
            self._may_compile = False
            self.guard.settle()

    def __call__(self, batch: Batch) -> None:
        if self.guard.is_within_rounds:
            self.guard.check(batch)
        for weights in self.eager.weights:
            weights.link_gradients()
        self.latest = (self.replay if self.guard.allows_replay else self.eager)(batch)
        for term, owner in self.terms.items():
            if owner and owner.weights.trainable and (term is self.objective or term.is_due(self.learner)):
                self.ranks.average_([owner.weights.gradient])
                owner.optimiser.step()

    def _values(self, batch: Batch) -> tuple[Tensor, ...]:
        is_the_actors = isinstance(self.objective, ActorObjective) and len(self.terms) == 1
        learns = isinstance(self.objective, CriticObjective)
        batch = self.learner.agent.with_features(batch, learns=learns, looks_ahead=not is_the_actors)
        loss, *rest = self.objective.values(self.learner, batch)
        for term in list(self.terms)[1:]:
            if term.is_due(self.learner):
                added = term.loss(self.learner, batch)
                loss, self.losses[term] = loss + added, added.detach()
        return loss, *rest


def descents_of(learner: Any, owners: list[Owner], guard: Guard) -> list[Descent]:
    """The critics', the actor's, and then those of the user's objectives that stand alone."""
    actor, critics, *others = owners
    agent = learner.agent
    theirs = dict.fromkeys(agent.objectives) | dict(zip(agent.objective_weights, others, strict=True))

    def added_to(name: str | None) -> dict[Objective, Owner | None]:
        return {objective: owner for objective, owner in theirs.items() if objective.adds_to == name}

    return [
        Descent(learner, {CriticObjective(): critics, **added_to("critics")}, guard, is_ours=True),
        Descent(learner, {ActorObjective(): actor, **added_to("actor")}, guard, is_ours=True),
        *(Descent(learner, {each: owner}, guard, is_ours=False) for each, owner in added_to(None).items()),
    ]


@contextmanager
def updating(ranks: Ranks) -> Iterator[None]:
    """Dead units' Adam moments, and a confident critic's probabilities, decay into numbers that a CPU is slow at."""
    was_flushing = sys.float_info.min / 2 == 0  # torch has no call that says
    torch.set_flush_denormal(True)
    try:
        with ranks.without_ddp_reducer():
            yield
    finally:
        torch.set_flush_denormal(was_flushing)
