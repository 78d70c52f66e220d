"""A Gymnasium VectorEnv, whose environments are the courts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from lit_tennis.core.errors import naming, require
from lit_tennis.core.seeds import BAND
from lit_tennis.envs.base import BatchedEnv, Outcome, Played, Status
from lit_tennis.envs.boundary import checked
from lit_tennis.envs.copies import Rules
from lit_tennis.envs.goals import Goals, goals_of
from lit_tennis.envs.pictures import claim_graphics, release_graphics
from lit_tennis.envs.spaces import (
    STEP_RETURNS,
    SUCCESS_KEYS,
    as_spaces,
    first_observation,
    one_number,
    one_observation,
    success_in,
)
from lit_tennis.policy.layouts import as_action, as_numpy, flattened


class VectorCourts(BatchedEnv):
    """With NEXT_STEP, a court spends the step after its episode on the reset. That step's status is CUT_OFF.

    No court can pause while the others repeat their actions. So one that has ended plays on unseen, and is reset
    before the next decision, whatever the mode.
    """

    def __init__(self, env: VectorEnv, seeds: Sequence[int], rules: Rules) -> None:
        spaces = as_spaces(
            env.single_observation_space, env.single_action_space, env.metadata.get("game"), channels=rules.channels
        )
        super().__init__(env.num_envs, 1, spaces.in_order_of(rules.order or spaces), solved_score=rules.solved_score)
        self.vector, self.action_repeat, declared = env, rules.action_repeat, _autoreset_mode(env)
        self.mode, self._knows_mode = declared or AutoresetMode.NEXT_STEP, bool(declared)
        self._resets_itself = self.mode is not AutoresetMode.DISABLED and self.action_repeat == 1
        # Its workers reset once more on the next step, though they have just been reset.
        resets_twice = self.mode is AutoresetMode.NEXT_STEP and not getattr(env.unwrapped, "shared_memory", True)
        require(
            self._resets_itself or not resets_twice,
            "data.task.action_repeat needs this AsyncVectorEnv to have shared_memory, or another autoreset_mode",
        )
        self.observation = np.zeros((self.courts, 1, spaces.observation_size))
        self._is_resetting = np.zeros(self.courts, bool)
        self._draws = spaces.has_pictures
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        """Not every VectorEnv takes a list. Gymnasium's count up from one seed, and must not leave its band."""
        self._unused_seeds = [min(seeds[0], (seeds[0] // BAND + 1) * BAND - self.courts)]

    def own_spaces(self) -> list[tuple[Any, Any]]:
        return [(self.vector.single_observation_space, self.vector.single_action_space)]

    def goals(self) -> Goals | None:
        return goals_of(self.vector)

    def restart(self, mask: np.ndarray) -> np.ndarray:
        if self._draws:
            claim_graphics(self.vector)
        if mask.all():
            result = self.vector.reset(seed=self._unused_seeds.pop() if self._unused_seeds else None)
        else:
            result = self.vector.reset(options={"reset_mask": mask.copy()})
        observation = first_observation(result)
        rows, self._tensor_device = self._rows(observation), _device_of(observation)
        require(
            self.mode is AutoresetMode.DISABLED or np.array_equal(rows[~mask], self.observation[~mask]),
            "data.task.action_repeat needs a VectorEnv whose `reset` follows options['reset_mask'], and this one "
            "changed its other environments too. Repeat the action within its own `step`.",
        )
        self.observation[mask], self._is_resetting[mask] = rows[mask], False
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        if self._draws:
            claim_graphics(self.vector)
        reached, earned = self.observation.copy(), np.zeros(self.courts, np.float32)
        ends, in_play = np.zeros((2, self.courts), bool), ~self._is_resetting
        for steps_left in reversed(range(self.action_repeat)):
            reward, step_ends, info = self._step_once(action)
            done = step_ends[0] | step_ends[1]
            earned += reward * in_play
            for court in np.flatnonzero(in_play).tolist() if self.info_keys else ():
                own = info.get("final_info", info) if done[court] else info
                self._add_info(court, 0, _info_of(own, court, self.info_keys))
            reached[in_play], ends[:, in_play] = self.observation[in_play], step_ends[:, in_play]
            if (ended := done & in_play).any():
                self._read_last_info(info, ended, reached)
            in_play &= ~done
            if not in_play.any():
                break
            if steps_left and done.any() and self.mode is AutoresetMode.DISABLED:
                self.restart(done)  # or it would refuse the next step
        reached[self._is_resetting] = self.observation[self._is_resetting]
        self._lengths[self._is_resetting] -= 1  # `play` counts a step for every court
        return Outcome(reached, earned[:, None], ends[0], ends[1])

    def play(self, action: np.ndarray) -> Played:
        played = super().play(action)
        played.status[self._is_resetting] = Status.CUT_OFF.value
        self._is_resetting[:] = played.done & (self.mode is AutoresetMode.NEXT_STEP)
        return played

    def carry_on(self, played: Played) -> np.ndarray:
        if not (self._resets_itself and played.done.any()):
            return super().carry_on(played)
        self._ending[played.done] = self._beginning
        return self._checked_observation(self.observation.copy())

    def close(self, *, raise_if_closed: bool = True) -> None:
        if self._draws and not self.is_closed:
            release_graphics(self.vector)
        self.vector.close()
        super().close(raise_if_closed=raise_if_closed)

    def acting(self) -> np.ndarray:
        return ~self._is_resetting[:, None]

    def _step_once(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, Mapping[str, Any]]:
        """Return the rewards [N], the flags `terminated` and `truncated` [2, N], and the info."""
        result = self.vector.step(_on_device(as_action(self.spaces, action[:, 0]), self._tensor_device))
        require(len(result) == 5 and isinstance(result[4], Mapping), f"{STEP_RETURNS}, with one dict as the info")
        observation, reward, terminated, truncated, info = result
        self.observation[:] = self._rows(observation)
        ends = np.array([self._column(terminated, "`terminated`", bool), self._column(truncated, "`truncated`", bool)])
        return self._column(reward, "a reward", np.float32), ends, info

    def _read_last_info(self, info: Mapping[str, Any], ended: np.ndarray, reached: np.ndarray) -> None:
        """Note each success. With SAME_STEP, the info also has the observations that were `reached`."""
        final = next((info[key] for key in ("final_obs", "final_observation") if key in info), None)
        shown = AutoresetMode.NEXT_STEP if final is None else AutoresetMode.SAME_STEP
        self.mode, self._knows_mode = self.mode if self._knows_mode else shown, True
        require(
            (shown is AutoresetMode.SAME_STEP) == (self.mode is AutoresetMode.SAME_STEP),
            f"the task's autoreset mode is {self.mode.name}, which its `step` does not follow: an episode's "
            "last info must have `final_obs` or `final_observation` in the mode SAME_STEP, and only then",
        )
        if final is not None:
            reached[ended] = self._last_observations(final, ended)
        for court in np.flatnonzero(ended).tolist():
            if (success := success_in(_info_of(info.get("final_info", info), court))) is not None:
                self._successes[court] = one_number(success, "a success", self.frames_played)

    def _rows(self, observation: Any) -> np.ndarray:
        name = f"after frame {self.frames_played:,}, the task's observation"
        rows = flattened(self.spaces.observation_layout or {}, observation, name, np.float64)
        require(rows.shape[:-1] == (self.courts,), f"{name} must have a row for each of its {self.courts} environments")
        return rows[:, None]

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        return checked(np.ravel(as_numpy(values)), f"the task gave {name}", (self.courts,), self.frames_played, dtype)

    def _last_observations(self, final: Any, done: np.ndarray) -> np.ndarray:
        """Gymnasium gives an object for each court, and simulators that work in batches give a batch."""
        if not (isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)):
            return self._rows(final)[done]
        courts = np.flatnonzero(done).tolist()
        return np.stack([[one_observation(self.spaces, final[court], court, self.frames_played)] for court in courts])


def _autoreset_mode(env: VectorEnv) -> AutoresetMode | None:
    """Return the mode that it declares. Without one, the info of its first ending decides."""
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return env.unwrapped.autoreset_mode  # some releases keep its metadata in a dict that other VectorEnvs share
    if "autoreset_mode" not in env.metadata:
        return None
    with naming("the task's metadata['autoreset_mode']"):
        return AutoresetMode(env.metadata["autoreset_mode"])


def _info_of(info: Any, court: int, wanted: Sequence[str] = SUCCESS_KEYS) -> Any:
    """Return some keys of one court's info. Beside each key, `_key` may say which courts gave it."""
    if not isinstance(info, Mapping):
        return info[court]
    keys = [key for key in wanted if key in info and (f"_{key}" not in info or info[f"_{key}"][court])]
    return {key: info[key][court] for key in keys if np.ndim(info[key])}


def _device_of(observation: Any) -> torch.device | None:
    """Return the device of a task that gives tensors, since it takes them there too."""
    while isinstance(observation, Mapping | tuple):
        observation = next(iter(observation.values() if isinstance(observation, Mapping) else observation), None)
    return observation.device if isinstance(observation, torch.Tensor) else None


def _on_device(action: Any, device: torch.device | None) -> Any:
    if isinstance(action, dict):
        return {key: _on_device(part, device) for key, part in action.items()}
    if isinstance(action, tuple):
        return tuple(_on_device(part, device) for part in action)
    return action if device is None else torch.as_tensor(action).to(device)
