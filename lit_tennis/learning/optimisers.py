"""The default optimiser, any other that a config names, and their learning rates."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_tennis.core.errors import naming, require
from lit_tennis.learning.bases import Bases, first_bases
from lit_tennis.learning.weights import FlatWeights

OptimizerFactory = Callable[[Iterable], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]


class FlatAdam(Optimizer):
    """AdamW in one fused operation. On small networks torch's own spends longer on bookkeeping than on sums.

    As torch's LBFGS does, it keeps all its state under its first parameter. With `precondition`, its moments lie
    along the axes of `bases`.
    """

    def __init__(
        self, weights: FlatWeights, name: str, lr: float, weight_decay: float = 0.0, precondition: bool = False
    ) -> None:
        # Whenever the axes move, the large squares leak into the small ones, so they must be forgotten sooner.
        betas = (0.9, 0.99 if precondition else 0.999)
        defaults = {"lr": lr, "betas": betas, "eps": 1e-8, "weight_decay": weight_decay}
        super().__init__([{"params": weights.parameters, "name": name}], defaults)
        self.weights, self._lr = weights, weights.values.new_zeros(())
        moments = {key: torch.zeros_like(weights.values) for key in ("exp_avg", "exp_avg_sq")}
        bases = first_bases(weights) if precondition else {}
        self.state[weights.parameters[0]] = moments | {"count": weights.values.new_zeros(())} | bases

    @property
    def bases(self) -> Bases:
        return Bases(self.weights, self.state[self.weights.parameters[0]])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self.weights.link_gradients()
        [group], parts = self.param_groups, self.weights.trainable_parts
        with torch.autocast(self._lr.device.type, enabled=False):
            if (bases := self.bases).layers:
                change = torch.zeros_like(self.weights.values)
                self._adamw(change, bases.along_axes(self.weights.gradient))
                for values, own in zip(parts(self.weights.values), parts(bases.along_weights(change)), strict=True):
                    values.mul_(1 - group["lr"] * group["weight_decay"]).add_(own)
            else:
                self._adamw(self.weights.values, self.weights.gradient)
        return loss

    def _adamw(self, moved: Tensor, gradient: Tensor) -> None:
        [group], state = self.param_groups, self.state[self.weights.parameters[0]]
        flats = (moved, gradient, state["exp_avg"], state["exp_avg_sq"])
        values, gradients, means, squares = map(self.weights.trainable_parts, flats)
        torch._fused_adamw_(
            values,
            gradients,
            means,
            squares,
            [],
            [state["count"].add_(1)] * len(values),
            lr=self._lr.fill_(group["lr"]),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )


class AdamOnTensors:
    """The step of a `FlatAdam`, with a clip before it. Every setting is a tensor, so a trace of it holds for any."""

    def __init__(self, optimiser: FlatAdam) -> None:
        self.optimiser, self.weights = optimiser, optimiser.weights
        self.state, self.bases = dict(optimiser.state[self.weights.parameters[0]]), optimiser.bases
        self.numbers, self._values = self.weights.values.new_zeros(8), [0.0]

    def follow(self, max_grad_norm: float | None) -> bool:
        """Take the optimiser's settings. Returns whether it still has the state that this steps."""
        [group], state = self.optimiser.param_groups, self.optimiser.state[self.weights.parameters[0]]
        values = [group["lr"], 1 - group["lr"] * group["weight_decay"], group["eps"], max_grad_norm or math.inf]
        values += [each for beta in group["betas"] for each in (1 - beta, math.log(max(beta, 1e-30)))]
        if values != self._values:
            self._values = values
            self.numbers.copy_(torch.tensor(values))
        return all(state.get(key) is tensor for key, tensor in self.state.items())

    @torch.no_grad()
    def step(self) -> None:
        """Kingma and Ba 2015, algorithm 1, with the decay of Loshchilov and Hutter 2019."""
        lr, kept, eps, max_norm, rate_1, log_beta_1, rate_2, log_beta_2 = self.numbers.unbind()
        gradient, count = self.weights.gradient, self.state["count"].add_(1)
        clip = (max_norm / (gradient.square().sum().sqrt() + 1e-6)).clamp(max=1)
        size, unbiased = lr / (1 - (count * log_beta_1).exp()), (1 - (count * log_beta_2).exp()).rsqrt()
        parts, means, squares = self.weights.trainable_parts, self.state["exp_avg"], self.state["exp_avg_sq"]
        with torch.autocast(gradient.device.type, enabled=False):
            slopes = self.bases.along_axes(gradient.mul_(clip))
            for slope, mean, square in zip(parts(slopes), parts(means), parts(squares), strict=True):
                mean.lerp_(slope, rate_1)
                square.lerp_(slope * slope, rate_2)
            changes = self.bases.along_weights(size * means / (squares.sqrt() * unbiased + eps))
        for values, change in zip(parts(self.weights.values), parts(changes), strict=True):
            values.mul_(kept).sub_(change)


