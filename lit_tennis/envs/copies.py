"""Courts that are each a copy of one environment. Gymnasium's have one agent."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.spaces import Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome
from lit_tennis.envs.goals import Goals, goals_of
from lit_tennis.envs.pictures import Channels, claim_graphics, release_graphics
from lit_tennis.envs.spaces import STEP_RETURNS, as_spaces, first_observation, one_number, one_observation, success_in
from lit_tennis.policy.layouts import as_action

Job = Callable[[int], None]

MOST_THREADS = 256


class Threads:
    """This steps slow courts at once. A ThreadPoolExecutor would keep Python from exiting while a step hangs."""

    def __init__(self, are_used: bool) -> None:
        self._are_used = are_used
        self._threads: list[Thread] = []
        self._jobs: SimpleQueue[tuple[Job, int, SimpleQueue] | None] = SimpleQueue()

    def each(self, job: Job, courts: Sequence[int]) -> None:
        """Do the job for all these courts: at once if threads are used, and otherwise in turn."""
        if not self._are_used:
            for court in courts:
                job(court)
            return
        while len(self._threads) < min(len(courts), MOST_THREADS):
            self._threads.append(Thread(target=self._serve, name="court", daemon=True))
            self._threads[-1].start()
        finished: SimpleQueue[tuple[int, BaseException | None]] = SimpleQueue()
        for court in courts:
            self._jobs.put((job, court, finished))
        for _, error in sorted(finished.get() for _ in courts):
            if error is not None:
                error.add_note("This court ran on a thread. If the task cannot, set data.task.side_by_side to false.")
                raise error

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + 1  # after an interruption a job may be under way, or may hang
        while self._threads:
            self._threads.pop().join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        for job, court, finished in iter(self._jobs.get, None):
            try:
                job(court)
            except BaseException as error:
                finished.put((court, error))
            else:
                finished.put((court, None))


class Rules(NamedTuple):
    """This says how a task wants its environments played."""

    solved_score: float | None
    order: Spaces | None
    action_repeat: int
    side_by_side: bool
    channels: Channels


class Copies(BatchedEnv):
    """Each court is a copy of one environment. A subclass steps one, perhaps on a thread, and writes only its rows."""

    def __init__(self, envs: Sequence[Any], seeds: Sequence[int], spaces: Spaces, rules: Rules) -> None:
        spaces = spaces.in_order_of(rules.order or spaces)
        super().__init__(len(envs), spaces.rows, spaces, "mean", rules.solved_score)
        self.envs, self.action_repeat = envs, rules.action_repeat
        self.observation = np.zeros((len(envs), spaces.rows, spaces.observation_size))
        self._threads = Threads(rules.side_by_side and len(envs) > 1)
        self.reseed(seeds)

    @abstractmethod
    def reset_court(self, court: int, seed: int | None) -> None:
        """Write its first observation."""

    @abstractmethod
    def step_court(self, action: np.ndarray, reward: np.ndarray, ends: np.ndarray, court: int) -> None:
        """Write its observation, its row of `reward` [N, A], and its column of `ends` [2, N]: terminated, truncated."""

    def reseed(self, seeds: Sequence[int]) -> None:
        self.unused_seeds = dict(enumerate(seeds))

    def restart(self, mask: np.ndarray) -> np.ndarray:
        seeds = {court: self.unused_seeds.pop(court, None) for court in np.flatnonzero(mask).tolist()}
        self._threads.each(lambda court: self.reset_court(court, seeds[court]), list(seeds))
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        reward, ends = np.zeros((self.courts, self.agents), np.float32), np.zeros((2, self.courts), bool)
        self._threads.each(partial(self.step_court, action, reward, ends), range(self.courts))
        return Outcome(self.readings(self.observation), reward, ends[0], ends[1])

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._threads.close()
        for env in self.envs:
            env.close()
        super().close(raise_if_closed=raise_if_closed)


class GymnasiumEnv(Copies):
    def __init__(self, envs: Sequence[Any], seeds: Sequence[int], rules: Rules) -> None:
        spaces = as_spaces(
            envs[0].observation_space, envs[0].action_space, envs[0].metadata.get("game"), channels=rules.channels
        )
        super().__init__(envs, seeds, spaces, rules)
        self._draws = spaces.has_pictures

    def close(self, *, raise_if_closed: bool = True) -> None:
        for env in self.envs if self._draws and not self.is_closed else ():
            release_graphics(env)
        super().close(raise_if_closed=raise_if_closed)

    def own_spaces(self) -> list[tuple[Any, Any]]:
        return [(self.envs[0].observation_space, self.envs[0].action_space)]

    def goals(self) -> Goals | None:
        return goals_of(self.envs[0])

    def reset_court(self, court: int, seed: int | None) -> None:
        if self._draws:
            claim_graphics(self.envs[court])
        observation = first_observation(self.envs[court].reset(seed=seed))
        self.observation[court, 0] = one_observation(self.spaces, observation, court, self.frames_played)

    def step_court(self, action: np.ndarray, reward: np.ndarray, ends: np.ndarray, court: int) -> None:
        frame, earned = self.frames_played, 0.0
        if self._draws:
            claim_graphics(self.envs[court])
        for _ in range(self.action_repeat):
            result = self.envs[court].step(as_action(self.spaces, action[court, 0]))  # anew, since a task may change it
            require(len(result) == 5, STEP_RETURNS)
            observation, paid, terminated, truncated, info = result
            self._add_info(court, 0, info)
            earned += one_number(paid, "a reward", frame)
            ended = one_number(terminated, "`terminated`", frame), one_number(truncated, "`truncated`", frame)
            if any(ended):
                ends[:, court] = ended
                if (success := success_in(info)) is not None:
                    self._successes[court] = one_number(success, "a success", frame)
                break
        self.observation[court, 0], reward[court, 0] = one_observation(self.spaces, observation, court, frame), earned
