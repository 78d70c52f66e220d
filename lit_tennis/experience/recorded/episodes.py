"""An episode in Minari's form, with T + 1 observations and T actions, checked against a task."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import ACHIEVED, box
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import Rollout, Status
from lit_tennis.envs.boundary import require_bytes
from lit_tennis.policy.layouts import flattened

NEEDED, FLAGS, OTHERS = ("observations", "actions", "rewards"), ("terminations", "truncations"), ("infos", "id")
ROUNDING = 1e-5  # of an action's range


def fields_of(episode: Any) -> Mapping[str, Any]:
    """Return an episode's fields from a dict, or from one of Minari's objects."""
    fields = (
        episode
        if isinstance(episode, Mapping)
        else {key: getattr(episode, key, None) for key in NEEDED + FLAGS + OTHERS}
    )
    for key in NEEDED:
        require(fields.get(key) is not None, f"it lacks `{key}`")
    for key in fields.keys() - {*NEEDED, *FLAGS, *OTHERS}:  # it may be a flag under another name
        raise UserError(f"`{key}` is not one of {', '.join(NEEDED + FLAGS)}")
    return fields


def length_of(episode: Any) -> int:
    rewards = fields_of(episode)["rewards"]
    rewards = next(iter(rewards.values()), ()) if isinstance(rewards, Mapping) else rewards
    return operator.length_hint(rewards) if getattr(rewards, "ndim", 1) else 0


def as_rollout(
    episode: Any,
    spaces: Spaces,
    shrink: Callable[[np.ndarray], np.ndarray],
    needs_whole_court: bool,
    info_keys: Sequence[str],
) -> Rollout:
    """Return an episode as one court's rollout. An episode that has not terminated ends as if at a time limit."""
    fields, steps = fields_of(episode), length_of(episode)
    require(steps, "it has no steps")
    observation = np.zeros((steps + 1, spaces.rows, spaces.observation_size), np.float32)
    action = np.zeros((steps, spaces.rows, spaces.action_size), np.float32)
    reward, status = np.zeros((steps, spaces.rows), np.float32), np.full((steps, spaces.rows), Status.CUT_OFF, np.int8)
    agents = _by_agent(fields, spaces)
    require(
        len(agents) == spaces.rows or not needs_whole_court, "it is one agent's, and these networks read every agent"
    )
    for row, agent in enumerate(agents):
        own = spaces.by_agent[row]
        layout = own.observation_layout or box(own.observation_size)
        seen = _rows(layout, own.observation_size, agent["observations"], "observation", steps, steps + 1)
        acted = _rows(own.action_layout, own.action_size, agent["actions"], "action", steps)
        observation[: len(seen), row, : own.observation_size] = seen
        action[:, row, : own.action_size] = _within(acted, own)
        reward[:, row], status[:, row] = _column(agent["rewards"], "reward", steps), _status(agent, steps)
        if len(seen) == steps:  # with no final observation the last step is lost, unless nothing could follow it
            needs_none = status[-1, row] == Status.TERMINATED and ACHIEVED not in layout.get("keys", ())
            observation[-1, row] = observation[-2, row]
            status[-1, row] = Status.TERMINATED if needs_none else Status.CUT_OFF

    require_bytes(observation, spaces, by_step=True)
    observation, unscored = shrink(observation), np.zeros((1, steps))
    return Rollout(
        worker=unscored.astype(int),
        observation=observation[None, :-1],
        action=action[None],
        guided=unscored.astype(bool),
        ours=np.ones((1, *status.shape), bool),
        next_observation=observation[None, 1:],
        reward=reward[None],
        status=status[None],
        score=unscored,
        done=unscored.astype(bool),
        ending=unscored,
        info=_info(fields, info_keys, steps, spaces) if info_keys else None,
    )


