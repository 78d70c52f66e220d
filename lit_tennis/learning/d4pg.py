"""D4PG (Barth-Maron et al. 2018)."""

import math

import torch
from torch import Tensor

from lit_tennis.core.errors import require, require_range
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm

CROWDED_EDGE = 0.2


class D4PG(Algorithm):
    support: Tensor

    def __init__(
        self,
        v_min: float = -5.0,
        v_max: float = 5.0,
        atoms: int = 64,
        critics: int = 2,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.3,
    ) -> None:
        """Use a critic that predicts the distribution of the return, over fixed atoms.

        Args:
            v_min: The lowest atom. Without `model.scale_rewards`, the support must cover the discounted returns.
            v_max: The highest atom.
            atoms: How many there are.
            critics: With more than one, each row's target comes from the critic with the lowest mean.
            target_noise: As in TD3. The paper has none.
            target_noise_clip: As in TD3.
        """
        super().__init__(critics, target_noise, target_noise_clip)
        require(-math.inf < v_min < v_max < math.inf, f"model.algorithm.v_min, {v_min}, must be below v_max, {v_max}")
        require_range("model.algorithm.atoms", atoms, 2, 10_000)
        self.v_min, self.v_max, self.atoms, self.outputs = v_min, v_max, atoms, atoms
        self.value_range = (v_min, v_max)
        self.register_buffer("support", torch.linspace(v_min, v_max, atoms), persistent=False)

    def value(self, outputs: Tensor) -> Tensor:
        return maths.expectation(logits=outputs, atoms=self.support)

    def target(self, *, reward: Tensor, discount: Tensor, next_outputs: Tensor) -> Tensor:
        if self.critics > 1:
            lowest = self.value(next_outputs).min(0, keepdim=True).indices
            next_outputs = next_outputs.take_along_dim(lowest[..., None], 0)
        return maths.categorical_target(
            reward=reward, discount=discount, next_probabilities=next_outputs[0].softmax(-1), atoms=self.support
        )

    def loss(self, *, outputs: Tensor, target: Tensor) -> Tensor:
        return maths.cross_entropy(logits=outputs, target=target)

    def priority(self, loss: Tensor) -> Tensor:
        return loss.mean(0)

    def diagnose(self, target: Tensor) -> dict[str, Tensor]:
        return {"q/mass_at_v_min": target[:, 0].mean(), "q/mass_at_v_max": target[:, -1].mean()}

    def advice(self, metrics: dict[str, float]) -> list[str]:
        edges = {"v_min": "lower", "v_max": "raise"}
        if self.v_min == 0:  # returns of exactly 0 are common, and belong there
            del edges["v_min"]
        return [
            f"Over {CROWDED_EDGE:.0%} of the critic's target is on the edge of its support, so returns are clipped: "
            f"{cure} model.algorithm.{edge}, which is {getattr(self, edge):g}."
            for edge, cure in edges.items()
            if metrics[f"q/mass_at_{edge}"] > CROWDED_EDGE
        ]
