"""The key layout that every environment shares, for N courts of A agents.

    observation [N, A, O], action [N, A, K], is_init [N, 1]
    next: observation, is_init, reward [N, A, 1]; done, terminated and truncated [N, 1];
          status [N, A], a `Status`; score [N] and ending [N, 2 + A], which count where done

A subclass works in numpy and never sees a TensorDict.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from lit_tennis.core.errors import require
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs.boundary import LegalActions, Readings, are_finite, checked, clipped
from lit_tennis.envs.goals import Goals
from lit_tennis.envs.spaces import one_number

Scoring = Literal["max", "mean", "min", "sum"]


class Status(IntEnum):
    """This says what became of an agent's last action."""

    GOES_ON = 0
    TERMINATED = 1
    TRUNCATED = 2
    CUT_OFF = 3  # there is no last observation: the environment hides it, or the agent is out of play
    WAITING = 4  # the agent is in play, but has no transition in this step


class Outcome(NamedTuple):
    """This is one step of all courts."""

    observation: np.ndarray
    """These are the observations before any restart, as [N, A, O] float32."""
    reward: np.ndarray
    """These are the rewards, as [N, A] float32."""
    terminated: np.ndarray
    """This says where an episode ended by the task's own rules, as [N] bool."""
    truncated: np.ndarray
    """This says where an episode met its time limit, as [N] bool."""


class Played(NamedTuple):
    """This is an outcome with its bookkeeping."""

    outcome: Outcome
    action: np.ndarray
    """These are the actions that led to the outcome, [N, A, K]."""
    status: np.ndarray
    score: np.ndarray
    """This is each court's score, [N], which counts only where its episode is done."""
    done: np.ndarray
    ending: np.ndarray
    """This holds an episode's steps, its success (-1 if the task does not say) and its returns, as [N, 2 + A].

    An agent that has not played in the episode has NaN for its return.
    """


