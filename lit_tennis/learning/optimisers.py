"""The default optimiser, any other that a config names, and their learning rates."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_tennis.core.errors import naming
from lit_tennis.learning.preconditioner import Preconditioner, first_axes
from lit_tennis.learning.weights import FlatWeights

OptimizerFactory = Callable[[Iterable], Optimizer]
SchedulerFactory = Callable[[Optimizer], LRScheduler]


class FlatAdam(Optimizer):
    """This is AdamW on one flat buffer. On small networks torch's own spends longer on bookkeeping than on sums.

    As torch's LBFGS does, it keeps all its state under its first parameter. With `precondition`, its moments lie
    along the preconditioner's axes. A step reads its settings from a tensor, so a trace of it holds for any values.
    """

    def __init__(
        self, weights: FlatWeights, name: str, lr: float, weight_decay: float = 0.0, precondition: bool = False
    ) -> None:
        # Whenever the axes move, the large squares leak into the small ones, so they must be forgotten sooner.
        betas = (0.9, 0.99 if precondition else 0.999)
        defaults = {"lr": lr, "betas": betas, "eps": 1e-8, "weight_decay": weight_decay}
        super().__init__([{"params": weights.parameters, "name": name}], defaults)
        self.weights, self._settings, self._read = weights, weights.values.new_zeros(7), [0.0]
        moments = {key: torch.zeros_like(weights.values) for key in ("exp_avg", "exp_avg_sq")}
        axes = first_axes(weights) if precondition else {}
        self.state[weights.parameters[0]] = moments | {"count": weights.values.new_zeros(())} | axes

    @property
    def flat_state(self) -> dict[str, Tensor]:
        return self.state[self.weights.parameters[0]]

    @property
    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.weights, self.flat_state)

    def read_settings(self) -> None:
        """Copy the parameter group's settings into the tensor that a step reads."""
        [group] = self.param_groups
        values = [group["lr"], 1 - group["lr"] * group["weight_decay"], group["eps"]]
        values += [each for beta in group["betas"] for each in (1 - beta, math.log(max(beta, 1e-30)))]
        if values != self._read:
            self._read = values
            self._settings.copy_(torch.tensor(values), non_blocking=True)  # or it would wait for a GPU

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take a step of Adam (Kingma and Ba 2015, algorithm 1), with the decay of Loshchilov and Hutter (2019)."""
        loss = closure() if closure else None
        self.weights.gather_gradients()
        self.read_settings()
        state, parts, preconditioner = self.flat_state, self.weights.trainable_parts, self.preconditioner
        with torch.no_grad(), torch.autocast(self._settings.device.type, enabled=False):
            lr, kept, eps, rate_1, log_beta_1, rate_2, log_beta_2 = self._settings.unbind()
            count, means, squares = state["count"].add_(1), state["exp_avg"], state["exp_avg_sq"]
            size, unbiased = lr / (1 - (count * log_beta_1).exp()), (1 - (count * log_beta_2).exp()).rsqrt()
            gradients = preconditioner.along_axes(self.weights.gradient)
            for gradient, mean, square in zip(parts(gradients), parts(means), parts(squares), strict=True):
                mean.lerp_(gradient, rate_1)
                square.lerp_(gradient * gradient, rate_2)
            changes = preconditioner.along_weights(size * means / (squares.sqrt() * unbiased + eps))
            for values, change in zip(parts(self.weights.values), parts(changes), strict=True):
                values.mul_(kept).sub_(change)
        return loss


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


def set_rates(optimisers: Sequence[Optimizer], changed: dict[str, Any]) -> None:
    """Pass the learner's changed settings on to the optimisers of the actor and the critics."""
    for optimiser, rate in zip(optimisers, ("actor_lr", "critic_lr"), strict=False):
        for group in optimiser.param_groups:
            group |= {key: changed[name] for key, name in (("lr", rate), ("weight_decay",) * 2) if name in changed}


@contextmanager
def without_decay(optimisers: Sequence[Optimizer], divisor: float | None) -> Iterator[None]:
    """Let a scheduler see the learning rates without the half-life's decay, and then divide them anew."""
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    for group in groups:
        if decay := group.pop("decay", None):
            is_untouched = group["lr"] == decay["lr"] / decay["divisor"]  # a callback may have set another since
            group["lr"] = decay["lr"] if is_untouched else group["lr"] * decay["divisor"]
    yield
    for group in groups if divisor else ():
        group |= {"decay": {"lr": group["lr"], "divisor": divisor}, "lr": group["lr"] / divisor}
