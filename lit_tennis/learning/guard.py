"""A compiled or captured gradient stands in for the eager one only while nobody could tell the difference."""

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule
from torch.optim import Optimizer

from lit_tennis.core.compiling.compiled import go_on_eagerly
from lit_tennis.core.compiling.python import ChangeDetector, is_known, own_python
from lit_tennis.core.process_state import replaced
from lit_tennis.core.ranks import Ranks
from lit_tennis.learning.batches import Batch
from lit_tennis.learning.module import LearnerModule
from lit_tennis.learning.optimisers import FlatAdam

# The learner's methods that a trace runs.
TRACED = (
    *("update_critics", "update_actor", "update_targets", "descend", "step_optimiser", "critic_target", "actor_loss"),
    *("steps_due", "choice_loss", "cloning_loss", "actor", "critics", "target_critics", "manual_backward", "backward"),
)
STEP_HOOKS = (
    "step",
    *(f"{whose}_{when}_hooks" for whose in ("_optimizer_step", "_global_optimizer") for when in ("pre", "post")),
)
PLUGIN_STEPS = ("pre_backward", "backward", "post_backward", "optimizer_step")
BACKWARD_HOOKS = ("on_before_backward", "on_after_backward")


class Guard:
    """This decides whether a trace may stand in for the learner's steps. No Python of the user's is ever traced.

    The numbers enter a trace as tensors, so they may change. After any other change, the fit goes on eagerly.
    """

    def __init__(self, learner: LearnerModule, example: Batch) -> None:
        self.learner, self.example = learner, example
        owners: dict[str, object] = dict.fromkeys(("action_penalty", "tau", "max_grad_norm"), learner)
        owners |= dict.fromkeys(("target_noise", "target_noise_clip"), learner.algorithm)
        self._numbers = [(owner, name, torch.zeros((), device=learner.device)) for name, owner in owners.items()]
        self._values: list[float] = []
        self._methods, self._changes = self._traced_methods(), self._new_detector()

        trainer = learner.trainer
        self.is_traceable = (learner.compiles or learner.cuda_graphs) and not trainer.fast_dev_run  # type: ignore[attr-defined]
        if self.is_traceable and (reason := self._obstacle()):
            self._forbid(reason)
        are_ours = all(type(each) is FlatAdam and "step" not in vars(each) for each in trainer.optimizers)
        self.runs_user_code = not are_ours or bool(learner.objectives or self._user_hook("on_before_optimizer_step"))
        """This says whether the user's code may run between two updates of a round, so that each needs a check."""

    def check(self, batch: Batch) -> None:
        """Take in whatever has changed since the last check."""
        if self._changes.has_changed() or self._traced_methods() != self._methods:
            self.learner.networks.adopt_changes()
            self._methods, self._changes = self._traced_methods(), self._new_detector()
            self._forbid("the networks or the losses were changed during the fit")
        if self.is_traceable and _shapes(batch) != _shapes(self.example):
            self._forbid("the batches changed their shape during the fit")
        values = [math.inf if (value := getattr(*each[:2])) is None else float(value) for each in self._numbers]
        if self.is_traceable and values != self._values:
            self._values = values
            for (_, _, tensor), value in zip(self._numbers, values, strict=True):
                tensor.fill_(value)

    def has_step_hooks(self) -> bool:
        """Return whether an optimiser has been given a hook, or another `step`. torch has no call that says."""
        tables = [vars(each) for each in (*self.learner.trainer.optimizers, sys.modules[Optimizer.__module__])]
        return any(table.get(name) for table in tables for name in STEP_HOOKS)

    def reset(self) -> None:
        """Take the layers as they are now for unchanged. Tracing runs them, and may leave caches in them."""
        self._changes = self._new_detector()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Set things up as in a training step, with tensors in place of the numbers."""
        strategy = self.learner.trainer.strategy
        with ExitStack() as stack, strategy.precision_plugin.forward_context(), torch.enable_grad():
            for owner, name, tensor in self._numbers:
                stack.enter_context(replaced(owner, **{name: tensor}))
            with Ranks(strategy).without_ddp_reducer():
                yield

    def _obstacle(self) -> str | None:
        if self.learner.trainer.precision == "16-mixed":  # within Lightning's own backward pass
            return "16-mixed scales the loss"
        if torch.is_anomaly_enabled():
            return "trainer.detect_anomaly is on"
        functions = zip(TRACED * 2, self._methods, strict=True)
        own = next((name for name, function in functions if not is_known(function)), None)
        plugin = self.learner.trainer.precision_plugin
        own = own or next((name for name in PLUGIN_STEPS if not is_known(getattr(plugin, name))), None)
        own = own or own_python(self._layers()) or self._user_hook(*BACKWARD_HOOKS)
        return own and f"{own} is your own Python, which compiled code would not run"

    def _forbid(self, reason: str) -> None:
        if self.is_traceable:
            self.is_traceable = False
            go_on_eagerly(reason)

    def _layers(self) -> list[torch.nn.Module]:
        own = self.learner.networks
        layers = (*own.modules(), *own.actor.modules(), *self.learner.algorithm.modules())
        untraced = {own.return_scale, *own.objectives.modules()}
        return [layer for layer in layers if layer not in untraced]

    def _new_detector(self) -> ChangeDetector:
        return ChangeDetector(self._layers(), ignored={"updates", *(name for _, name, _ in self._numbers)})

    def _traced_methods(self) -> list[Any]:
        return [*(getattr(type(self.learner), name) for name in TRACED), *map(vars(self.learner).get, TRACED)]

    def _user_hook(self, *hooks: str) -> str | None:
        """Return the name of one of these hooks that the user has written."""
        owners: list[Callback | LightningModule] = [self.learner, *self.learner.trainer.callbacks]  # type: ignore[attr-defined]
        written = (
            f"{type(each).__name__}.{hook}" for each in owners for hook in hooks if not is_known(getattr(each, hook))
        )
        return next(written, None)


def _shapes(batch: Batch) -> dict[str, torch.Size]:
    return {name: column.shape for name, column in batch.tensors().items()}
