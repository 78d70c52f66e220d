"""From what a user names, an id, a class or a function, to one environment with its wrappers."""

import inspect
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, vector
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.env_registry.exceptions import FailedToImport
from pettingzoo.utils import BaseParallelWrapper

from lit_tennis.core.describe import describe
from lit_tennis.core.errors import UserError, first_line, require
from lit_tennis.core.importing import import_module, member

Env: TypeAlias = gymnasium.Env | VectorEnv | ParallelEnv | AECEnv
Maker = Callable[..., Any]
Wrapper = str | dict[str, Any]

EXTRAS = {"mujoco": "MuJoCo", "box2d": "Box2D"}
OWN_WRAPPERS = "gymnasium.wrappers"
NORMALISERS = (NormalizeObservation, NormalizeReward, vector.NormalizeObservation, vector.NormalizeReward)
NAMING_HINT = (
    " If a package registers this id, name both as package:id. A class or function of your own is named as module:name."
)


class _Borrowed:
    def close(self) -> None:
        """Closing is left to the environment's owner."""


class _BorrowedGymnasium(_Borrowed, gymnasium.Wrapper):
    pass


class _BorrowedParallel(_Borrowed, BaseParallelWrapper):
    pass


class _BorrowedVector(_Borrowed, VectorWrapper):  # type: ignore[misc]
    pass


class _FirstCourt(VectorWrapper):
    def render(self) -> Any:
        pictures: Any = self.env.render()
        return pictures if getattr(pictures, "ndim", None) == 3 else pictures[0]


def find_maker(name: str) -> Maker | None:
    """Return what makes the task that is named, or None where the name is one for Gymnasium's registry."""
    module, _, inner = name.rpartition(":")
    found = member(import_module(module), inner) if module else None
    if found is None and inner not in gymnasium.registry and inner in pettingzoo.parallel_registry:
        return partial(pettingzoo.make, "parallel", inner)
    if not module:
        return None
    found = found.parallel_env if inspect.ismodule(found) and hasattr(found, "parallel_env") else found
    specs = [spec for spec in gymnasium.registry.values() if spec.name == inner]
    own_ids = [spec for spec in specs if found is None or spec.entry_point in (name, found)]
    if inner in gymnasium.registry or own_ids or (found is None and re.search(r"-v\d+$", inner)):
        return None
    require(
        module != "__main__" or found,
        f"{inner} was made in a script or notebook: go on there, with lit_tennis.train(..., resume=RUN)",
    )
    require(callable(found), f"data.task.id: {module} has no class or function {inner}")
    return found


def make_env(name: str, maker: Maker | None, options: dict[str, Any], *, to_render: bool = False) -> Env:
    try:
        env = _make(name, maker, options, to_render)
    except (gymnasium.error.DependencyNotInstalled, FailedToImport) as error:
        raise _missing_package(name, error) from error
    may_change = to_render and not isinstance(env, _Borrowed | VectorEnv)
    if may_change and "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"  # its function may have no way to ask. A borrowed one stays as it is.
    return env


def for_filming(env: Any, action_repeat: int) -> Env:
    """It draws one court, and its rate is that of decisions."""
    if action_repeat > 1:
        env.metadata = env.metadata | {"render_fps": (env.metadata.get("render_fps") or 30) / action_repeat}
    return _FirstCourt(env) if isinstance(env, VectorEnv) else env


def _make(name: str, maker: Maker | None, options: dict[str, Any], to_render: bool) -> Env:
    if maker is None:
        return _from_registry(name, _own_copy(options) | ({"render_mode": "rgb_array"} if to_render else {}))
    if to_render:
        with suppress(TypeError, UserError):  # with **kwargs, only a trial shows whether it takes this one
            return _call(name, maker, _own_copy(options) | {"render_mode": "rgb_array"})
    return _call(name, maker, _own_copy(options))


