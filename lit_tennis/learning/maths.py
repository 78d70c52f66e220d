"""The mathematics of TD3 and D4PG, as pure functions. B is the batch, C the critics, and Z the atoms."""

import torch
from torch import Tensor


def smoothed_action(*, action: Tensor, white_noise: Tensor, scale: float, clip: float) -> Tensor:
    """Apply target policy smoothing (Fujimoto et al. 2018, eq. 14), for actions within [-1, 1]."""
    return (action + (scale * white_noise).clamp(-clip, clip)).clamp(-1, 1)


def clipped_double_q_target(*, reward: Tensor, discount: Tensor, next_values: Tensor) -> Tensor:
    """Return r + discount * min Q'(s', a') (Fujimoto et al. 2018, eq. 10), from [B], [B] and [C, B] to [B]."""
    _check_batch(reward, discount, next_values[0])
    return reward + discount * next_values.amin(0)


def categorical_target(*, reward: Tensor, discount: Tensor, next_probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Return the distribution of r + discount * Z'(s', a') on the atoms, from [B], [B], [B, Z] and [Z] to [B, Z]."""
    _check_batch(reward, discount, next_probabilities[:, 0])
    return project(values=reward[:, None] + discount[:, None] * atoms, probabilities=next_probabilities, atoms=atoms)


def project(*, values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """Share each value's probability between the two evenly spaced atoms around it (Bellemare et al. 2017, eq. 7).

    The upper atom is always the lower plus one, never a ceiling, so a value right on an atom keeps its mass.
    """
    last = len(atoms) - 1
    position = ((values - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
    lower = position.long().clamp(0, last - 1)
    upper_share = probabilities * (position - lower)
    projected = probabilities.new_zeros(len(values), len(atoms))
    projected[:, :-1].scatter_add_(1, lower, probabilities - upper_share)
    projected[:, 1:].scatter_add_(1, lower, upper_share)
    return projected


def cross_entropy(*, logits: Tensor, target: Tensor) -> Tensor:
    """Return the cross-entropy over the last axis, from [..., Z] and [..., Z] to [...]."""
    return -(target * logits.log_softmax(-1)).sum(-1)


def expectation(*, logits: Tensor, atoms: Tensor) -> Tensor:
    """Return the mean of [..., Z] over the atoms. It is no matrix product, which autocast would round."""
    return (logits.softmax(-1) * atoms).sum(-1)


def preference_loss(*, preference: Tensor, advantage: Tensor) -> Tensor:
    """Return a logistic loss on preferring one action to another, weighted by what is at stake. Both are [B].

    It is lowest where the preference has the sign of the expected advantage. Unlike a policy gradient, it does not
    vanish for an option that the actor has come to ignore.
    """
    logits, stakes = torch.stack([preference, 0 * preference], 1), torch.stack([advantage, -advantage], 1).relu()
    return 4 * cross_entropy(logits=logits, target=stakes).mean()


def value_bias(*, values: Tensor, reward: Tensor, discount: Tensor, next_values: Tensor) -> Tensor:
    """Return the mean of Q less the return, from long returns that are still cut short. Each argument is [B].

    A return shows only the share 1 - discount of a bias, since the value that it ends on has the bias too.
    """
    _check_batch(values, reward, discount, next_values)
    shown = (1 - discount).sum()
    return (values - reward - discount * next_values).sum() / shown.where(shown > 0, len(values))


def soft_update(*, targets: list[Tensor], sources: list[Tensor], tau: float | Tensor) -> None:
    """Set each target to (1 - tau) * target + tau * source, in place."""
    with torch.no_grad():
        for target, source in zip(targets, sources, strict=True):
            target.lerp_(source, tau)


def clip_norm_(gradient: Tensor, max_norm: float | Tensor) -> None:
    """Scale a gradient down in place, so that its norm is at most `max_norm`."""
    gradient.mul_((max_norm / (gradient.square().sum().sqrt() + 1e-6)).clamp(max=1))


def _check_batch(*columns: Tensor) -> None:
    """Refuse a stray axis, which would broadcast to [B, B] and train on without an error."""
    if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise ValueError(f"expected one value for each row, not shapes {[tuple(column.shape) for column in columns]}")
