"""Playing a policy, and keeping its episodes in Minari's form."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from torch.utils._pytree import tree_flatten, tree_unflatten

from lit_tennis.core.secrets import secret_variables
from lit_tennis.core.seeds import Stream, derive_seeds
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs import BatchedEnv, Task
from lit_tennis.envs.base import Played, Status
from lit_tennis.experience.playing.evaluation import require_an_end
from lit_tennis.experience.playing.explorer import ActionNoise, Gaussian
from lit_tennis.experience.playing.match import Match
from lit_tennis.experience.recorded.minari_files import free_folder, write_dataset
from lit_tennis.experience.recorded.source import NOTES
from lit_tennis.policy.layouts import as_action, as_observation
from lit_tennis.policy.outside import AnyPlayer


def record(
    policy: AnyPlayer, task: Task, name: str, *, episodes: int | None, frames: int | None, noise: float, seed: int
) -> tuple[Any, list[float]]:
    """Record whole episodes up to a number of them, or of frames. Return the Minari dataset, and their scores."""
    folder, scores = free_folder(name), []

    def enough(played: Iterator[tuple[dict[str, Any], float]]) -> Iterator[dict[str, Any]]:
        total = 0
        for episode, score in itertools.islice(played, episodes):
            scores.append(score)
            yield episode
            if frames and (total := total + len(episode["rewards"])) >= frames:
                return

    with closing(task.make(derive_seeds(seed, Stream.RECORDING, count=1))) as env:
        agents = [[agent.name, agent.kind, agent.team] for agent in env.spaces.agents]
        notes = {"agents": agents, "game": env.spaces.game, "action_repeat": task.action_repeat}
        played = _episodes(policy, env, noise, np.random.default_rng(seed), episodes)
        return write_dataset(name, folder, enough(played), _spaces_of(env), _spec_of(env), {NOTES: notes}), scores


def _episodes(
    policy: AnyPlayer, env: BatchedEnv, noise: float, rng: np.random.Generator, episodes: int | None
) -> Iterator[tuple[dict[str, Any], float]]:
    """Yield one episode of each court in turn, since the first ones to end would be the shortest."""
    action_noise = ActionNoise(env.spaces, Gaussian(1.0))
    turn, courts = 0, min(episodes or env.courts, env.courts)
    playing = [_Episode(env.spaces) for _ in range(courts)]
    finished: list[deque[tuple[dict[str, Any], float]]] = [deque() for _ in range(courts)]

    def with_noise(action: np.ndarray) -> np.ndarray:
        return action_noise.added(action, rng.standard_normal(action.shape, np.float32), noise, rng)

    for observation, played in Match(env, policy).steps(env.begin(), with_noise):
        for court in range(courts):
            info = dict(zip(env.info_keys, env.info[court].T.copy(), strict=True))
            playing[court].add(observation[court], played, court, info)
            if played.done[court]:
                finished[court].append(
                    (playing[court].fields(played.outcome.terminated[court]), played.score[court].item())
                )
                playing[court] = _Episode(env.spaces)
        while finished[turn]:
            yield finished[turn].popleft()
            turn = (turn + 1) % courts


class _Episode:
    """Its observations grow in place and in their own types, so it takes little more memory than its size."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.steps = spaces, list[tuple[np.ndarray, ...]]()
        self.infos: dict[str, list[np.ndarray]] = {}
        self.seen: dict[int, bytearray] = defaultdict(bytearray)

    def add(self, observation: np.ndarray, played: Played, court: int, info: dict[str, np.ndarray]) -> None:
        if not (self.steps or (played.status[court] < Status.CUT_OFF.value).any()):
            return  # a VectorEnv may spend a step on a reset
        rows = np.stack([*[observation] * (not self.steps), played.outcome.observation[court]])
        self.parts, self.tree = tree_flatten(self._by_agent(as_observation, rows))
        for place, part in enumerate(self.parts):
            self.seen[place] += part.tobytes()
        self.steps.append((played.action[court], played.outcome.reward[court], played.status[court]))
        for key, value in info.items():
            self.infos.setdefault(key, [0 * value]).append(value)  # Minari's infos begin with the reset
        require_an_end(len(self.steps))

    def fields(self, terminated: bool) -> dict[str, Any]:
        spaces, (action, reward, status) = self.spaces, map(np.array, zip(*self.steps, strict=True))
        parts = [
            np.frombuffer(self.seen[n], each.dtype).reshape(-1, *each.shape[1:]) for n, each in enumerate(self.parts)
        ]
        episode = {"observations": tree_unflatten(parts, self.tree), "actions": self._by_agent(as_action, action)}
        columns = {key: np.array(each) for key, each in self.infos.items()}
        if spaces.agents:  # like the observations, Minari's infos begin with the reset
            columns["rewards"] = np.insert(reward, 0, 0, axis=0)
            columns["status"] = np.insert(status, 0, Status.WAITING, axis=0)
            episode["infos"] = {key: dict(zip(spaces.names, each.T, strict=False)) for key, each in columns.items()}
        elif columns:
            episode["infos"] = {key: each[:, 0] for key, each in columns.items()}
        rewards = reward[:, : len(spaces.by_agent)].mean(1, dtype=float)
        is_last = np.arange(len(reward)) == len(reward) - 1
        return episode | {
            "rewards": rewards,
            "terminations": is_last & terminated,
            "truncations": is_last & ~terminated,
        }

    def _by_agent(self, convert: Callable[[Spaces, np.ndarray], Any], rows: np.ndarray) -> Any:
        each = [convert(own, rows[:, row]) for row, own in enumerate(self.spaces.by_agent)]
        return dict(zip(self.spaces.names, each, strict=True)) if self.spaces.agents else each[0]


def _spaces_of(env: BatchedEnv) -> tuple[gymnasium.Space, gymnasium.Space]:
    """Return the spaces of the observations and the actions. With several agents, each is a Dict by agent."""
    pairs = env.own_spaces() or [
        (Box(-np.inf, np.inf, (own.observation_size,)), Box(*own.inner_bounds())) for own in env.spaces.by_agent
    ]
    seen, acted = ([pair[place] for pair in pairs] for place in (0, 1))
    if not env.spaces.agents:
        return seen[0], acted[0]
    return Dict(dict(zip(env.spaces.names, seen, strict=True))), Dict(dict(zip(env.spaces.names, acted, strict=True)))


def _spec_of(env: BatchedEnv) -> Any:
    """Return the spec by which Minari can make the task again, unless it has options, since a dataset may be shared."""
    spec: Any = getattr(getattr(env, "envs", [None])[0], "spec", None)
    registered = spec and gymnasium.registry.get(spec.id)
    is_plain = (
        registered
        and isinstance(spec.entry_point, str)
        and spec.kwargs == registered.kwargs
        and not secret_variables(spec.kwargs)
        and not spec.additional_wrappers
    )
    return spec if is_plain else None
