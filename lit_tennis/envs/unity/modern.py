"""ML-Agents 1.x builds and the Editor, through mlagents-envs."""

import lit_tennis.envs.unity.mlagents_import  # noqa: F401

# isort: split
import atexit
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityException
from mlagents_envs.side_channel.default_training_analytics_side_channel import DefaultTrainingAnalyticsSideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import MASK, Layout, box, picture, planes_of
from lit_tennis.envs.base import Status
from lit_tennis.envs.unity.player import OK, Player
from lit_tennis.envs.unity.scene import Agent, Report, Scene


class ModernScene(Scene):
    def __init__(
        self,
        player: Player,
        greeting: bytes,
        *,
        seed: int,
        behaviour: str | None,
        parameters: dict[str, float],
        time_scale: float,
    ) -> None:
        super().__init__(player, behaviour)
        engine = EngineConfigurationChannel()
        settings = EnvironmentParametersChannel()
        self._statistics = StatsSideChannel()
        engine.set_configuration_parameters(time_scale=time_scale)
        if time_scale != 1:  # as Unity's own trainer does, so that frames do not wait for the clock
            engine.set_configuration_parameters(target_frame_rate=-1, capture_frame_rate=60)
        for key, value in parameters.items():
            settings.set_float_parameter(key, value)
        # Given an analytics channel, mlagents-envs sends nothing on it for the Editor to pass on to Unity.
        channels = [engine, settings, self._statistics, DefaultTrainingAnalyticsSideChannel()]
        with self._explaining():
            self._communicator = _Communicator(player, greeting)
            self._client = _Client(self._communicator, self._meet, seed=seed, side_channels=channels)

    def reset(self) -> list[Report]:
        with self._explaining():
            self._client.reset()
        return [report for report in self._reports() if report.status == Status.GOES_ON]

    def step(self, actions: dict[Agent, np.ndarray]) -> list[Report]:
        for team, spaces in self.teams.items():
            if ids := self._client.get_steps(team)[0].agent_id.tolist():
                idle = np.zeros(spaces.action_size, np.float32)
                own = np.array([actions.get(Agent(team, id), idle) for id in ids])
                self._client.set_actions(team, ActionTuple(*self._in_parts(team, own)))
        with self._explaining():
            self._client.step()
        self._statistics.get_and_reset_stats()  # or they would pile up
        return self._reports()

    def _reports(self) -> list[Report]:
        reports: list[Report] = []
        for team in self.teams:
            deciding, ended = self._client.get_steps(team)
            endings = [Status.TRUNCATED if cut else Status.TERMINATED for cut in ended.interrupted]
            for steps, statuses in ((ended, endings), (deciding, [Status.GOES_ON] * len(deciding))):
                if statuses:
                    agents = [Agent(team, id) for id in steps.agent_id.tolist()]
                    # mlagents-envs marks the options that are forbidden, and gives an ending no mask.
                    forbidden = getattr(steps, "action_mask", None) or [
                        np.zeros((len(agents), len(self.teams[team].mask)))
                    ]
                    parts = [*steps.obs, *((each == 0).astype(np.float32) for each in forbidden)]
                    observations = np.concatenate([part.reshape(len(agents), part[0].size) for part in parts], 1)
                    rewards = (steps.reward + steps.group_reward).tolist()
                    reports += map(Report, agents, statuses, rewards, observations, map(int, steps.group_id))
        return reports

    def _meet(self, team: str, spec: Any) -> None:
        if team not in self.teams and self._is_chosen(team):
            shapes = [observation.shape for observation in spec.observation_specs]
            parts = [
                _layout_of(shape, self._communicator.has_channels_first(team, n)) for n, shape in enumerate(shapes)
            ]
            size, branches = sum(map(math.prod, shapes)), [*map(int, spec.action_spec.discrete_branches)]
            layout = {"type": "Tuple", "parts": parts} if any("picture" in part for part in parts) else None
            if branches:
                mask = box(sum(branches)) | {"dtype": "int8"}
                layout = {"type": "Dict", "keys": ["observation", MASK], "parts": [layout or box(size), mask]}
                layout["added_mask"] = "beside"
            self._enlist(
                team,
                observations=size + sum(branches),
                actions=spec.action_spec.continuous_size,
                branches=branches,
                observation_layout=layout,
                sensors=tuple(planes_of(part) if "picture" in part else tuple(part["shape"]) for part in parts),
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (UnityException, RuntimeError) as error:  # the second is for a NaN from the player
            raise self.player.error(f"failed: {error}") from error


def _layout_of(shape: tuple[int, ...], has_channels_first: bool) -> Layout:
    if len(shape) < 3:
        return {"type": "Box", "shape": list(shape), "dtype": "float32"}
    return picture(list(shape), "float32", channels_last=not has_channels_first, low=0, high=1)


class _Communicator:
    """This stands in for mlagents-envs' own, which listens on every interface."""

    def __init__(self, player: Player, greeting: bytes) -> None:
        self.player, self.greeting = player, UnityMessageProto.FromString(greeting).unity_output
        major = self.greeting.rl_initialization_output.package_version.partition(".")[0]
        self._sends_channels_first = major.isdigit() and int(major) >= 3
        self._turned: set[tuple[str, int]] = set()

    def has_channels_first(self, team: str, sensor: int) -> bool:
        """Return whether a sensor has its channels first, in the arrays that mlagents-envs gives."""
        return self._sends_channels_first and (team, sensor) not in self._turned

    def initialize(self, inputs: Any, poll: object = None) -> Any:
        version = self.greeting.rl_initialization_output.communication_version
        require(
            version.startswith("1."),
            f"this build speaks protocol {version}. ML-Agents 1.0 or later and Udacity's builds (API-4) are supported.",
        )
        if self.greeting.rl_initialization_output.package_version.startswith("1.0."):
            inputs.rl_initialization_input.package_version = "0.20.0"  # these refuse a trainer newer than they are
        self.exchange(inputs)
        return self.greeting

    def exchange(self, inputs: Any, poll: object = None) -> Any:
        order = UnityMessageProto(header={"status": OK}, unity_input=inputs)
        message = UnityMessageProto.FromString(self.player.exchange(order.SerializeToString()))
        if message.header.status != OK:
            raise self.player.error("was closed.")
        for team, agents in message.unity_output.rl_output.agentInfos.items() if self._sends_channels_first else ():
            for number, sensor in (pair for agent in agents.value for pair in enumerate(agent.observations)):
                if sensor.compression_type:  # our mlagents-envs decodes a PNG with its channels last, and checks that
                    sensor.shape[:] = [*sensor.shape[1:], sensor.shape[0]]
                    self._turned.add((team, number))
        return message.unity_output


class _Client(UnityEnvironment):
    """It launches and closes nothing: `Player` does."""

    def __init__(self, communicator: _Communicator, meet: Callable[[str, Any], None], **settings: Any) -> None:
        self._get_communicator, self._meet = lambda *_: communicator, meet
        try:
            super().__init__(**settings)
        finally:
            atexit.unregister(self._close)

    def _update_behavior_specs(self, output: Any) -> None:
        """Here a behaviour can be refused by name, before its first observations are read."""
        super()._update_behavior_specs(output)
        for team, spec in self._env_specs.items():
            self._meet(team, spec)
