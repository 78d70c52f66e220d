"""The simulator for PettingZoo and Gymnasium. Importing this registers `LitTennis-v0`, and loads no torch."""

import os
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from lit_tennis.core.errors import require
from lit_tennis.tennis import Courts
from lit_tennis.tennis.drawing import draw_court
from lit_tennis.tennis.scripted import scripted_player
from lit_tennis.tennis.state import OBSERVATION_SIZE

__all__ = ["TennisGymEnv", "TennisParallelEnv"]

SIDES = ("right", "left")
METADATA = {"name": "lit_tennis_v0", "render_modes": ["rgb_array"], "render_fps": 10, "game": "tennis"}


class TennisParallelEnv(ParallelEnv):
    """This plays both sides. An episode ends on the true last observation, which Unity hides."""

    metadata = METADATA

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be rgb_array or None, not {render_mode}")
        self.render_mode = render_mode
        self.possible_agents, self.agents = list(SIDES), list[str]()
        largest = float(np.finfo(np.float32).max)
        self.observation_spaces = {side: Box(-largest, largest, (OBSERVATION_SIZE,)) for side in SIDES}
        self.action_spaces = {side: Box(-1, 1, (2,)) for side in SIDES}
        self._court: Courts | None = None

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """With a seed, launch the game anew. Without one, make Unity's explicit reset, which leaves the ball alone."""
        if seed is not None or self._court is None:
            self._court = Courts([int(np.random.default_rng().integers(2**31)) if seed is None else seed % 2**32])
        self.agents, self._returns = list(SIDES), np.zeros(2)
        self._observation = self._court.reset()[0]
        return _by_side(self._observation.copy()), _by_side([{}, {}])

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not (self._court and self.agents):
            raise RuntimeError("call reset() before the first step, and after an episode ends")
        step = self._court.step([[actions[side] for side in SIDES]])
        self._observation, self._returns = step.final_observation[0], self._returns + step.reward[0]
        terminated, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        if terminated or truncated:
            self.agents = []
        columns = (self._observation.copy(), step.reward[0].tolist(), [terminated] * 2, [truncated] * 2)
        return *map(_by_side, columns), _by_side([{}, {}])

    def render(self) -> np.ndarray | None:
        return np.array(draw_court(self._observation, self._returns)) if self.render_mode else None


class TennisGymEnv(gymnasium.Env):
    """This plays the right side. `partner` is any POLICY, or a function from 24 observations to 2 actions."""

    metadata = METADATA

    def __init__(
        self,
        partner: str | os.PathLike[str] | Callable[[np.ndarray], np.ndarray] = "scripted",
        render_mode: str | None = None,
    ) -> None:
        if not (callable(partner) or hasattr(partner, "predict") or isinstance(partner, str | os.PathLike)):
            raise ValueError(f"partner must be a policy's name, its file or a function, not {partner!r}")
        self.partner = (
            scripted_player if partner == "scripted" else partner if callable(partner) else _LeftSide(partner)
        )
        self.render_mode = render_mode
        self._both = TennisParallelEnv(render_mode)
        self.observation_space = self._both.observation_space("right")
        self.action_space = self._both.action_space("right")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._seen, _ = self._both.reset(seed)
        if isinstance(self.partner, _LeftSide):
            self.partner.begins = True
        return self._seen["right"], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._seen, *rest = self._both.step({"right": action, "left": self.partner(self._seen["left"])})
        reward, terminated, truncated, info = (column["right"] for column in rest)
        return self._seen["right"], reward, terminated, truncated, info

    def render(self) -> Any:
        return self._both.render()


class _LeftSide:
    """This plays any POLICY on the left side."""

    def __init__(self, name: Any) -> None:
        from lit_tennis.envs.tennis import PARTNERS  # only a trained partner needs torch
        from lit_tennis.experience.playing.match import Playing
        from lit_tennis.runs.policies import find_player

        self.playing, self.begins = Playing(find_player(name), PARTNERS, "the partner"), True
        require(self.playing.history.length == 1, f"{name} has a history, which a partner cannot have")

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        both, is_left = np.stack([[observation, observation]]), np.array([SIDES]) == "left"
        outside, begins, self.begins = self.playing.outside, self.begins, False
        return (outside(both, is_left & begins, is_left) if outside else self.playing(both))[is_left][0]


def _by_side(values: Any) -> dict[str, Any]:
    return dict(zip(SIDES, values, strict=True))


gymnasium.register("LitTennis-v0", "lit_tennis.interop:TennisGymEnv", reward_threshold=0.5)
