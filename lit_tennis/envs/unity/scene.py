"""What a player says, whichever protocol it says it in."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import box
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Status
from lit_tennis.envs.unity.player import Player


class Agent(NamedTuple):
    team: str
    """Its behaviour's full name, or its brain's."""
    id: int


class Report(NamedTuple):
    """An agent asks for a decision (GOES_ON), or has ended its episode. In one message, endings come first."""

    agent: Agent
    status: Status
    reward: float
    observation: np.ndarray | None
    """It is none where the protocol hides it."""
    group: int = 0
    """This is ML-Agents' number for the agents that play together in one arena, or 0."""


class Scene(ABC):
    def __init__(self, player: Player, behaviour: str | None) -> None:
        self.player, self.behaviour = player, behaviour
        self.teams: dict[str, Spaces] = {}  # those that we play. The others stand still.

    @abstractmethod
    def reset(self) -> list[Report]: ...

    @abstractmethod
    def step(self, actions: dict[Agent, np.ndarray]) -> list[Report]:
        """An agent that asked for a decision and is given none does nothing."""

    def close(self) -> None:
        self.player.close()

    def _is_chosen(self, team: str) -> bool:
        return self.behaviour in (None, team, team.partition("?")[0])

    def _enlist(self, team: str, *, observations: int, actions: int, branches: list[int], **further: Any) -> None:
        """`actions` counts the continuous ones, and `further` are arguments of its `Spaces`."""
        require(observations and (actions or branches), f"{team} needs at least one observation and one action")
        if branches:
            choices = {"type": "MultiDiscrete", "n": branches, "start": [0] * len(branches)}
            further["action_layout"] = {"type": "Tuple", "parts": [box(actions), choices]} if actions else choices
        low = (-1.0,) * actions + (0.0,) * sum(branches)
        self.teams[team] = Spaces(observations, low, (1.0,) * len(low), **further)

    def _in_parts(self, team: str, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split a team's actions [agents, K] into the continuous ones, and the number of each branch's option."""
        branches = self.teams[team].branches
        chosen = np.array([actions[:, start:stop].argmax(1) for start, stop, _ in branches], np.int32)
        return actions[:, : branches[0].start if branches else None], chosen.reshape(len(branches), len(actions)).T
