"""Policies from outside lit-tennis: random play, a function, an object with `predict`, or a plain model file."""

import copy
import inspect
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map

from lit_tennis.core.errors import UserError, first_line, naming, require
from lit_tennis.core.importing import import_module, member
from lit_tennis.core.layouts import MASK, box
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.exporting import load_exported
from lit_tennis.policy.exports.formats import PlainModel
from lit_tennis.policy.heads import TaskAction
from lit_tennis.policy.layouts import as_observation, flattened
from lit_tennis.policy.player import Player
from lit_tennis.policy.saving import SavedPolicy

RANDOM = "random"
AgentPolicy = Callable[[np.ndarray, bool], np.ndarray]
"""This maps one agent's flat observation, and whether its episode begins, to its flat action."""


@dataclass
class OutsidePolicy:
    """This policy knows no task. It plays each agent apart, and sees what the task itself would give that agent."""

    name: str
    source: Any

    def playing(self, spaces: Spaces) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
        """Return a function from observations [N, A, O], where episodes begin, and who must act, to actions."""
        agents: dict[tuple[int, int], AgentPolicy] = {}
        under_way: set[tuple[int, int]] = set()  # those that have acted in their episode
        rng, (low, high) = np.random.default_rng(0), spaces.bounds()

        def act(observation: np.ndarray, begins: np.ndarray, acting: np.ndarray) -> np.ndarray:
            action = np.zeros((*observation.shape[:2], spaces.action_size), np.float32)
            if self.source is RANDOM:
                return rng.uniform(low, high, action.shape).astype(np.float32)
            under_way.difference_update(zip(*np.nonzero(begins), strict=True))
            for place in np.ndindex(len(observation), len(spaces.by_agent)):
                own = spaces.by_agent[place[1]]
                seen, at = observation[place][: own.observation_size], (place[0], place[1])
                if acting[at] and (not own.mask or seen[own.mask].any()):
                    agents[at] = agents.get(at) or self._for_agent(own)
                    chosen = agents[at](seen, at not in under_way)
                    require(chosen.shape == (own.action_size,), f"{self.name} gave {len(chosen)} actions, and not one")
                    action[at][: len(chosen)] = chosen
                    under_way.add(at)
            return action

        return act

    def _for_agent(self, spaces: Spaces) -> AgentPolicy:
        if isinstance(self.source, PlainModel):
            return lambda row, _: self._of_model(row, spaces)
        # An object that can be reset has a state, such as an integral, so each agent needs its own.
        has_state = hasattr(self.source, "reset") and not hasattr(self.source, "predict")
        source, state = copy.deepcopy(self.source) if has_state else self.source, None
        function, added = getattr(source, "predict", source), (spaces.observation_layout or {}).get("added_mask")
        taken = list(inspect.signature(function).parameters)[1:]  # the observation itself may be called `state`

        def act(row: np.ndarray, begins: bool) -> np.ndarray:
            nonlocal state
            seen = tree_map(lambda part: part[0], as_observation(spaces, row[None]))
            extras = {"deterministic": True, "state": None if begins else state, "episode_start": np.array([begins])}
            extras |= {"action_masks": row[spaces.mask] != 0} if spaces.mask else {}
            if added:  # the task itself gives its mask apart
                seen = seen["observation"] if added == "beside" else {key: seen[key] for key in seen if key != MASK}
            if has_state and begins:
                self._call(source.reset)
            action = self._call(function, seen, **{key: extras[key] for key in extras if key in taken})
            if function is not source:
                require(isinstance(action, tuple) and len(action) == 2, f"{self.name} must predict (action, state)")
                action, state = action
            try:
                flat = flattened(spaces.action_layout or box(spaces.action_size), action, f"the action of {self.name}")
                require(np.isfinite(flat).all(), f"the action of {self.name} is not finite")
            except UserError as error:
                raise UserError(f"{error}. It was {action!r:.200}") from error
            return flat

        return act

    def _of_model(self, row: np.ndarray, spaces: Spaces) -> np.ndarray:
        """A model gives a score for each discrete option, such as its Q value, or else the chosen option's number."""
        output = np.ravel(self._call(self.source.run, row[None])).astype(np.float32)
        if len(output) == spaces.action_size:
            scores = output[spaces.options]  # their ranks lie within the bounds of a one-hot
            output[spaces.options] = 1 - (-scores).argsort(kind="stable").argsort() / len(output) + 0 * scores
            return output
        count = spaces.action_size - len(spaces.options) + len(spaces.branches)
        require(len(output) == count, f"{self.name} gives {len(output)} values, and this task has {spaces}")
        return TaskAction(spaces).inverse(output)

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
            cause = str(error).strip().rpartition("\n")[2] if "TorchScript" in str(error) else first_line(error)
            raise UserError(f"{self.name} failed on this task's observation, with {place}: {cause}") from error


AnyPlayer = SavedPolicy | OutsidePolicy


def is_outside_name(name: str) -> bool:
    return name == RANDOM or bool(re.fullmatch(r".+:[A-Za-z_][\w.]*", name))


def load_policy(given: Any) -> AnyPlayer:
    """Return the policy of a file, of `random` or `module:name`, or of an object. Only the user may choose this."""
    if isinstance(given, Player):
        return given.saved
    if not isinstance(given, str | Path):
        require(callable(given) or hasattr(given, "predict"), "a policy must be a function, or have `predict`")
        return OutsidePolicy(getattr(given, "__name__", type(given).__name__), given)
    name, path = str(given), Path(given).expanduser()
    if path.is_file() or not is_outside_name(name):
        try:
            return load_exported(path)
        except PlainModel as model:
            return OutsidePolicy(name, model)
    if name == RANDOM:
        return OutsidePolicy(name, RANDOM)
    module, _, inner = name.rpartition(":")
    found = member(import_module(module), inner)
    require(found is not None, f"{module} has no {inner}")
    require(callable(found) or hasattr(found, "predict"), f"{name} is no function, and no object with `predict`")
    with naming(name):
        return OutsidePolicy(name, found() if isinstance(found, type) else found)
