"""A stand-in for a Unity player, speaking either wire protocol. `build` writes an executable that starts one."""

import argparse
import io
import json
import os
import shlex
import struct
import sys
import time
import uuid
from pathlib import Path

import grpc
import numpy as np
from PIL import Image

from tests.envs.unity.scenes import Choosing, Football, Reaching, Spotting, Staggered, Tennis
from tests.envs.unity.wire import decode, encode, first

STEP, RESET, QUIT = range(3)
ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")


def build(path, protocol, *options):
    """The script stays the player's parent, as people's wrappers do."""
    command = shlex.join([sys.executable, "-m", "tests.envs.unity.stand_in", protocol, *map(str, options)])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(Path(__file__).parents[3]))} {command} "$@"\n')
    path.chmod(0o755)
    return str(path)


def floats(values):
    return np.asarray(values, "<f4").tobytes()


class Player:
    def __init__(self, options):
        self.options, self.waiting, self.steps = options, {}, 0
        self.heard = {"arguments": sys.argv[1:], "parameters": {}}
        self.scene = self.make_scene(0)
        port = options.port if options.protocol == "legacy" else options.mlagents_port
        channel = grpc.insecure_channel(f"localhost:{port}")
        grpc.channel_ready_future(channel).result(60)
        self.call = channel.unary_unary(f"/communicator_objects.{self.service}/Exchange")

    def make_scene(self, seed):
        if self.options.camera:
            return Spotting(seed)
        if self.options.discrete:
            return Choosing(self.options.discrete)
        if self.options.body:
            return Reaching(self.options.body, seed)
        if self.options.football:
            return Football()
        if self.options.staggered:
            return Staggered(self.options.staggered, self.options.respawn)
        return Tennis(seed, self.options.courts, explicit_resets=self.options.protocol == "modern")

    def play(self):
        welcome = self.exchange({2: self.greeting()})
        self.scene = self.make_scene(first(decode(welcome[2][0]), 1))
        self.heard["trainer"] = first(decode(welcome[2][0]), 3, b"").decode()
        output = None
        while True:
            order = decode(self.exchange(output)[1][0])
            self.read_settings(order)
            if first(order, 4) == QUIT:
                return
            if first(order, 4) == RESET:
                infos = self.scene.reset()
                if self.options.report:
                    self.options.report.write_text(json.dumps(self.heard))
            else:
                infos = self.scene.step(self.read_actions(order))
                self.steps += 1
            if self.steps == self.options.after:
                infos = self.misbehave(infos)
            output = self.output(infos)

    def exchange(self, output):
        reply = decode(self.call(encode({1: {1: 200}} | ({2: output} if output else {}))))
        if first(decode(reply[1][0]), 1) != 200:
            time.sleep(600 * (self.options.fault == "linger"))
            sys.exit()
        return decode(reply[3][0])

    def read_actions(self, order):
        actions = {}
        for entry in map(decode, order[1]):
            given = [self.action_in(decode(action)) for action in decode(entry[2][0])[1]]
            actions |= dict(zip(self.waiting.get(entry[1][0].decode(), []), given, strict=True))
        return actions

    def action_in(self, action):
        if action[7]:  # ML-Agents 1.x packs discrete actions as varints, which are single bytes here
            return np.frombuffer(action[7][0], np.uint8)
        return np.frombuffer(action[self.action_field][0], "<f4")

    def misbehave(self, infos):
        if self.options.fault == "crash":
            self.options.logFile.write_text("NullReferenceException in TennisAgent\n")
            os._exit(3)
        time.sleep(600 * (self.options.fault == "hang"))
        return [info._replace(reward=float("nan")) for info in infos] if self.options.fault == "nan" else infos


class Legacy(Player):
    service, action_field = "UnityToExternal", 1

    def greeting(self):
        scene, fault = self.scene, self.options.fault
        if self.options.discrete:
            brains = [
                {1: size, 2: 1, 3: options, 6: 0, 8: name, 9: 2} for name, (size, options, _) in scene.brains.items()
            ]
            return {1: "Academy", 2: "API-4", 5: brains}
        brain = {1: scene.frame_size, 2: scene.frames, 3: scene.actions, 5: [""] * scene.actions}
        brain |= {4: [{1: 84, 2: 84}] * (fault == "camera"), 6: 1, 7: 1}
        brain |= {8: f"{scene.name}Brain", 9: 3 if fault == "idle" else 2}
        return {1: "Academy", 2: self.options.version or "API-4", 5: brain, 6: {1: {1: "gravity", 2: 9.81}}}

    def read_settings(self, order):
        if first(order, 4) == RESET:
            self.heard["training"] = bool(first(order, 3))
            for entry in map(decode, decode(first(order, 2, b""))[1]):
                self.heard["parameters"][entry[1][0].decode()] = first(entry, 2)

    def output(self, infos):
        """A finished agent reports once, with its old episode's reward and its new episode's observation."""
        endings, agents = {info.id: info for info in infos if info.done}, []
        for info in (info for info in infos if not info.done):
            end = endings.get(info.id, info)
            agents.append({1: floats(info.observation), 7: end.reward, 8: end.done, 9: end.time_limit, 10: info.id})
        brains = {}
        for agent in agents:
            name = self.scene.behaviour(agent[10])[0] if self.options.discrete else f"{self.scene.name}Brain"
            brains.setdefault(name, []).append(agent)
        self.waiting = {name: [agent[10] for agent in own] for name, own in brains.items()}
        return {1: {1: False, 2: [{1: name, 2: {1: own}} for name, own in brains.items()]}}