def _own_copy(value: Any) -> Any:
    """Copy plain data, since a task may change what it is given. Other objects are the user's to share."""
    if type(value) is dict:
        return {key: _own_copy(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_own_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def borrowed(env: Any) -> Env:
    _require_playable(env, "the task")
    if isinstance(env, VectorEnv):
        return _BorrowedVector(env)
    return _BorrowedParallel(env) if isinstance(env, ParallelEnv) else _BorrowedGymnasium(env)


def is_borrowed(env: Any) -> bool:
    """Return whether the environment within any wrappers is one that the user made and still owns."""
    return isinstance(env, _Borrowed) or (isinstance(env, gymnasium.Wrapper | VectorWrapper) and is_borrowed(env.env))


def wrapped(env: Env, wrapper: Wrapper) -> Env:
    module, name, arguments = parts_of(wrapper)
    module = vector.__name__ if module == OWN_WRAPPERS and isinstance(env, VectorEnv) else module
    found = member(import_module(module), name)
    require(callable(found), f"data.task.wrappers: {module} has no wrapper {name}")
    _require_arguments(found, (env,), arguments, f"data.task.wrappers: {name}")
    return found(env, **_own_copy(arguments))


def parts_of(wrapper: Wrapper) -> tuple[str, str, dict[str, Any]]:
    """Its module, name and arguments. It is written as in the Stable-Baselines3 zoo."""
    match wrapper:
        case str(path):
            arguments: Any = {}
        case dict() if len(wrapper) == 1:
            [(path, arguments)] = wrapper.items()
        case _:
            path = arguments = None  # type: ignore[assignment]
    require(
        path and ":" not in path and isinstance(arguments, dict | None),
        f"data.task.wrappers: write each as `Name` or `Name: {{argument: value}}`, not as {describe(wrapper)}",
    )
    module, _, name = path.rpartition(".")
    return module or OWN_WRAPPERS, name, arguments or {}


def reward_threshold(env: Any) -> float | None:
    if isinstance(env, VectorEnv) and not env.spec and isinstance(env.unwrapped, SyncVectorEnv):
        env = env.unwrapped.envs[0]
    return getattr(getattr(env, "spec", None), "reward_threshold", None)


def refuse_own_statistics(env: Any) -> None:
    """Refuse a wrapper that keeps running statistics, since each copy would have its own, and an export none."""
    reason = (
        "evaluations and exported policies would lack its statistics. "
        "model.normalise and model.scale_rewards do the same work, and are on by default."
    )
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        is_learning = isinstance(env, NORMALISERS) and env.update_running_mean
        require(not is_learning, f"Remove the wrapper {type(env).__name__}: {reason}")
        env = env.env
    # Their environments may be in other processes, where only an attribute shows such a wrapper.
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(env.call("has_wrapper_attr", "update_running_mean")):
        is_learning = any(env.get_attr("update_running_mean"))
        require(not is_learning, f"Remove the wrapper NormalizeObservation or NormalizeReward: {reason}")


def _from_registry(name: str, options: dict[str, Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # it would repeat this for each evaluation
            return gymnasium.make(name.rpartition(":")[2], **options)
    except gymnasium.error.DependencyNotInstalled:
        raise
    except (gymnasium.error.Error, TypeError) as error:
        if isinstance(error, TypeError) and not re.search("(keyword|positional) argument", str(error)):
            raise (error.__cause__ or error) from None  # the task's own fault, without the options that Gymnasium adds
        hint = NAMING_HINT * isinstance(error, gymnasium.error.UnregisteredEnv)
        cause = first_line(error.__cause__ or error)
        raise UserError(f"data.task.id: Gymnasium cannot make {name}: {cause}{hint}") from None


def _call(name: str, maker: Maker, options: dict[str, Any]) -> Env:
    """`max_episode_steps` means what it does to `gymnasium.make`."""
    limit = (
        None if "max_episode_steps" in inspect.signature(maker).parameters else options.pop("max_episode_steps", None)
    )
    _require_arguments(maker, (), options, f"data.task.options: {name}")
    env = maker(**options)
    _require_playable(env, f"data.task.id: {name}")
    if not limit:
        return env
    require(isinstance(env, gymnasium.Env), "data.task.options: max_episode_steps is for a single gymnasium.Env")
    return TimeLimit(env, limit)


def _require_playable(env: Any, subject: str) -> None:
    require(
        not isinstance(env, AECEnv),
        f"{subject} is turn-based (an AECEnv), and turn-based games are not supported. "
        "All agents must act at once: name its parallel_env, if it has one",
    )
    kind = f"{type(env).__module__}.{type(env).__name__}"
    require(
        isinstance(env, Env), f"{subject} gives a {kind}, and not a gymnasium.Env, VectorEnv or PettingZoo ParallelEnv"
    )
    of_a_vector = ("num_envs", "single_observation_space", "single_action_space")
    for name in of_a_vector if isinstance(env, VectorEnv) else ("observation_space", "action_space"):
        require(hasattr(env, name), f"{subject} must set its {name} when it is made")


def _require_arguments(function: Maker, values: tuple[Any, ...], keywords: dict[str, Any], subject: str) -> None:
    """Refuse a wrong argument with a message, so that an error within the user's own code keeps its traceback."""
    try:
        inspect.signature(function).bind(*values, **keywords)
    except TypeError as error:
        raise UserError(f"{subject} cannot be called with {describe(keywords) or 'no arguments'}: {error}") from error


def _missing_package(name: str, error: Exception) -> UserError:
    for extra, package in EXTRAS.items():
        if extra in str(error).lower():
            return UserError(f"{name} needs {package}, which is not installed: pip install 'lit-tennis[{extra}]'")
    return UserError(f"{name} needs a package that is not installed: {first_line(error)}")
