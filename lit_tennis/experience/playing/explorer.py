"""Exploration: noise, random actions, a guide and an opponent, around a copy of the learner's policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchrl.data import Composite

from lit_tennis.core.errors import require, require_range
from lit_tennis.core.layouts import PICTURE_SIZE
from lit_tennis.core.spaces import Spaces
from lit_tennis.experience.playing.match import History, Playing, Sides
from lit_tennis.policy.acting import acting
from lit_tennis.policy.multi_agent import AnyPolicy, members_of
from lit_tennis.policy.outside import is_outside_name, load_policy
from lit_tennis.policy.policy import frozen_copy, tensors_of
from lit_tennis.policy.resize import shrinking
from lit_tennis.policy.saving import Act, picking

EPSILON_PER_NOISE = 2 * NormalDist().cdf(-1.65) / 0.2  # about a half, so that ε is a tenth at the usual scale
LEAST_WHOLE_SPAN = 3.5  # so that the usual noise moves a whole number to its neighbour about as often


class Noise(ABC):
    """This is a process that starts each episode at zero."""

    scale: float | list[float] = 0.2

    @abstractmethod
    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        """Return the next noise, from the last and from fresh standard normal values."""


@dataclass
class Gaussian(Noise):
    """This is independent noise on every step.

    Args:
        scale: The standard deviation, or one for each action.
    """

    scale: float | list[float] = 0.2

    def __post_init__(self) -> None:
        for scale in np.ravel(self.scale):
            require_range("data.noise.scale", scale, 0)

    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        if isinstance(self.scale, float):
            return self.scale * white
        scale = np.array(self.scale, np.float32)
        require(scale.size in (1, white.shape[-1]), "data.noise.scale must be one number, or one for each action")
        return scale * white


@dataclass
class OrnsteinUhlenbeck(Noise):
    """This is noise that drifts, and is pulled back towards zero.

    Args:
        scale: The standard deviation of each step's kick.
        pull: The share of the noise that decays on each step, often called theta.
    """

    scale: float = 0.2
    pull: float = 0.15

    def __post_init__(self) -> None:
        require_range("data.noise.scale", self.scale, 0)
        require_range("data.noise.pull", self.pull, 0, 1)

    def __call__(self, previous: np.ndarray, white: np.ndarray) -> np.ndarray:
        return (1 - self.pull) * previous + self.scale * white


class Guidance(ABC):
    def __init__(self, until_episode: int, fade: bool = False, noise: float = 0.0) -> None:
        """Say who guides, and for how long.

        Args:
            until_episode: The guide begins no episode once this many have finished.
            fade: Whether its chance of playing falls steadily from 1 to 0 until then, or stays at 1.
            noise: The factor on the exploration noise in its episodes.
        """
        require_range("data.guidance.until_episode", until_episode, 1)
        require_range("data.guidance.noise", noise, 0)
        self.until_episode, self.fade, self.noise = until_episode, fade, noise

    def probability(self, episodes: int) -> float:
        """Return the chance that the guide plays an episode that begins after `episodes` have finished."""
        remaining = max(1 - episodes / self.until_episode, 0.0)
        return remaining if self.fade else float(remaining > 0)

    @abstractmethod
    def guide(self, spaces: Spaces) -> Act:
        """Return a function from raw observations [..., O] to actions [..., K], in numpy."""


class PolicyGuidance(Guidance):
    def __init__(self, path: str, until_episode: int, fade: bool = False, noise: float = 0.0) -> None:
        """Guide with a policy that you have.

        Args:
            path: A model's file, `random`, or `module:name`. From Python, also a function or an object.
        """
        super().__init__(until_episode, fade, noise)
        is_name = isinstance(path, str | Path)
        self.path, self._given = str(path) if is_name else "given in Python", path
        if is_name and not is_outside_name(self.path):
            self._given = str(Path(path).expanduser().absolute())  # a task may change the working folder

    def guide(self, spaces: Spaces) -> Act:
        return Playing(load_policy(self._given), spaces, f"data.guidance.path: {self.path}")


class Worker(NamedTuple):
    """This says what sets one collecting process apart from the others."""

    number: int
    court_seeds: list[int]
    noise_seed: int
    noise_factor: float


class ActionNoise:
    """This adds noise, in units of half an action's range, to actions of any kind.

    A branch is ε-greedy: it takes a random option whenever its noise is among the largest share ε of a Gaussian's.
    """

    def __init__(self, spaces: Spaces, noise: Noise) -> None:
        self.deviation = float(np.mean(noise.scale))
        self.spans = np.broadcast_to(
            np.diff(spaces.bounds().astype(np.float32), axis=0)[0], (spaces.rows, spaces.action_size)
        ).copy()
        self.firsts = np.full(self.spans.shape, -1)  # for each option, the first column of its branch
        for row, own in enumerate(spaces.by_agent):
            integers = np.flatnonzero(own.integers)
            self.spans[row, integers] = self.spans[row, integers].clip(min=LEAST_WHOLE_SPAN)
            for start, stop, _ in own.branches:
                self.firsts[row, start:stop] = start
        self.has_branches = bool((self.firsts >= 0).any())

    def added(self, action: np.ndarray, noise: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
        noisy = action + noise * (scale / 2 * self.spans)
        if not self.has_branches:
            return noisy
        epsilon = min(EPSILON_PER_NOISE * scale * self.deviation, 1)
        large = -self.deviation * NormalDist().inv_cdf(epsilon / 2) if epsilon else np.inf
        is_random = np.abs(np.take_along_axis(noise, self.firsts[None], -1)) > large
        return np.where(self.firsts < 0, noisy, np.where(is_random, rng.random(action.shape, np.float32), action))


def exploring_copy(policy: AnyPolicy) -> AnyPolicy:
    copy = frozen_copy(policy).eval()  # so that batch norm acts on its running statistics
    for member in members_of(copy):
        member.head.explores = True
    return copy


class Explorer(nn.Module):
    # Buffers, so that they travel to worker processes with the weights.
    warming_up: Tensor
    random_hold: Tensor
    guide_chance: Tensor
    noise_level: Tensor

    def __init__(
        self,
        policy: AnyPolicy,
        spaces: Spaces,
        noise: Noise,
        guidance: Guidance | None,
        compiled_for: int = 0,
        has_opponent: bool = False,
        seen: Spaces | None = None,
        picture_size: int = PICTURE_SIZE,
    ) -> None:
        """`seen` is what the policy sees of the task's spaces, if not all. It is given shrunken pictures."""
        super().__init__()
        self.spec = Composite()  # without which TorchRL would make a trial call
        self.policy = exploring_copy(policy)
        self.spaces, self.noise, self.guidance = spaces.shrunk(picture_size), noise, guidance
        self.seen, self.shrink = (seen or spaces).shrunk(picture_size), shrinking(spaces, picture_size)
        self.opponent = frozen_copy(self.policy) if has_opponent else None
        self.low, self.high = spaces.bounds().astype(np.float32)
        self.action_noise = ActionNoise(spaces, noise)
        self.acts = self._acting(compiled_for) if compiled_for else None
        self.copying: tuple[list[Tensor], list[Tensor]] | None = None
        self.followed: dict[str, float] = {}
        self.register_buffer("warming_up", torch.tensor(False))
        self.register_buffer("random_hold", torch.tensor(1.0))
        self.register_buffer("guide_chance", torch.tensor(0.0))
        self.register_buffer("noise_level", torch.tensor(1.0))

    def _acting(self, compiled_for: int = 0) -> list[Act]:
        players = [acting(policy, compiled_for) for policy in (self.policy, self.opponent) if policy is not None]
        return [picking(act, self.seen, self.spaces, self.policy.history) for act in players]

    def start(self, courts: int, agents: int, worker: Worker) -> None:
        """Become one particular worker, in the process that will run it."""
        self.rng, self.noise_factor = np.random.default_rng(worker.noise_seed), worker.noise_factor
        self.history = History(self.policy.history, self.spaces.past_actions)
        self.last_noise = np.zeros((courts, agents, self.spaces.action_size), np.float32)
        self.guided, self.held = np.zeros(courts, bool), np.zeros_like(self.last_noise)
        self.sides = Sides(self.spaces, courts) if self.opponent else None
        self.ours = np.ones((courts, agents), bool)  # the agents that the learner played in the last step
        self.guide: Act | None = self.guidance.guide(self.spaces) if self.guidance else None
        self.histories = {"": self.history}  # by the prefix of their names in a checkpoint
        self.histories |= {"guide_": self.guide.history} if isinstance(self.guide, Playing) else {}

    @torch.no_grad()
    def update(self, policy: AnyPolicy, **settings: float) -> None:
        """Take the weights and statistics of the learner's policy, which is always the same one."""
        # Walking the modules again on every round would cost more than the copy.
        if not self.copying:
            self.copying = tensors_of(self.policy), tensors_of(policy)
        torch._foreach_copy_(*self.copying)
        if settings != self.followed:
            self.followed = settings
            for name, value in settings.items():
                self.get_buffer(name).fill_(value)

    def copy_anew(self, policy: AnyPolicy) -> None:
        """Copy the policy again after a change to more than the values of the learner's tensors, such as a new hook."""
        self.policy, self.copying, self.acts = exploring_copy(policy), None, None
        self.opponent = self.opponent and frozen_copy(self.policy)

    def meet(self, weights: dict[str, Tensor] | None) -> None:
        """The opponent takes these weights, or else the learner's latest."""
        assert self.opponent
        self.opponent.load_state_dict(weights or self.policy.state_dict())

    def exploring(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Return one round's function from observations, and which courts start, to unclipped actions."""
        scale, add = self.noise_level.item() * self.noise_factor, self.action_noise.added
        warming_up, hold, guide_chance = bool(self.warming_up), self.random_hold.item(), self.guide_chance.item()
        if not self.acts:
            self.acts = self._acting()  # a worker holds the weights that it shares only by now
        act, opponent, sides = self.acts[0], self.acts[-1], self.sides
        rng, last_noise, guidance, waits = self.rng, self.last_noise, self.guidance, self.policy.wait_for_frames

        def explore(observation: np.ndarray, starting: np.ndarray) -> np.ndarray:
            if np.count_nonzero(starting):
                last_noise[starting] = 0
            last_noise[...] = self.noise(last_noise, rng.standard_normal(last_noise.shape, np.float32))
            seen = self.history(observation)
            action = self._random_action(starting, hold) if warming_up else add(act(seen), last_noise, scale, rng)

            if guidance and self.guide:
                self.guided = guided = np.where(starting, rng.random(len(starting)) < guide_chance, self.guided)
                if guided.any():
                    action[guided] = add(
                        self.guide(observation)[guided], last_noise[guided], guidance.noise * scale, rng
                    )
            if waits:
                has_frames = observation[..., : self.policy.frame_size].any(-1, keepdims=True)
                action = np.where(has_frames, action, (self.high + self.low) / 2)
            if sides:
                sides.change_sides(starting)
                self.ours = sides.ours
                if not warming_up:  # without noise, the opponent would show the learner only a few lines of play
                    action = sides.actions(action, add(opponent(seen), last_noise, scale, rng))
            return action

        return explore

    def _random_action(self, starting: np.ndarray, hold: float) -> np.ndarray:
        """Return uniform actions, each held for about so many steps, since ones that always change cancel out."""
        action = self.rng.uniform(self.low, self.high, self.held.shape).astype(np.float32)
        if hold > 1:
            holds = (self.rng.random(action.shape[:2]) > 1 / hold) & ~starting[:, None]
            self.held[:] = action = np.where(holds[..., None], self.held, action)
        return action

    def episode_state(self) -> tuple[Mapping[str, Any], dict[str, np.ndarray]]:
        arrays = {"noise": self.last_noise.copy(), "guided": self.guided.copy(), "held": self.held.copy()}
        for prefix, history in self.histories.items():
            if history.length > 1:
                arrays |= {f"{prefix}frames": history.frames, f"{prefix}status": history.status}
        return self.rng.bit_generator.state, arrays | ({"side": self.sides.side} if self.sides else {})

    def load_episode_state(self, random: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.rng.bit_generator.state, self.last_noise, self.guided = random, arrays["noise"], arrays["guided"]
        self.held = arrays["held"]
        for prefix, history in self.histories.items():
            if history.length > 1 and f"{prefix}frames" in arrays:  # a resume may bring a new guide
                history.frames, history.status = arrays[f"{prefix}frames"], arrays[f"{prefix}status"]
        if self.sides:
            self.sides.side = arrays["side"]
