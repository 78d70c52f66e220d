"""A compiled or captured gradient stands in for the eager one only while nobody could tell the difference."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from torch.optim import Optimizer

from lit_tennis.core.compiling.compiled import go_on_eagerly
from lit_tennis.core.compiling.python import Watch, is_known, own_python
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.optimisers import FlatAdam

LOSSES = (
    "critic_target",
    "critic_loss",
    "actor_loss",
    "cloning_loss",
    "actor",
    "critics",
    "manual_backward",
    "backward",
)
STEP_HOOKS = (
    "step",
    *(f"{whose}_{when}_hooks" for whose in ("_optimizer_step", "_global_optimizer") for when in ("pre", "post")),
)
PLUGIN_STEPS = ("pre_backward", "backward", "post_backward", "optimizer_step")
BACKWARD_HOOKS = ("on_before_backward", "on_after_backward")


class Guard:
    """No Python of the user's is ever traced. Ours reads only the numbers below and the attributes of layers.

    The numbers enter a trace as tensors, so they may change. After any other change, the fit goes on eagerly.
    """

    def __init__(self, learner: Any, example: Batch) -> None:
        self.learner, self.example = learner, example
        owners = {"action_penalty": learner, "target_noise": learner.algorithm, "target_noise_clip": learner.algorithm}
        self._numbers = [(owner, name, torch.zeros((), device=learner.device)) for name, owner in owners.items()]
        self._values: list[float] = []
        self._losses, self._watch = self._loss_functions(), self._new_watch()

        trainer = learner.trainer
        self.allows_replay = (learner.compiles or learner.cuda_graphs) and not trainer.fast_dev_run
        if self.allows_replay and (reason := self._obstacle()):
            self._forbid(reason)
        are_ours = all(type(each) is FlatAdam and "step" not in vars(each) for each in trainer.optimizers)
        self.is_within_rounds = not are_ours or bool(learner.objectives or self._listener("on_before_optimizer_step"))
        """Whether the user's code may run between two updates of a round, so that each needs a check."""

    def check(self, batch: Batch) -> None:
        """Follow whatever has changed since the last check."""
        if self._watch.has_changed() or self._loss_functions() != self._losses:
            self.learner.agent.follow_changes()
            self._losses, self._watch = self._loss_functions(), self._new_watch()
            self._forbid("the networks or the losses were changed during the fit")
        if self.allows_replay and _shapes(batch) != _shapes(self.example):
            self._forbid("the batches changed their shape during the fit")
        if self.allows_replay and (values := [float(getattr(*each[:2])) for each in self._numbers]) != self._values:
            self._values = values
            for (_, _, tensor), value in zip(self._numbers, values, strict=True):
                tensor.fill_(value)

    def hears_steps(self) -> bool:
        """Whether an optimiser has been given a hook, or another `step`. torch has no call that says."""
        tables = [vars(each) for each in (*self.learner.trainer.optimizers, sys.modules[Optimizer.__module__])]
        return any(table.get(name) for table in tables for name in STEP_HOOKS)

    def settle(self) -> None:
        """After tracing, which runs the layers and may leave caches in them."""
        self._watch = self._new_watch()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """As in a training step, with tensors in place of the numbers."""
        before = [getattr(owner, name) for owner, name, _ in self._numbers]
        try:
            for owner, name, tensor in self._numbers:
                setattr(owner, name, tensor)
            with self.learner.trainer.precision_plugin.forward_context(), torch.enable_grad():
                yield
        finally:
            for (owner, name, _), value in zip(self._numbers, before, strict=True):
                setattr(owner, name, value)

    def _obstacle(self) -> str | None:
        if self.learner.trainer.precision == "16-mixed":  # within Lightning's own backward pass
            return "16-mixed scales the loss"
        if torch.is_anomaly_enabled():
            return "trainer.detect_anomaly is on"
        functions = zip(LOSSES * 2, self._losses, strict=True)
        own = next((name for name, function in functions if not is_known(function)), None)
        plugin = self.learner.trainer.precision_plugin
        own = own or next((name for name in PLUGIN_STEPS if not is_known(getattr(plugin, name))), None)
        own = own or own_python(self._layers()) or self._listener(*BACKWARD_HOOKS)
        return own and f"{own} is your own Python, which compiled code would not run"

    def _forbid(self, reason: str) -> None:
        if self.allows_replay:
            self.allows_replay = False
            go_on_eagerly(reason)

    def _layers(self) -> list[torch.nn.Module]:
        agent = self.learner.agent
        layers = (*agent.modules(), *agent.actor.modules(), *self.learner.algorithm.modules())
        untraced = {agent.return_scale, *agent.objectives.modules()}
        return [layer for layer in layers if layer not in untraced]

    def _new_watch(self) -> Watch:
        return Watch(self._layers(), ignored={"updates", "is_placed", *(name for _, name, _ in self._numbers)})

    def _loss_functions(self) -> list[Any]:
        return [*(getattr(type(self.learner), name) for name in LOSSES), *map(vars(self.learner).get, LOSSES)]

    def _listener(self, *hooks: str) -> str | None:
        """The name of one of these hooks that the user has written."""
        owners: list[Callback | LightningModule] = [self.learner, *self.learner.trainer.callbacks]
        heard = (
            f"{type(each).__name__}.{hook}" for each in owners for hook in hooks if not is_known(getattr(each, hook))
        )
        return next(heard, None)


def _shapes(batch: Batch) -> dict[str, torch.Size]:
    return {name: column.shape for name, column in batch.tensors().items()}
