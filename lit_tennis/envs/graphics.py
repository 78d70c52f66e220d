"""Gymnasium's MuJoCo tasks draw in whichever graphics context is current. Once another has closed, they draw black."""

from typing import Any

from gymnasium.vector import SyncVectorEnv

from lit_tennis.envs.making import is_borrowed


def claim_graphics(env: Any) -> None:
    """Before it draws."""
    for viewer in _viewers(env)[-1:]:
        viewer.make_context_current()


def release_graphics(env: Any) -> None:
    """Before it closes. The garbage collector would free its buffers later, in another task's context."""
    for viewer in [] if is_borrowed(env) else _viewers(env):
        viewer.make_context_current()
        viewer.con.free()


def _viewers(env: Any) -> list[Any]:
    envs = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else [env]
    viewers = (getattr(getattr(each.unwrapped, "mujoco_renderer", None), "viewer", None) for each in envs)
    return [viewer for viewer in viewers if hasattr(viewer, "con")]