def mean_return(returns: np.ndarray, agents: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, among the chosen agents that played. With none, it is 0."""
    counted = agents & ~np.isnan(returns)
    return returns.sum(-1, where=counted) / np.maximum(counted.sum(-1), 1)


class BatchedEnv(EnvBase):
    """These are courts that step together. A subclass provides `restart` and `advance`."""

    def __init__(
        self, courts: int, agents: int, spaces: Spaces, scoring: Scoring = "max", solved_score: float | None = None
    ) -> None:
        super().__init__(batch_size=torch.Size([courts]))
        self.is_closed = False  # or collectors would never close it
        if agents > 1 and not spaces.agents:
            spaces = Spaces.of_court([AgentSpec(f"agent_{number}", "agent", "", spaces) for number in range(agents)])
        self.courts, self.agents, self.spaces = courts, agents, spaces
        self.scoring, self.solved_score = scoring, solved_score
        self._beginning = np.array([0, -1, *[0.0] * agents])
        self._ending = np.tile(self._beginning, (courts, 1))
        self._lengths, self._successes, self.returns = self._ending[:, 0], self._ending[:, 1], self._ending[:, 2:]
        self._scored: slice | list[int] = slice(None)  # the agents whose returns make the score
        self.frames_played, self._no_score = 0, np.zeros(courts)
        self._sound_layout: list[Any] = []
        self.keep_info(())
        self.readings, self._legal = Readings(spaces), None if spaces.is_continuous else LegalActions(spaces)
        shape = (agents, spaces.action_size)
        self._action_low, self._action_high = (np.broadcast_to(each, shape).copy() for each in spaces.inner_bounds())

        def flag() -> Categorical:
            return Categorical(2, shape=torch.Size([courts, 1]), dtype=torch.bool)

        self.observation_spec = Composite(
            observation=Unbounded((courts, agents, spaces.observation_size)),
            is_init=flag(),
            status=Categorical(len(Status), shape=torch.Size([courts, agents]), dtype=torch.int8),
            score=Unbounded((courts,), dtype=torch.float64),
            ending=Unbounded((courts, 2 + agents), dtype=torch.float64),
            shape=self.batch_size,
        )
        low, high = (torch.tensor(bound).float().expand(courts, *shape).clone() for bound in spaces.bounds())
        self.action_spec = Bounded(low, high)
        self.reward_spec = Unbounded((courts, agents, 1))
        self.done_spec = Composite(done=flag(), terminated=flag(), truncated=flag(), shape=self.batch_size)

    def keep_info(self, keys: Sequence[str]) -> None:
        """From now on, `info` holds the latest step's values for these keys, as [N, A, keys]."""
        self.info_keys, self.info = keys, np.zeros((self.courts, self.agents, len(keys)), np.float32)

    def _add_info(self, court: int, row: int, info: Any) -> None:
        """Add one of the task's own steps, so that a repeated action's values are summed as its rewards are."""
        for place, key in enumerate(self.info_keys):
            frame = self.frames_played
            require(key in (info or ()), f"data.task.info_keys: the step after frame {frame:,} has no info[{key!r}]")
            self.info[court, row, place] += (value := one_number(info[key], f"an info[{key!r}]", frame))
            require(math.isfinite(value), f"data.task.info_keys: after frame {frame:,}, info[{key!r}] is {value}")

    @property
    def scored_teams(self) -> dict[str, list[int]]:
        """Return the teams whose scores are logged by name."""
        return teams if len(teams := self.spaces.teams()) > 1 else {}

    @abstractmethod
    def restart(self, mask: np.ndarray) -> np.ndarray:
        """Begin an episode on the courts where `mask` is true. Return a new array of all courts' observations."""

    @abstractmethod
    def advance(self, action: np.ndarray) -> Outcome:
        """Step every court with actions [N, A, K]. Later calls must not overwrite the arrays returned."""

    def reseed(self, seeds: Sequence[int]) -> None:
        raise NotImplementedError(f"{type(self).__name__} takes its seeds only when it is built")

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """Return writable views of all that an exact resume needs, or None if the environment cannot be saved."""
        return None

    def own_spaces(self) -> list[tuple[Any, Any]] | None:
        """Return each agent's Gymnasium spaces, of observations and of actions, if the task has such."""
        return None

    def goals(self) -> Goals | None:
        return None

    def begin(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Abandon the chosen courts' episodes, by default all, and start new ones."""
        mask = np.ones(self.courts, bool) if mask is None else mask
        self._ending[mask] = self._beginning
        return self._checked_observation(self.restart(mask))

    def play(self, action: np.ndarray) -> Played:
        action = self._checked_action(action)
        self.info.fill(0)
        outcome = self._checked_outcome(self.advance(action))
        np.add(self.returns, outcome.reward, out=self.returns)
        done, status = outcome.terminated | outcome.truncated, np.zeros((self.courts, self.agents), np.int8)
        score = self._no_score
        if np.count_nonzero(done):
            status[outcome.truncated], status[outcome.terminated] = Status.TRUNCATED.value, Status.TERMINATED.value
            score = self._score()
        return Played(outcome, action, status, score, done, self._count_step())

    def carry_on(self, played: Played) -> np.ndarray:
        """Return the observations to act on next, with finished courts restarted."""
        return self.begin(played.done) if np.count_nonzero(played.done) else played.outcome.observation

    def _score(self) -> np.ndarray:
        return getattr(self.returns[:, self._scored], self.scoring)(axis=1)

    def _count_step(self) -> np.ndarray:
        np.add(self._lengths, 1, out=self._lengths)
        return self._ending.copy()

    def _checked_action(self, action: np.ndarray) -> np.ndarray:
        shape = (self.courts, *self._action_low.shape)
        within, is_finite = (
            clipped(action, self._action_low, self._action_high) if action.shape == shape else (action, False)
        )
        if not is_finite:
            return checked(action, "the policy gave an action", shape, self.frames_played)
        if self._legal:  # a subclass with masks keeps its latest `observation`
            return self._legal(within, getattr(self, "observation", within), self.acting(), self.frames_played)
        return within

    def acting(self) -> np.ndarray:
        """Return which agents must choose an action now, as [N, A]."""
        return np.ones((self.courts, self.agents), bool)

    def _checked_observation(self, observation: np.ndarray) -> np.ndarray:
        shape = (self.courts, self.agents, self.spaces.observation_size)
        if getattr(observation, "dtype", None) == np.float64 and observation.shape == shape:
            observation = self.readings(observation)
        return checked(observation, "the task gave an observation", shape, self.frames_played)

    def _checked_outcome(self, outcome: Outcome) -> Outcome:
        frame, courts = self.frames_played, self.courts
        layout = [(part.shape, part.dtype) if isinstance(part, np.ndarray) else None for part in outcome]
        if layout != self._sound_layout or not are_finite(outcome.observation, outcome.reward):
            outcome = Outcome(
                self._checked_observation(outcome.observation),
                checked(outcome.reward, "the task gave a reward", (courts, self.agents), frame),
                checked(outcome.terminated, "the task gave `terminated`", (courts,), frame, bool),
                checked(outcome.truncated, "the task gave `truncated`", (courts,), frame, bool),
            )
            self._sound_layout = [(part.shape, part.dtype) for part in outcome]
        self.__dict__["frames_played"] += courts  # a torch module is slow to set an attribute
        return outcome

    def step_and_maybe_reset(self, tensordict: TensorDictBase) -> tuple[TensorDictBase, TensorDictBase]:
        """This is what collectors call. TorchRL's general partial reset would cost more than the step itself."""
        played = self.play(tensordict["action"].detach().numpy())
        tensordict.set("action", torch.from_numpy(played.action)).set("next", self._next(played))
        return tensordict, self._current(self.carry_on(played), is_init=played.done)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self._next(self.play(tensordict["action"].detach().numpy()))

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        mask = np.ones(self.courts, bool) if chosen is None else chosen.numpy().reshape(self.courts)
        self.observation_at_reset = self.begin(mask)  # a collector makes a reset of its own, and then plays in numpy
        return self._current(self.observation_at_reset, is_init=mask)

    def _set_seed(self, seed: int | None) -> None:
        self.reseed([((seed or 0) + court) % 2**32 for court in range(self.courts)])

    def _current(self, observation: np.ndarray, is_init: np.ndarray) -> TensorDict:
        flags = np.zeros((3, self.courts, 1), bool)
        return self._tensordict(
            observation=observation,
            is_init=is_init[:, None],
            status=np.zeros((self.courts, self.agents), np.int8),
            score=self._score(),
            ending=self._ending.copy(),
            done=flags[0],
            terminated=flags[1],
            truncated=flags[2],
        )

    def _next(self, played: Played) -> TensorDict:
        return self._tensordict(
            observation=played.outcome.observation,
            is_init=np.zeros((self.courts, 1), bool),
            status=played.status,
            score=played.score,
            ending=played.ending,
            reward=played.outcome.reward[..., None],
            done=played.done[:, None],
            terminated=played.outcome.terminated[:, None],
            truncated=played.outcome.truncated[:, None],
        )

    def _tensordict(self, **arrays: np.ndarray) -> TensorDict:
        return unchecked({key: torch.from_numpy(array) for key, array in arrays.items()}, self.courts)


def unchecked(columns: dict[str, Any], *shape: int) -> TensorDict:
    """Return a TensorDict without checking its shapes, which would take several times as long."""
    nested: Any = {name: unchecked(each, *shape) if isinstance(each, dict) else each for name, each in columns.items()}
    return TensorDict._new_unsafe(nested, torch.Size(shape))


class Task(ABC):
    """A task is a picklable recipe for the environments to learn from."""

    courts: int = 1
    """This says how many courts each worker trains on."""
    evaluation_courts: int = 1
    """This is the least number of courts that an evaluation should use."""
    action_repeat: int = 1
    """This says for how many of the task's own steps each action is held."""
    exclusive: bool = False
    """This says whether only one environment can exist, and it cannot be made again. There are then no evaluations."""
    info_keys: list[str] | None = None
    """These keys of each step's `info` are stored with it."""
    one_at_a_time: bool = False
    """This says whether the training environment must be closed while an evaluation plays, on one court."""

    @abstractmethod
    def make(self, seeds: Sequence[int]) -> BatchedEnv:
        """Return an environment with one court for each seed, unless its size is fixed."""

    def in_order_of(self, spaces: Spaces) -> "Task":
        """Return the same task with its agents and inputs in this order, if it can change them."""
        return self


class Rollout(NamedTuple):
    """This is one worker's play, as arrays of [courts, time, ...]. `Played` says what most of them hold."""

    worker: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    guided: np.ndarray
    ours: np.ndarray
    """These are the agents that the learner played, and not an opponent."""
    next_observation: np.ndarray
    """These were observed before any restart."""
    reward: np.ndarray
    status: np.ndarray
    score: np.ndarray
    done: np.ndarray
    ending: np.ndarray
    info: np.ndarray | None = None
    """These are the values of the task's `info_keys`, if it has any."""

    @property
    def first_court(self) -> int:
        """Return its first court's number among those of all workers."""
        return int(self.worker[0, 0]) * len(self.worker)
