"""A Unity build, or the Editor, as a task."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lit_tennis.core.errors import require, require_positive, require_range
from lit_tennis.envs.base import BatchedEnv, Scoring, Task
from lit_tennis.envs.tennis import SOLVED_SCORE

EDITOR, EDITOR_PORT = "editor", 5004


@dataclass
class Unity(Task):
    """This is a Unity build, or the Editor. Each worker runs its own player.

    Args:
        path: The executable or a wrapper script, or `editor` to wait for the Play button. `--unity` sets it.
        behaviour: The one behaviour or brain to train. The others then stand still.
        agents: How many agents share a court, and so a score. By default 2 in Tennis, or else a group of each team.
        scoring: How their returns make that score.
        solved_score: The mean over 100 episodes that solves the task. By default 0.5 in Udacity's Tennis, or else none.
        parameters: The build's environment parameters.
        time_scale: How much faster than real time an ML-Agents 1.x build runs. A Udacity build chooses for itself.
        realtime: Show the game, at its own speed. Otherwise the player is headless.
        arguments: Further arguments for the executable.
        timeout: The seconds to wait for the player to start, or to answer.
        port: By default, a free one for a build, and 5004 for the Editor.
        roll_call_steps: The least number of steps for which to watch for agents, before the first episode.
        two_sides: Whether the first half of each brain's agents play the second half, as in Udacity's Soccer.
    """

    path: str | None = None
    behaviour: str | None = None
    agents: int | None = None
    scoring: Scoring = "max"
    solved_score: float | Literal["own"] | None = "own"
    parameters: dict[str, float] | None = None
    time_scale: float = 20.0
    realtime: bool = False
    arguments: tuple[str, ...] = ()
    timeout: float = 60.0
    port: int | None = None
    roll_call_steps: int = 0
    two_sides: bool = False

    def __post_init__(self) -> None:
        require_range("data.task.agents", 1 if self.agents is None else self.agents, 1)
        require_positive("data.task.time_scale", self.time_scale)
        require_positive("data.task.timeout", self.timeout)
        require_range("data.task.port", self.port or 0, 0, 65_535)
        require_range("data.task.roll_call_steps", self.roll_call_steps, 0)
        self.exclusive = self.path == EDITOR or bool(self.port)
        self._has_cameras = False

    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        """The scene decides how many courts there are, and takes the first seed."""
        # gRPC and mlagents-envs are imported only by those who need them.
        from lit_tennis.envs.unity.env import UnityEnv
        from lit_tennis.envs.unity.legacy import LegacyScene
        from lit_tennis.envs.unity.modern import ModernScene
        from lit_tennis.envs.unity.player import LEGACY, Player, find_executable
        from lit_tennis.envs.unity.scene import Scene

        require(self.path, "name the Unity build with --unity PATH")
        executable = None if self.path == EDITOR else find_executable(str(self.path))
        headless = () if self.realtime else (*["-nographics"] * (not self._has_cameras), "-batchmode")
        port = self.port or (0 if executable else EDITOR_PORT)
        player = Player(executable, port, (*headless, *self.arguments), self.timeout)
        try:
            if not executable:
                print(f"Waiting on port {port}: press Play in the Unity Editor.", file=sys.stderr)
            greeting, seed, parameters = player.receive(), seeds[0], self.parameters or {}
            scene: Scene
            if player.server.service == LEGACY:
                scene = LegacyScene(
                    player, greeting, seed=seed, behaviour=self.behaviour, parameters=parameters, realtime=self.realtime
                )
            else:
                speed = 1.0 if self.realtime else self.time_scale
                scene = ModernScene(
                    player, greeting, seed=seed, behaviour=self.behaviour, parameters=parameters, time_scale=speed
                )
            env = UnityEnv(
                scene,
                agents=self.agents,
                scoring=self.scoring,
                roll_call_steps=self.roll_call_steps,
                two_sides=self.two_sides,
            )
        except BaseException:
            player.close()
            raise
        if executable and "-nographics" in headless and env.spaces.has_pictures:  # its cameras would see nothing
            env.close()
            self._has_cameras = True
            return self.make(seeds)
        own = SOLVED_SCORE if env.is_tennis else None
        env.solved_score = own if self.solved_score == "own" else self.solved_score
        return env
