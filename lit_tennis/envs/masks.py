"""Action masks that a task gives in `info` or from `action_masks()`. Each becomes a part of its observation."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from lit_tennis.core.errors import require
from lit_tennis.core.layouts import MASK
from lit_tennis.envs.spaces import as_spaces, first_observation
from lit_tennis.policy.layouts import with_mask

METHOD = "action_masks"  # as in sb3-contrib


def with_masks_observed(env: Any) -> Any:
    """Wrap a task that has such a mask. Only a first reset can show whether its `info` has one."""
    if isinstance(env, ParallelEnv):
        agents = getattr(env, "possible_agents", ())
        if not any(_lacking(env.observation_space(agent), env.action_space(agent), agent) for agent in agents):
            return env
        masked = [agent for agent, info in env.reset(seed=0)[1].items() if MASK in info]
        kinds = [env.action_space(agent) for agent in masked]  # an agent may join later
        return _Parallel(env, [agent for agent in agents if env.action_space(agent) in kinds]) if masked else env
    is_vector = isinstance(env, VectorEnv)
    spaces = [getattr(env, f"{'single_' * is_vector}{name}_space") for name in ("observation", "action")]
    if not (options := _lacking(*spaces)):
        return env
    first_observation(result := env.reset(seed=0))
    if is_vector:
        has_method = hasattr(env.unwrapped, "call") and all(env.unwrapped.call("has_wrapper_attr", METHOD))
        asks = MASK not in result[1] and (has_method or hasattr(env.unwrapped, METHOD))
        require(
            not asks or env.metadata.get("autoreset_mode") not in (AutoresetMode.SAME_STEP, "SameStep"),
            f"data.task: this VectorEnv resets before `{METHOD}` can give an episode's last mask. Put it in `info`.",
        )
        return _Vector(env, options) if asks or MASK in result[1] else env
    return _Single(env, options) if MASK in (result[1] or ()) or env.has_wrapper_attr(METHOD) else env


def _lacking(seen: gymnasium.Space, acted: gymnasium.Space, who: str = "the task") -> int:
    """Return the number of options, unless the observation has their mask already."""
    has_mask = isinstance(seen, Dict) and MASK in seen.spaces
    return 0 if has_mask else len(as_spaces(MultiBinary(1), acted, None, who).options)


def _space_with_mask(seen: gymnasium.Space, options: int) -> Dict:
    space = Dict([*(seen.items() if isinstance(seen, Dict) else [("observation", seen)]), (MASK, MultiBinary(options))])
    vars(space)["added_mask"] = "within" if isinstance(seen, Dict) else "beside"  # for its layout
    return space


class _Single(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, options: int) -> None:
        super().__init__(env)
        self.options, self.observation_space = options, _space_with_mask(env.observation_space, options)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self._observed(observation, info, is_last=False), info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(action)
        return self._observed(observation, outcome[-1], is_last=any(outcome[1:3])), *outcome

    def _observed(self, observation: Any, info: Any, is_last: bool) -> dict[str, Any]:
        if MASK in (info or ()):
            return with_mask(observation, info[MASK])
        if self.env.has_wrapper_attr(METHOD):
            return with_mask(observation, self.env.get_wrapper_attr(METHOD)())
        return with_mask(observation, np.ones(self.options * is_last))  # an empty one is refused, by its step


class _Vector(VectorWrapper):
    def __init__(self, env: VectorEnv, options: int) -> None:
        super().__init__(env)
        self.single_observation_space = _space_with_mask(env.single_observation_space, options)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.masks = np.ones((env.num_envs, options))

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self._observed(observation, info), info

    def step(self, actions: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        for key in info.keys() & {"final_obs", "final_observation"}:
            final, masks = info[key], self._masks_in(info.get("final_info"), np.ones_like(self.masks))
            is_batch = not isinstance(final, list) and getattr(final, "dtype", None) != np.dtype(object)
            info[key] = with_mask(final, masks) if is_batch else [*map(with_mask, final, masks)]
        return self._observed(observation, info), reward, terminated, truncated, info

    def _observed(self, observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        inner: Any = self.env.unwrapped
        if MASK not in info and hasattr(inner, METHOD):
            info = {MASK: inner.action_masks()}
        elif MASK not in info and hasattr(inner, "call") and all(inner.call("has_wrapper_attr", METHOD)):
            info = {MASK: np.stack([with_mask(0, each)[MASK] for each in inner.call(METHOD)])}
        self.masks = self._masks_in(info, self.masks)
        return with_mask(observation, self.masks)

    def _masks_in(self, info: Any, others: np.ndarray) -> np.ndarray:
        """Return the masks that an info has. Beside them, `_action_mask` may say which courts gave one."""
        if not (isinstance(info, Mapping) and MASK in info):
            return others
        masks = with_mask(0, _without_flags(info[MASK]))[MASK]
        given = np.asarray(info.get(f"_{MASK}", [True] * len(others)))
        if getattr(masks, "dtype", None) == np.dtype(object):  # of lists or tuples
            masks = [
                with_mask(0, own)[MASK] if has else old for own, has, old in zip(masks, given, others, strict=True)
            ]
        return np.where(given[:, None], masks, others) if np.shape(masks) == others.shape else masks


def _without_flags(masks: Any) -> Any:
    if not isinstance(masks, Mapping):
        return masks
    return {key: _without_flags(each) for key, each in masks.items() if key[:1] != "_" or key[1:] not in masks}


class _Parallel(BaseParallelWrapper):
    def __init__(self, env: ParallelEnv, agents: list[Any]) -> None:
        super().__init__(env)
        self.options = {agent: _lacking(env.observation_space(agent), env.action_space(agent)) for agent in agents}

    def observation_space(self, agent: Any) -> gymnasium.Space:
        own = self.env.observation_space(agent)
        return _space_with_mask(own, self.options[agent]) if self.options.get(agent) else own

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._observed(observations, infos), infos

    def step(self, actions: Any) -> Any:
        observations, *outcome = self.env.step(actions)
        return self._observed(observations, outcome[-1]), *outcome

    def _observed(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> dict[Any, Any]:
        return observations | {
            agent: with_mask(observations[agent], infos.get(agent, {}).get(MASK, np.ones(options)))
            for agent, options in self.options.items()
            if options and agent in observations
        }
