"""A model of the next features and reward. Its error gives the encoders a signal for each feature.

As in MR.Q (Fujimoto et al. 2025), it serves only to shape the features, and nothing plans with it.
"""

import torch
from torch import Tensor, nn

from lit_tennis.core.spaces import Spaces
from lit_tennis.learning.batches import Batch
from lit_tennis.policy.layers import Dense

WIDTH, WEIGHT = 128, 2.0


class Foresight(nn.Module):
    def __init__(self, rows: Spaces) -> None:
        super().__init__()
        size = rows.observation_size
        self.layers = Dense([size + rows.action_size, WIDTH, size + 1], nn.LayerNorm, is_smooth=True)

    def forward(self, batch: Batch) -> Tensor:
        """Its loss."""
        predicted = self.layers(torch.cat([batch.observation, batch.action], 1)).float()
        errors = (
            predicted[:, :-1] - standardised(batch.next_observation),
            predicted[:, -1:] - standardised(batch.reward[:, None]),
        )
        return WEIGHT * (errors[0].square().mean() + errors[1].square().mean())


def standardised(values: Tensor) -> Tensor:
    """Within the batch, so that features cannot become easy to predict by becoming all the same."""
    centred = values - values.mean(0)
    return centred * (centred.square().mean() + 1e-6).rsqrt()