def make_optimiser(
    factory: OptimizerFactory | None,
    weights: FlatWeights,
    name: str,
    lr: float,
    weight_decay: float | None,
    precondition: bool,
) -> Optimizer:
    """The learner's rate and decay apply only where the user's factory leaves them open."""
    if factory is None:
        return FlatAdam(weights, name, lr, weight_decay or 0.0, precondition)
    if isinstance(factory, type | partial):  # the command line's has a null for what was not given
        factory = partial(factory)
        ours = {"lr": lr, "weight_decay": weight_decay}
        given = {key: value for key, value in factory.keywords.items() if value is not None or key not in ours}
        taken = inspect.signature(factory.func).parameters
        ours = {key: value for key, value in ours.items() if key in taken and value is not None}
        factory = partial(factory.func, *factory.args, **ours | given)
    with naming("model.optimizer"):
        return factory([{"params": weights.parameters, "name": name}])


def settle_groups(checkpoint: dict[str, Any], optimisers: Sequence[Optimizer], settings: dict[str, Any]) -> None:
    """Lightning restores each optimiser's saved rate. Where a setting has changed since, put the new value there."""
    saved = checkpoint["hyper_parameters"]
    rates = ["actor_lr", "critic_lr", *["objectives"] * (len(optimisers) - 2)]
    for state, optimiser, rate in zip(checkpoint["optimizer_states"], optimisers, rates, strict=True):
        if not state["param_groups"] or any(saved.get(key) != settings.get(key) for key in (rate, "weight_decay")):
            state["param_groups"] = optimiser.state_dict()["param_groups"]


class Tuning(NamedTuple):
    """The learner's settings that its optimisers hold copies of."""

    actor_lr: float
    critic_lr: float
    weight_decay: float | None
    lr_half_life: int | None


class Rates:
    """Moves the learning rates between rounds: the schedulers first, and the half-life's decay on top of them."""

    def __init__(self, optimisers: Sequence[Optimizer], schedulers: Sequence[Any], tuning: Tuning) -> None:
        self.optimisers, self.tuning = optimisers, tuning
        self.on_plateau = [scheduler for scheduler in schedulers if isinstance(scheduler, ReduceLROnPlateau)]
        self.on_update = [scheduler for scheduler in schedulers if scheduler not in self.on_plateau]

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def follow(self, tuning: Tuning, updates: int) -> None:
        """Pass on any setting that a callback has changed."""
        if tuning == self.tuning:
            return
        self._undo_decay()
        for optimiser, rate in zip(self.optimisers, ("actor_lr", "critic_lr"), strict=False):
            for key, setting in (("lr", rate), ("weight_decay", "weight_decay")):
                if (value := getattr(tuning, setting)) != getattr(self.tuning, setting):
                    is_scheduled = key == "lr" and (self.on_update or self.on_plateau)
                    require(not is_scheduled, f"model.{setting} cannot change during a fit that has a scheduler")
                    for group in optimiser.param_groups:
                        group[key] = value
        self.tuning = tuning
        self._decay(updates)

    def after_round(self, *, new_updates: int, updates: int) -> None:
        self._undo_decay()
        with naming("model.lr_scheduler"):
            for scheduler in self.on_update * new_updates:
                scheduler.step()
        self._decay(updates)

    def after_evaluation(self, *, score: float, updates: int) -> None:
        self._undo_decay()
        for scheduler in self.on_plateau:
            scheduler.step(score if scheduler.mode == "max" else -score)  # a higher score is better in either mode
        self._decay(updates)

    def _undo_decay(self) -> None:
        for group in self.groups:
            if decay := group.pop("decay", None):
                # Exactly the rate of before, unless a callback has set another since.
                untouched = group["lr"] == decay["lr"] / decay["divisor"]
                group["lr"] = decay["lr"] if untouched else group["lr"] * decay["divisor"]

    def _decay(self, updates: int) -> None:
        for group in self.groups if self.tuning.lr_half_life else ():
            group["decay"] = {"lr": group["lr"], "divisor": 1 + updates / (self.tuning.lr_half_life or 1)}
            group["lr"] /= group["decay"]["divisor"]