class Modern(Player):
    service, action_field = "UnityToExternalProto", 6

    def greeting(self):
        self.announced = set()
        return {
            1: "Academy",
            2: self.options.version or "1.5.0",
            7: self.options.package,
            8: dict.fromkeys(range(1, 8), True),
        }

    def read_settings(self, order):
        data = first(order, 5, b"")
        while data:
            channel, (length,) = uuid.UUID(bytes_le=data[:16]), struct.unpack_from("<i", data, 16)
            payload, data = data[20 : 20 + length], data[20 + length :]
            if channel == ENGINE and struct.unpack_from("<i", payload) == (2,):
                self.heard["time_scale"] = struct.unpack_from("<f", payload, 4)[0]
            elif channel == PARAMETERS:
                self.heard["parameters"][payload[4:-8].decode()] = struct.unpack("<f", payload[-4:])[0]

    def read_actions(self, order):
        return super().read_actions(order) if self.options.fault != "idle" else dict.fromkeys(range(2), (0, 0))

    def camera(self, picture):
        """From release 3 on, the shape has the channels first. With no graphics, a camera sees nothing."""
        picture = picture * ("-nographics" not in sys.argv)
        planes = picture.transpose(2, 0, 1) if self.options.package >= "3" else picture
        if self.options.camera == "none":
            return {1: list(planes.shape), 4: {1: floats(planes / 255)}}
        Image.fromarray(picture).save(png := io.BytesIO(), "PNG")
        return {1: list(planes.shape), 2: 1, 3: png.getvalue()}

    def output(self, infos):
        fault, teams, sizes, self.waiting = self.options.fault, {}, {}, {}
        for info in infos * (fault != "idle"):
            name, size = (
                self.scene.behaviour(info.id)
                if hasattr(self.scene, "behaviour")
                else (self.scene.name, self.scene.actions)
            )
            sizes[team := f"{name}?team={self.scene.team(info.id)}"] = size
            seen = [{1: [len(info.observation)], 4: {1: floats(info.observation)}}]
            seen = [self.camera(info.picture), *seen] if self.options.camera else seen
            agent = {7: info.reward, 8: info.done, 9: info.time_limit, 10: info.id, 13: seen}
            agent |= {11: bytes([0] * (size - 1) + [1])} if self.options.discrete else {}
            teams.setdefault(team, []).append(agent)
            self.waiting.setdefault(team, []).extend([info.id] * (not info.done))
        actions = {team: {2: 1, 3: [size]} if self.options.discrete else {1: size} for team, size in sizes.items()}
        brains = [{7: team, 8: True, 9: actions[team]} for team in teams if team not in self.announced]
        self.announced |= set(teams)
        output = {1: {2: [{1: team, 2: {1: agents}} for team, agents in teams.items()]}}
        return output | ({2: {5: brains}} if brains else {})


def play_alone(model, episodes):
    """As an agent does whose behaviour has a model. Returns its scores."""
    import onnxruntime

    scene, session, scores = Spotting(0), onnxruntime.InferenceSession(model), []
    infos = scene.reset()
    for _ in range(episodes):
        memory, score = np.zeros([1, *session.get_inputs()[-1].shape[1:]], np.float32), 0.0
        while True:
            sensors = np.float32(infos[-1].picture.transpose(2, 0, 1) / 255), np.float32(infos[-1].observation)
            given = {f"obs_{number}": each[None] for number, each in enumerate(sensors)} | {"recurrent_in": memory}
            action, memory = session.run(["continuous_actions", "recurrent_out"], given)
            infos = scene.step({0: action[0]})
            score += infos[0].reward
            if infos[0].done:
                break
        scores.append(score)
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("protocol", choices=["legacy", "modern"])
    for flag in ("--port", "--mlagents-port", "--staggered", "--after", "--episodes"):
        parser.add_argument(flag, type=int)
    parser.add_argument("--courts", type=int, default=1)
    parser.add_argument("--discrete", choices=Choosing.BRAINS)
    parser.add_argument("--body", choices=Reaching.BODIES)
    parser.add_argument("--football", action="store_true")
    parser.add_argument("--respawn", action="store_true", help="an agent's next episode has a new id")
    parser.add_argument("--fault", choices=["camera", "idle", "crash", "hang", "nan", "linger"])
    parser.add_argument("--camera", choices=["png", "none"], help="a scene that has one, with this compression")
    parser.add_argument("--model", help="play with this ONNX file, and no trainer")
    parser.add_argument("--version")
    parser.add_argument("--package", default="2.0.0")
    parser.add_argument("--report", type=Path, help="where to write the settings that arrived")
    parser.add_argument("-logFile", type=Path)
    options, _ = parser.parse_known_args()
    if options.model:
        print(json.dumps(play_alone(options.model, options.episodes)))
    else:
        (Legacy if options.protocol == "legacy" else Modern)(options).play()
