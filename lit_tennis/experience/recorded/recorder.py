"""Playing a policy, and keeping its episodes in Minari's form."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.envs.base import Status
from lit_tennis.experience.playing.evaluation import require_an_end
from lit_tennis.experience.playing.history import Playing
from lit_tennis.experience.recorded.minari_files import free_folder, write_dataset
from lit_tennis.experience.recorded.source import NOTES
from lit_tennis.policy.layouts import as_action, as_observation
from lit_tennis.policy.saving import SavedPolicy


def record(
    policy: SavedPolicy, task: Task, name: str, *, episodes: int | None, frames: int | None, noise: float, seed: int
) -> tuple[Any, list[float]]:
    """Whole episodes, until there are so many, or so many frames. Returns the Minari dataset, and their scores."""
    folder, scores = free_folder(name), []

    def enough(played: Iterator[tuple[dict[str, Any], float]]) -> Iterator[dict[str, Any]]:
        total = 0
        for episode, score in itertools.islice(played, episodes):
            scores.append(score)
            yield episode
            if frames and (total := total + len(episode["rewards"])) >= frames:
                return

    with closing(task.make(derive_seeds(seed, Stream.RECORDING, count=1))) as env:
        agents = [[seat.name, seat.kind, seat.team] for seat in env.spaces.seats]
        notes = {"agents": agents, "game": env.spaces.game, "action_repeat": task.action_repeat}
        played = _play(Playing(policy, env, "the policy"), env, noise, np.random.default_rng(seed))
        return write_dataset(name, folder, enough(played), _spaces_of(env), _spec_of(env), {NOTES: notes}), scores


def _play(
    policy: Playing, env: BatchedEnv, noise: float, rng: np.random.Generator
) -> Iterator[tuple[dict[str, Any], float]]:
    low, high = env.spaces.bounds().astype(np.float32)
    observation = env.begin()
    courts: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(env.courts)]
    while True:
        action = policy(observation)
        played = env.play(action + noise * (high - low) / 2 * rng.standard_normal(action.shape, np.float32))
        policy.follow(played)
        columns = (observation, played.outcome.observation, played.action, played.outcome.reward, played.status)
        for court, steps in enumerate(courts):
            if steps or (played.status[court] < Status.CUT_OFF.value).any():  # a VectorEnv may spend a step on a reset
                steps.append(tuple(column[court] for column in columns))
            require_an_end(len(steps))
            if played.done[court]:
                yield _episode(env.spaces, steps, played.outcome.terminated[court]), float(played.score[court])
                steps.clear()
        observation = env.carry_on(played)


def _episode(spaces: Spaces, steps: list[tuple[np.ndarray, ...]], terminated: bool) -> dict[str, Any]:
    seen, reached, action, reward, status = map(np.array, zip(*steps, strict=True))
    observation, is_last = np.concatenate([seen[:1], reached]), np.arange(len(steps)) == len(steps) - 1
    episode: dict[str, Any] = {
        "observations": [as_observation(own, observation[:, row]) for row, own in enumerate(spaces.by_seat)],
        "actions": [as_action(own, action[:, row]) for row, own in enumerate(spaces.by_seat)],
    }
    episode = {
        key: dict(zip(spaces.names, each, strict=True)) if spaces.seats else each[0] for key, each in episode.items()
    }
    if spaces.seats:  # like the observations, Minari's infos begin with the reset
        columns = {"rewards": np.insert(reward, 0, 0, axis=0), "status": np.insert(status, 0, Status.WAITING, axis=0)}
        episode["infos"] = {key: dict(zip(spaces.names, each.T, strict=False)) for key, each in columns.items()}
    rewards = reward[:, : len(spaces.by_seat)].mean(1, dtype=float)
    return episode | {"rewards": rewards, "terminations": is_last & terminated, "truncations": is_last & ~terminated}


def _spaces_of(env: BatchedEnv) -> tuple[gymnasium.Space, gymnasium.Space]:
    """Of the observations and the actions. With several agents, each is a Dict by agent."""
    pairs = env.own_spaces() or [
        (Box(-np.inf, np.inf, (own.observation_size,)), Box(*own.inner_bounds())) for own in env.spaces.by_seat
    ]
    seen, acted = ([pair[place] for pair in pairs] for place in (0, 1))
    if not env.spaces.seats:
        return seen[0], acted[0]
    return Dict(dict(zip(env.spaces.names, seen, strict=True))), Dict(dict(zip(env.spaces.names, acted, strict=True)))


def _spec_of(env: BatchedEnv) -> Any:
    """So that Minari can make the task again. A dataset may be shared, so it holds no options that the user gave."""
    spec: Any = getattr(getattr(env, "envs", [None])[0], "spec", None)
    registered = spec and gymnasium.registry.get(spec.id)
    is_plain = (
        registered
        and isinstance(spec.entry_point, str)
        and spec.kwargs == registered.kwargs
        and not spec.additional_wrappers
    )
    return spec if is_plain else None
