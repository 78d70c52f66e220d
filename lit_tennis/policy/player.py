"""What `lit_tennis.train` and `lit_tennis.load` return."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_tennis.core.errors import require
from lit_tennis.core.files import write_atomically
from lit_tennis.core.layouts import MASK, box
from lit_tennis.core.spaces import Spaces
from lit_tennis.policy.exporting import export, format_of
from lit_tennis.policy.frame_stack import stack_of, state_after, state_size
from lit_tennis.policy.layouts import as_action, flattened, with_mask
from lit_tennis.policy.resize import shrinking
from lit_tennis.policy.saving import SavedPolicy


class Player:
    """This is a policy that speaks its task's own spaces."""

    def __init__(self, policy: SavedPolicy) -> None:
        self.saved, self._spaces = policy, policy.spaces
        self._rows = {agent.name: row for row, agent in enumerate(self._spaces.agents)}
        self._shrink = shrinking(self._spaces, policy.picture_size)
        self._state: Any = None

    def __call__(self, observation: Any, action_masks: Any = None) -> Any:
        """Map one observation or a batch, as the task gives them, to noise-free actions that its `step` takes.

        A policy with a history remembers its observations until `reset`.
        """
        action, self._state = self.predict(observation, self._state, action_masks=action_masks)
        return action

    def reset(self) -> None:
        """Begin a new episode."""
        self._state = None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action and the next state, as in Stable-Baselines3. It is deterministic, and keeps nothing."""
        if isinstance(observation, Mapping):
            if agents := {agent: each for agent, each in observation.items() if str(agent) in self._rows}:
                agents |= {
                    key: self._masked(agents[key], each) for key, each in (action_masks or {}).items() if key in agents
                }
                return self._for_agents(agents, state, episode_start)
            if not (self.saved.is_multi_agent or "keys" in (self._spaces.observation_layout or {})):
                each = {
                    key: self.predict(own, (state or {}).get(key), episode_start) for key, own in observation.items()
                }
                actions, states = ({key: pair[place] for key, pair in each.items()} for place in (0, 1))
                return actions, states if self.saved.history > 1 else None
        require(
            not (self.saved.is_multi_agent and (isinstance(observation, Mapping) or self._spaces.is_padded)),
            f"this policy takes a dict of observations by agent: {', '.join(self._rows)}",
        )
        observation = observation if action_masks is None else self._masked(observation, action_masks)
        action, state = self._act(np.array(_flat(self._spaces, observation), order="C"), state, episode_start)
        return as_action(self._spaces, action), state

    def _masked(self, observation: Any, mask: Any) -> Any:
        has_masks = any(each.mask for each in self._spaces.by_agent)
        require(has_masks, "this policy learnt without action masks, so it cannot follow one")
        return with_mask(observation, mask)

    def _for_agents(self, observations: Mapping[Any, Any], state: Any, episode_start: Any) -> tuple[Any, Any]:
        rows = {agent: self._rows[str(agent)] for agent in observations}
        own = {agent: self._spaces.agents[row].spaces for agent, row in rows.items()}
        seen = {agent: _flat(own[agent], observations[agent]) for agent in rows}
        batch = np.broadcast_shapes(*(each.shape[:-1] for each in seen.values()))
        court = np.zeros((*batch, self._spaces.rows, self._spaces.observation_size), np.float32)
        for agent, row in rows.items():
            court[..., row, : own[agent].observation_size] = seen[agent]
        actions, state = self._act(court, state, episode_start)
        if state is not None:  # an agent that is out of play begins anew when it comes
            state[..., ~np.isin(np.arange(self._spaces.rows), [*rows.values()]), :] = 0
        return {agent: as_action(own[agent], actions[..., row, :]) for agent, row in rows.items()}, state

    def _act(self, observation: np.ndarray, state: Any, episode_start: Any) -> tuple[np.ndarray, np.ndarray | None]:
        observation, past_actions = self._shrink(observation), self._spaces.past_actions
        if self.saved.history == 1:
            return self.saved.act(observation), None
        shape = (*observation.shape[:-1], state_size(observation.shape[-1] + past_actions, self.saved.history))
        state = np.zeros(shape, np.float32) if state is None else np.array(state, np.float32)
        require(
            state.shape == shape,
            "this policy remembers a batch of another shape: call reset(), or give predict the state that it last gave",
        )
        begins = np.asarray(False if episode_start is None else episode_start, bool)
        require(begins.size == 1 or begins.shape == shape[: begins.ndim], "episode_start needs one flag for each row")
        state[begins.item() if begins.size == 1 else begins] = 0
        stack = stack_of(newest := torch.from_numpy(observation), torch.from_numpy(state), past_actions)
        action = self.saved.act(stack.numpy())
        return action, state_after(newest, stack, torch.tensor(action), past_actions).numpy()

    def save(self, path: str | Path) -> None:
        """Write the policy as ONNX if the name ends in `.onnx`, as torch.export if `.pt2`, or else as TorchScript."""
        path = Path(path).expanduser()
        write_atomically(path, export(self.saved, format_of(path)))

    def __repr__(self) -> str:
        return f"<A lit-tennis policy with {self.saved.spaces}>"


def _flat(spaces: Spaces, observation: Any) -> np.ndarray:
    if mask := spaces.mask:
        first = observation[0] if isinstance(observation, list) and observation else observation
        require(isinstance(first, Mapping) and MASK in first, "this policy needs the task's mask: pass action_masks")
    flat = flattened(spaces.observation_layout or box(spaces.observation_size), observation)
    sizes = np.cumsum([0, *(branch.stop - branch.start for branch in spaces.branches)]) if mask else ()
    for start, stop in pairwise(sizes):
        require(flat[..., mask[start:stop]].any(-1).all(), "the action mask allows nothing, so there is no action")
    require(np.isfinite(flat).all(), "the observation has a value that is not finite, so there is no action for it")
    return flat
