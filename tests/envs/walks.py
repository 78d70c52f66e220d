"""A small task whose episodes differ in length and in how they end, and the plain loop that ours is held to."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from lit_tennis.envs.base import Status


class Walk(gymnasium.Env):
    """An episode lasts 2 to 7 steps. Those of odd length terminate, in success, and the others are truncated."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = Dict(place=Box(-99, 99, (1,)), left=Box(0, 9, (1,)))
    action_space = Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.left = self.start()
        self.is_odd = bool(self.left % 2)
        return self.observe(), {}

    def start(self):
        return self.np_random.uniform(-1, 1), int(self.np_random.integers(2, 8))

    def step(self, action):
        assert self.left > 0 and self.action_space.contains(action)
        self.place, self.left = self.place + action.item(), self.left - 1
        ends = not self.left and self.is_odd, not self.left and not self.is_odd
        return self.observe(), 1 + self.place, *ends, {"is_success": ends[0]}

    def observe(self):
        return {"place": np.float32([self.place]), "left": np.float32([self.left])}

    def render(self):
        return np.full((8, 8, 3), 30 * self.left, np.uint8)


class SameWalk(Walk):
    """Its seed decides one start for all episodes, so that a further reset changes nothing."""

    def start(self):
        return self.np_random_seed / 10, 2 + self.np_random_seed % 6


def act(observation):
    return np.sin(3 * observation.sum(-1, keepdims=True))


def played_singly(env, seed, frames, repeat=1):
    """A row for each decision: seen, reached, reward and status, and at an end the length, success and return."""

    def flat(observation):
        return gymnasium.spaces.flatten(env.observation_space, observation)

    rows, rewards, seen = [], [], flat(env.reset(seed=seed)[0])
    for _ in range(frames):
        rewards.append(0)
        for _ in range(repeat):
            reached, reward, terminated, truncated, info = env.step(act(seen))
            rewards[-1] += reward
            if done := terminated or truncated:
                break
        status = Status.TERMINATED if terminated else Status.TRUNCATED if truncated else Status.GOES_ON
        ending = [len(rewards), info["is_success"], sum(rewards)] if done else [0, 0, 0]
        rows.append([*seen, *flat(reached), rewards[-1], status, *ending])
        seen, rewards = (flat(env.reset()[0]), []) if done else (flat(reached), rewards)
    return np.array(rows)


def played_together(env, frames):
    """The same rows for each court of one of our environments, without the steps that nothing is learnt from."""
    courts, seen = [[] for _ in range(env.courts)], env.begin()
    while min(map(len, courts)) < frames:
        played = env.play(act(seen))
        columns = seen[:, 0], played.outcome.observation[:, 0], played.outcome.reward, played.status
        rows = np.hstack([*columns, played.ending * played.done[:, None]])
        for court in np.flatnonzero(played.status[:, 0] != Status.CUT_OFF):
            courts[court].append(rows[court])
        seen = env.carry_on(played)
    env.close()
    return np.array([rows[:frames] for rows in courts])


def assert_plays_as_singly(env, make_one, seeds, repeat=1, frames=20):
    ours = played_together(env, frames)
    np.testing.assert_allclose(ours, [played_singly(make_one(), seed, frames, repeat) for seed in seeds], atol=1e-5)


def episodes_of(env, act, count):
    """As a user's own loop gathers them."""
    episodes = []
    for seed in range(count):
        episode = {"observations": [env.reset(seed=seed)[0]], "actions": [], "rewards": [], "terminations": []}
        truncated = False
        while not (truncated or any(episode["terminations"])):
            action = act(episode["observations"][-1])
            observation, reward, terminated, truncated, _ = env.step(action)
            for column, value in zip(episode.values(), (observation, action, reward, terminated), strict=True):
                column.append(value)
        episodes.append(episode)
    return episodes
