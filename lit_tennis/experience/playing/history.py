"""What a policy with a history has seen on each seat, while it plays an environment."""

import numpy as np

from lit_tennis.envs.base import BatchedEnv, Played, Status
from lit_tennis.policy.lens import shrinking
from lit_tennis.policy.saving import SavedPolicy


class History:
    """From observations [N, A, O] to stacks, as `Policy` takes them."""

    def __init__(self, length: int, past_actions: int) -> None:
        self.length, self.past_actions = length, past_actions
        self.frames = np.zeros((1, 1, 1, length), np.float32)
        self.status = np.full((1, 1), Status.CUT_OFF.value, np.int8)
        """What became of each seat's last action."""

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        if self.length == 1:
            return observation
        observation = np.concatenate(
            [observation, np.zeros((*observation.shape[:2], self.past_actions), np.float32)], -1
        )
        newest, status = observation[..., None], self.status[..., None, None]
        frames = np.broadcast_to(self.frames, (*observation.shape, self.length))
        moved_on = np.concatenate([newest, frames[..., :-1]], -1)
        otherwise = np.where(status == Status.WAITING.value, frames, newest)  # an episode begins as if at rest
        self.frames = np.where(status == Status.GOES_ON.value, moved_on, otherwise)
        return self.frames.reshape(*observation.shape[:-1], -1)

    def follow(self, played: Played) -> None:
        self.status = played.status
        if self.past_actions:
            self.frames[..., -self.past_actions :, 0] = played.action


class Playing:
    """A policy at an environment. It is called with each observation, and then follows what came of its action."""

    def __init__(self, policy: SavedPolicy, env: BatchedEnv, name: str) -> None:
        """`name` is for the message, if the policy is for another task."""
        self.act, self.history = policy.playing(env.spaces, name), History(policy.history, policy.spaces.past_actions)
        self.shrink = shrinking(env.spaces.read_as(policy.spaces), policy.picture_size)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return self.act(self.history(self.shrink(observation)))

    def follow(self, played: Played) -> None:
        self.history.follow(played)
