"""How far the critics' values lie from the returns that followed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lit_tennis.experience.rounds import Round
from lit_tennis.learning import maths
from lit_tennis.learning.agent import Agent
from lit_tennis.learning.algorithm import Algorithm
from lit_tennis.learning.batches import as_batch, pictures_in


@torch.no_grad()
def bias_metrics(agent: Agent, algorithm: Algorithm, round_: Round) -> dict[str, Tensor]:
    """On recent play, and in the unit of the rewards. It changes nothing that training reads."""
    if not (rows := round_.recent_rows()):
        return {}
    batch, scale = as_batch(rows, agent.encoder), agent.return_scale

    def value(observation: Tensor, action: Tensor) -> Tensor:
        scaled = algorithm.value(agent.critics(observation.float(), action.float())).mean(0)
        return scale.unscaled(scaled, round_.returns) if scale else scaled

    networks = agent.actor, agent.critics, agent.vision, agent.target_vision
    with _evaluating(*networks), torch.autocast(batch.reward.device.type, enabled=False):
        batch = agent.with_features(batch._replace(**pictures_in(rows, agent.encoder.eyes, slice(None))))
        next_action = agent.actor(batch.next_observation.float()).tanh()
        values, next_values = value(batch.observation, batch.action), value(batch.next_observation, next_action)
    bias = maths.value_bias(values=values, reward=batch.reward, discount=batch.discount, next_values=next_values)
    level = (rows["whole_reward"] - rows["reward"]).mean()  # which was taken off the rewards
    followed = values.mean() - bias + level
    return {"q/bias": bias, "q/return": followed, "actor/saturation": next_action.square().mean()}


@contextmanager
def _evaluating(*networks: nn.Module) -> Iterator[None]:
    """So that batch norm learns nothing, and dropout draws nothing."""
    training = [layer for network in networks for layer in network.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True
