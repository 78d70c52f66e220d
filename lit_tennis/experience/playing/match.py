"""Policies at an environment. Evaluating, recording and drawing all play through `Match.steps`."""

from collections.abc import Callable, Iterator

import numpy as np

from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Played, Status, mean_return
from lit_tennis.policy.outside import AnyPlayer, OutsidePolicy
from lit_tennis.policy.resize import shrinking


class History:
    """This turns observations [N, A, O] into the stacks that `Policy` takes."""

    def __init__(self, length: int, past_actions: int) -> None:
        self.length, self.past_actions = length, past_actions
        self.frames = np.zeros((1, 1, 1, length), np.float32)
        self.status = np.full((1, 1), Status.CUT_OFF.value, np.int8)
        """This says what became of each agent's last action."""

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

    @property
    def begins(self) -> np.ndarray:
        """Return for each agent whether its next observation is an episode's first."""
        return (self.status != Status.GOES_ON.value) & (self.status != Status.WAITING.value)

    def update(self, played: Played) -> None:
        self.status = played.status
        if self.past_actions and self.frames.shape[2] > 1:  # a guide may not have acted yet
            self.frames[..., -self.past_actions :, 0] = played.action


class Sides:
    """Our policy begins on the first side of every other court, and changes sides after each episode."""

    def __init__(self, spaces: Spaces, courts: int) -> None:
        self.rows_of_side = spaces.sides()
        self.side = np.arange(courts) % 2

    @property
    def ours(self) -> np.ndarray:
        """Return which agents our policy plays, as [courts, rows]."""
        return self.rows_of_side[self.side]

    def change_sides(self, courts: np.ndarray) -> None:
        self.side = self.side ^ courts

    def actions(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Return each agent's action from the policy that plays it. Both have acted for the whole court."""
        return np.where(self.ours[..., None], ours, theirs)

    def returns(self, returns: np.ndarray) -> np.ndarray:
        """Return the mean return of our side and of the other, as [2, courts]."""
        return np.array([mean_return(returns, self.rows_of_side[side]) for side in (self.side, 1 - self.side)])


class Playing:
    """This is any policy at a task. It is called with every court's observations, and then told what came of them."""

    def __init__(self, policy: AnyPlayer, spaces: Spaces, name: str) -> None:
        """`name` is for the message, if the policy is for another task."""
        self.outside = policy.playing(spaces) if isinstance(policy, OutsidePolicy) else None
        self.history = History(1, 0)
        if not isinstance(policy, OutsidePolicy):
            self.history, self.act = History(policy.history, policy.spaces.past_actions), policy.playing(spaces, name)
            self.shrink = shrinking(spaces.read_as(policy.spaces), policy.picture_size)

    def __call__(self, observation: np.ndarray, acting: Callable[[], np.ndarray | bool] = lambda: True) -> np.ndarray:
        """`acting` says which agents must choose an action. A user's own code is not called for the others."""
        if self.outside:
            begins, must_act, _ = np.broadcast_arrays(self.history.begins, acting(), observation[..., 0])
            return self.outside(observation, begins, must_act)
        return self.act(self.history(self.shrink(observation)))


class Match:
    """A policy plays every court of an environment, alone or against an opponent."""

    def __init__(self, env: BatchedEnv, policy: AnyPlayer, opponent: AnyPlayer | None = None) -> None:
        self.env, self.sides = env, Sides(env.spaces, env.courts) if opponent else None
        named = ("the policy", policy), ("the opponent", opponent)
        self.players = [Playing(each, env.spaces, name) for name, each in named if each]

    def steps(
        self, observation: np.ndarray, disturb: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> Iterator[tuple[np.ndarray, Played]]:
        """Yield each observation with what came of it. A finished court restarts after its step is yielded."""
        while True:
            actions = [player(observation, self.env.acting) for player in self.players]
            played = self.env.play(disturb(self.sides.actions(*actions) if self.sides else actions[0]))
            for player in self.players:
                player.history.update(played)
            yield observation, played
            if self.sides:
                self.sides.change_sides(played.done)
            observation = self.env.carry_on(played)