def _info(fields: Mapping[str, Any], keys: Sequence[str], steps: int, spaces: Spaces) -> np.ndarray:
    """Return the chosen keys as [1, steps, agents, keys]. Minari's infos begin with an entry for the reset."""
    infos, values = fields.get("infos") or {}, np.zeros((1, steps, spaces.rows, len(keys)), np.float32)
    for (place, key), (row, name) in product(enumerate(keys), enumerate(spaces.names or [""])):
        require(key in infos, f"its `infos` lack {key}, which data.task.info_keys names")
        own = infos[key].get(name) if isinstance(infos[key], Mapping) else infos[key]
        values[0, :, row, place] = _column(np.ravel(own)[-steps:], key, steps)
    return values


def _by_agent(fields: Mapping[str, Any], spaces: Spaces) -> list[Mapping[str, Any]]:
    """Split an episode by agent name, or along its second axis. One agent's may stand for any, if all are alike."""
    if not spaces.agents:
        return [fields]
    if isinstance(fields["actions"], Mapping) and set(fields["actions"]) == set(spaces.names):
        infos = fields.get("infos") or {}  # Minari has one reward and one ending for a step, so the agents' are there
        fields = {
            **fields,
            **{
                key: {name: each[1:] for name, each in infos[key].items()}
                for key in ("rewards", "status")
                if isinstance(infos.get(key), Mapping)
            },
        }
        return [
            {key: each.get(name) if isinstance(each, Mapping) else each for key, each in fields.items()}
            for name in spaces.names
        ]
    require(not spaces.is_padded, f"its observations and actions must be dicts by agent: {', '.join(spaces.names)}")
    if flattened(spaces.action_layout or box(spaces.action_size), fields["actions"], "its action").ndim < 3:
        return [fields]
    columns = {key: np.asarray(fields[key]) for key in NEEDED + FLAGS if fields.get(key) is not None}
    for key, each in columns.items():
        require(each.shape[1:2] in ((), (spaces.rows,)), f"its {key} are not of {spaces.rows} agents")
    return [
        {key: each[:, row] if each.ndim > 1 else each for key, each in columns.items()} for row in range(spaces.rows)
    ]


def _rows(layout: dict[str, Any] | None, size: int, values: Any, name: str, *counts: int) -> np.ndarray:
    with np.errstate(over="ignore"):  # the infinity that results is named below
        rows = flattened(layout or box(size), values, f"its {name}")
    if rows.shape not in [(count, size) for count in counts]:
        wanted = " or ".join(map(str, counts))
        raise UserError(f"its {name}s have the shape {rows.shape}, and its rewards call for {wanted} of them")
    return _finite(rows, name)


def _column(values: Any, name: str, steps: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return _finite(np.asarray(values, np.float32).reshape(steps, 1), name)[:, 0]
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        raise UserError(f"it needs one {name} for each of its {steps} steps") from error


def _finite(rows: np.ndarray, name: str) -> np.ndarray:
    for step, index in np.argwhere(~np.isfinite(rows))[:1]:
        raise UserError(f"at step {step}, the {name} has a value of {rows[step, index]}")
    return rows


def _within(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    low, high = spaces.bounds()
    slack = ROUNDING * np.maximum(high - low, np.abs(high))
    for step, index in np.argwhere((actions < low - slack) | (actions > high + slack))[:1]:
        raise UserError(
            f"at step {step}, the action has {actions[step, index]:g} at index {index}, "
            f"outside the task's bounds of [{low[index]:g}, {high[index]:g}]"
        )
    return actions.clip(low, high)


def _status(fields: Mapping[str, Any], steps: int) -> np.ndarray:
    if fields.get("status") is not None:
        status = _column(fields["status"], "status", steps)
        require(np.isin(status, list(Status)).all(), "its status has an unknown value")
        return status
    terminated, truncated = (
        np.zeros(steps, bool) if fields.get(key) is None else _column(fields[key], key[:-1], steps) != 0
        for key in FLAGS
    )
    for step in np.flatnonzero((terminated | truncated)[:-1])[:1]:
        raise UserError(f"at step {step}, it ends, and then goes on: give each episode by itself")
    return np.append(np.full(steps - 1, Status.GOES_ON), Status.TERMINATED if terminated[-1] else Status.TRUNCATED)
