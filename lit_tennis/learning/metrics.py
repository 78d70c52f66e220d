"""How far the critics' values lie from the returns that followed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_tennis.experience.rounds import Round
from lit_tennis.learning import maths
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.batches import as_batch, pictures_in
from lit_tennis.learning.networks import Networks


@torch.no_grad()
def bias_metrics(networks: Networks, algorithm: Algorithm, round_: Round) -> dict[str, Tensor]:
    """Return the critics' bias on recent play, in the unit of the rewards. It changes nothing that training reads."""
    if not (rows := round_.recent_rows()):
        return {}
    batch, scale = as_batch(rows, networks.rows), networks.return_scale

    def value(observation: Tensor, action: Tensor) -> Tensor:
        scaled = algorithm.value(networks.critics(observation.float(), action.float())).mean(0)
        return scale.unscaled(scaled, round_.returns) if scale else scaled

    used = networks.actor, networks.critics, networks.vision, networks.target_vision
    with _evaluating(*used), torch.autocast(batch.reward.device.type, enabled=False):
        batch = networks.with_image_features(batch._replace(**pictures_in(rows, networks.rows.images, slice(None))))
        next_action = networks.head(networks.actor(batch.next_observation.float()))
        values, next_values = value(batch.observation, batch.action), value(batch.next_observation, next_action)
    bias = maths.value_bias(values=values, reward=batch.reward, discount=batch.discount, next_values=next_values)
    level = (rows["whole_reward"] - rows["reward"]).mean()  # which was taken off the rewards
    followed = values.mean() - bias + level
    return {"q/bias": bias, "q/return": followed, "actor/saturation": next_action.square().mean()}


@contextmanager
def _evaluating(*networks: nn.Module) -> Iterator[None]:
    """Put networks in evaluation mode, so that batch norm learns nothing, and dropout draws nothing."""
    training = [layer for network in networks for layer in network.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True
