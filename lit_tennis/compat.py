"""The simulator behind the interface of `unityagents` 0.4, so that a Udacity notebook runs with one line changed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lit_tennis.tennis import Courts
from lit_tennis.tennis.state import FRAME_SIZE, OBSERVATION_SIZE

__all__ = ["BrainInfo", "BrainParameters", "UnityActionException", "UnityEnvironment", "UnityEnvironmentException"]

BRAIN = "TennisBrain"


class UnityEnvironmentException(Exception):
    """The environment is closed, or has no such setting."""


class UnityActionException(Exception):
    """A step came too early, or with the wrong actions."""


@dataclass
class BrainParameters:
    brain_name: str = BRAIN
    vector_observation_space_size: int = FRAME_SIZE
    num_stacked_vector_observations: int = OBSERVATION_SIZE // FRAME_SIZE
    vector_observation_space_type: str = "continuous"
    number_visual_observations: int = 0
    camera_resolutions: list[Any] = field(default_factory=list)
    vector_action_space_size: int = 2
    vector_action_space_type: str = "continuous"
    vector_action_descriptions: list[str] = field(default_factory=lambda: ["", ""])


@dataclass
class BrainInfo:
    vector_observations: np.ndarray
    rewards: list[float]
    local_done: list[bool]
    max_reached: list[bool]
    previous_vector_actions: np.ndarray
    agents: list[int] = field(default_factory=lambda: [0, 1])
    visual_observations: list[Any] = field(default_factory=list)
    text_observations: list[str] = field(default_factory=lambda: ["", ""])
    previous_text_actions: list[str] = field(default_factory=lambda: ["", ""])
    memories: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))


class UnityEnvironment:
    """This stands in for Udacity's client. Only `seed` has an effect, since there is no player to launch."""

    def __init__(
        self,
        file_name: str | None = None,
        worker_id: int = 0,
        base_port: int = 5005,
        curriculum: None = None,
        seed: int = 0,
        docker_training: bool = False,
        no_graphics: bool = False,
    ) -> None:
        self.academy_name = "Academy"
        self.brains = {BRAIN: BrainParameters()}
        self.brain_names, self.external_brain_names = [BRAIN], [BRAIN]
        self.number_brains = self.number_external_brains = 1
        self.global_done: bool | None = None
        self._court: Courts | None = Courts([seed])

    def reset(
        self, train_mode: bool = True, config: dict[str, float] | None = None, lesson: int | None = None
    ) -> dict[str, BrainInfo]:
        if config:
            raise UnityEnvironmentException(f"Tennis has no reset parameters, so it cannot set {', '.join(config)}.")
        observation = self._open_court().reset()[0]
        self.global_done = False
        return {BRAIN: BrainInfo(observation.astype(float), [0.0] * 2, [False] * 2, [False] * 2, np.zeros((2, 2)))}

    def step(self, vector_action: Any = None, memory: Any = None, text_action: Any = None) -> dict[str, BrainInfo]:
        """The four actions may come in any nesting of lists and arrays, bare or under the brain's name."""
        court = self._open_court()
        if self.global_done is None:
            raise UnityActionException("Call reset() before the first step.")
        if isinstance(vector_action, dict):
            if unknown := set(vector_action) - {BRAIN}:
                raise UnityActionException(f"There is no brain named {unknown.pop()}.")
            vector_action = vector_action.get(BRAIN)
        try:
            actions = np.zeros((2, 2)) if vector_action is None else np.array(vector_action, float).reshape(2, 2)
            step = court.step(actions[None])
        except (ValueError, TypeError) as error:
            raise UnityActionException(f"{BRAIN} takes 2 finite actions for each of 2 agents: {error}") from error
        cut_off, done = bool(step.truncated[0]), bool(step.terminated[0] or step.truncated[0])
        observation, rewards = step.observation[0].astype(float), step.reward[0].tolist()
        return {BRAIN: BrainInfo(observation, rewards, [done] * 2, [cut_off] * 2, actions * (not done))}

    def close(self) -> None:
        self._open_court()
        self._court = None

    def _open_court(self) -> Courts:
        if self._court is None:
            raise UnityEnvironmentException("The environment is closed.")
        return self._court
