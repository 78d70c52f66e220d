"""Udacity's builds, which speak the protocol of ML-Agents 0.4."""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from lit_tennis.core.errors import require
from lit_tennis.envs.base import Status
from lit_tennis.envs.unity.player import OK, Player
from lit_tennis.envs.unity.scene import Agent, Report, Scene

# Each field is its number, type and name. A map travels as a list of entries, and an enum as an int32.
FIELDS = {
    "Envelope": ["1 Header header", "2 Output output", "3 Input input"],
    "Header": ["1 int32 status"],
    "Output": ["1 State state", "2 Greeting greeting"],
    "Input": ["1 Order order", "2 Welcome welcome"],
    "Greeting": ["2 string version", "5 Brain[] brains", "6 Parameters parameters"],
    "Welcome": ["1 int32 seed"],
    "Brain": [
        "1 int32 frame_size",
        "2 int32 frames",
        "3 int32 action_size",
        "4 bytes[] cameras",
        "6 int32 action_type",
        "8 string name",
        "9 int32 brain_type",
    ],
    "Parameters": ["1 Parameter[] entries"],
    "Parameter": ["1 string key", "2 float value"],
    "Order": ["1 BrainActions[] brains", "2 Parameters parameters", "3 bool is_training", "4 int32 command"],
    "BrainActions": ["1 string name", "2 Actions agents"],
    "Actions": ["1 Action[] each"],
    "Action": ["1 float[] values"],
    "State": ["1 bool global_done", "2 BrainInfos[] brains"],
    "BrainInfos": ["1 string name", "2 Infos agents"],
    "Infos": ["1 Info[] each"],
    "Info": ["1 float[] observation", "7 float reward", "8 bool done", "9 bool max_step_reached", "10 int32 id"],
}
STEP, RESET = 0, 1
CONTINUOUS = 1
EXTERNAL = 2


def _build_envelope() -> type:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="legacy.proto", syntax="proto3")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields):
            label = Field.LABEL_REPEATED if kind.endswith("[]") else Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if (kind := kind.removesuffix("[]")) in FIELDS:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))


Envelope = _build_envelope()


class LegacyScene(Scene):
    def __init__(
        self,
        player: Player,
        greeting: bytes,
        *,
        seed: int,
        behaviour: str | None,
        parameters: dict[str, float],
        realtime: bool,
    ) -> None:
        super().__init__(player, behaviour)
        self._heard: set[Agent] = set()
        hello = self._read(greeting).greeting
        require(
            hello.version == "API-4",
            f"this build speaks {hello.version}. Udacity's builds (API-4) and ML-Agents 1.0 or later are supported.",
        )
        known = [entry.key for entry in hello.parameters.entries]
        for key in parameters:
            require(
                key in known, f"data.task.parameters: this build has no {key}. It has: {', '.join(known) or 'none'}"
            )
        self._settings = {
            "is_training": not realtime,
            "parameters": {"entries": [{"key": key, "value": value} for key, value in parameters.items()]},
        }

        external = [brain for brain in hello.brains if brain.brain_type == EXTERNAL]
        self._idle = {
            brain.name: np.zeros(brain.action_size if brain.action_type == CONTINUOUS else 1) for brain in external
        }
        for brain in external:
            if self._is_chosen(brain.name):
                require(not brain.cameras, f"{brain.name} has camera observations, which need ML-Agents 1.0 or later")
                self._enlist(
                    brain.name,
                    observations=brain.frame_size * brain.frames,
                    actions=brain.action_size * (brain.action_type == CONTINUOUS),
                    branches=[brain.action_size] * (brain.action_type != CONTINUOUS),
                    frame_size=brain.frame_size if brain.frames > 1 else None,
                )
        require(
            self.teams,
            f"this build has no External brain{f' named {behaviour}' if behaviour else ''} to train. "
            f"Its External brains: {', '.join(self._idle) or 'none'}",
        )
        self._send(welcome={"seed": seed})

    def reset(self) -> list[Report]:
        self._state = self._send(order={"command": RESET, **self._settings}).state
        self._heard |= set(self._infos())
        return self._decisions()

    def step(self, actions: dict[Agent, np.ndarray]) -> list[Report]:
        brains = [
            {
                "name": brain.name,
                "agents": {"each": [self._action(brain.name, i.id, actions) for i in brain.agents.each]},
            }
            for brain in self._state.brains
            if brain.name in self._idle
        ]
        self._state = self._send(order={"command": STEP, "brains": brains}).state

        # A finished agent has restarted before it reports, so its observation belongs to its next episode.
        scene_ended, infos = self._state.global_done, self._infos()
        endings = [
            Report(
                agent,
                Status.CUT_OFF if info.max_step_reached or not info.done else Status.TERMINATED,
                info.reward,
                None,
            )
            for agent, info in infos.items()
            if info.done or scene_ended
        ]
        # A message holds only the agents that asked for a decision, so compare with all that have ever been heard.
        self._heard |= set(infos)
        everyone_ended = scene_ended or 0 < len(endings) == len(self._heard)
        if scene_ended:  # the others' rows must not cross the reset
            endings += [Report(agent, Status.CUT_OFF, 0.0, None) for agent in self._heard - set(infos)]
        return endings + (self.reset() if everyone_ended else self._decisions())

    def _action(self, brain: str, id: int, actions: dict[Agent, np.ndarray]) -> dict[str, list[float]]:
        if (action := actions.get(Agent(brain, id))) is None:
            return {"values": self._idle[brain].tolist()}
        return {"values": np.hstack(self._in_parts(brain, action[None]))[0].tolist()}

    def _infos(self) -> dict[Agent, Any]:
        ours = (brain for brain in self._state.brains if brain.name in self.teams)
        return {Agent(brain.name, info.id): info for brain in ours for info in brain.agents.each}

    def _decisions(self) -> list[Report]:
        return [
            Report(agent, Status.GOES_ON, info.reward, np.array(info.observation[:], np.float32))
            for agent, info in self._infos().items()
        ]

    def _send(self, **input: Any) -> Any:
        return self._read(self.player.exchange(Envelope(header={"status": OK}, input=input).SerializeToString()))

    def _read(self, request: bytes) -> Any:
        envelope = Envelope.FromString(request)  # type: ignore[attr-defined]
        if envelope.header.status != OK:
            raise self.player.error("was closed.")
        return envelope.output
