"""PettingZoo's parallel tasks, as courts of many agents."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.spaces import Seat, Spaces
from lit_tennis.envs.base import BatchedEnv, Outcome, Played, Status, mean_return
from lit_tennis.envs.spaces import as_spaces, has_image, one_number, one_observation, success_in
from lit_tennis.policy.layouts import as_action

Teams = dict[str, list[str]]


class PettingZooEnv(BatchedEnv):
    """An agent that has left, or has yet to come, keeps its last observation, and its status is CUT_OFF.

    The score is the mean return of the first team's agents, or of all if no teams are named. Only those
    that played in the episode count.
    """

    def __init__(
        self,
        envs: Sequence[Any],
        seeds: Sequence[int],
        solved_score: float | None,
        teams: Teams | None,
        state: bool,
        order: Spaces | None,
    ) -> None:
        spaces = Spaces.of_court(_seats(envs[0], teams), _state_size(envs[0]) if state else 0)
        spaces = spaces.in_order_of(order or spaces)
        super().__init__(len(envs), spaces.rows, spaces, "mean", solved_score)
        self.envs, self.names = envs, {agent: spaces.names.index(str(agent)) for agent in envs[0].possible_agents}
        self._is_scored = np.isin(
            range(spaces.rows), spaces.teams()[next(iter(teams))] if teams else range(len(self.names))
        )
        self._has_played = np.zeros((len(envs), spaces.rows), bool)
        self.observation = np.zeros((len(envs), spaces.rows, spaces.observation_size), np.float32)
        self.reseed(seeds)

    @property
    def scored_teams(self) -> dict[str, list[int]]:
        return self.spaces.teams()

    def reseed(self, seeds: Sequence[int]) -> None:
        self.unused_seeds = dict(enumerate(seeds))

    def restart(self, mask: np.ndarray) -> np.ndarray:
        for court in np.flatnonzero(mask).tolist():
            result = self.envs[court].reset(seed=self.unused_seeds.pop(court, None))
            require(isinstance(result, tuple), "the task's `reset` must return (observations, infos)")
            self._has_played[court], self.observation[court] = False, 0
            self._see(court, result[0])
        return self.observation.copy()

    def advance(self, action: np.ndarray) -> Outcome:
        reward, ends = np.zeros((self.courts, self.agents), np.float32), np.zeros((2, self.courts), bool)
        self.status = status = np.full((self.courts, self.agents), Status.CUT_OFF.value, np.int8)
        for court, env in enumerate(self.envs):
            rows = {agent: self._row(agent) for agent in env.agents}
            actions = {
                agent: as_action(self.spaces.seats[row].spaces, action[court, row]) for agent, row in rows.items()
            }
            observations, rewards, terminations, truncations, infos = env.step(actions)
            self._has_played[court, [*rows.values()]] = True
            self._see(court, observations)
            for agent, value in rewards.items():
                reward[court, self._row(agent)] = one_number(value, f"{agent} a reward", self.frames_played)
            for agent, row in rows.items():
                if terminations.get(agent) or not (truncations.get(agent) or agent in env.agents):
                    status[court, row] = Status.TERMINATED.value
                elif truncations.get(agent):
                    status[court, row] = Status.TRUNCATED.value if agent in observations else Status.CUT_OFF.value
                else:
                    status[court, row] = Status.GOES_ON.value
            if not any(agent not in rows or status[court, rows[agent]] == Status.GOES_ON for agent in env.agents):
                ends[int(any(map(truncations.get, rows))), court] = True
                if said := [each for agent in rows if (each := success_in(infos.get(agent))) is not None]:
                    self._successes[court] = all(said)
        return Outcome(self.observation.copy(), reward, *ends)

    def play(self, action: np.ndarray) -> Played:
        played = super().play(action)._replace(status=self.status)
        played.ending[:, 2:][~self._has_played] = np.nan
        return played

    def _score(self) -> np.ndarray:
        return mean_return(self.returns, self._is_scored & self._has_played)

    def close(self, *, raise_if_closed: bool = True) -> None:
        for env in self.envs:
            env.close()
        super().close(raise_if_closed=raise_if_closed)

    def _row(self, agent: Any) -> int:
        if agent not in self.names:
            raise UserError(f"the task has an agent {agent} that is not among its possible_agents")
        return self.names[agent]

    def _see(self, court: int, observations: dict[Any, Any]) -> None:
        for agent, observation in observations.items():
            if (row := self.names.get(agent)) is not None:  # a task may add a key that is no agent's
                own = self.spaces.seats[row].spaces
                seen = one_observation(own, observation, court, self.frames_played, str(agent))
                self.observation[court, row, : own.observation_size] = seen
        if size := self.spaces.state_size:
            try:
                state = np.ravel(self.envs[court].state())
            except Exception:
                if self.envs[court].agents:
                    raise
                return  # some tasks have no state once all have left, so the last one stands
            require(len(state) == size, f"the task's state() has {len(state)} values, and its state_space has {size}")
            self.observation[court, -1, :size] = state


def _seats(env: Any, teams: Teams | None) -> list[Seat]:
    """An agent's kind is its name without the number: `red_0` and `red_1` are of one kind."""
    require(getattr(env, "possible_agents", None), "data.task: the task must list its possible_agents when it is made")
    seats, game = [], getattr(env, "metadata", {}).get("game")
    for agent in env.possible_agents:
        name, kind = str(agent), re.sub(r"[_ -]?\d+$", "", str(agent)) or "agent"
        own = [team for team, members in (teams or {}).items() if {name, kind} & set(map(str, members))]
        require(not teams or len(own) == 1, f"data.task.teams must put {name} in one team, by its name or as {kind}")
        spaces = as_spaces(env.observation_space(agent), env.action_space(agent), game, name)
        seats.append(Seat(name, kind, own[0] if own else "", spaces))
    for team in teams or ():
        require(team in (seat.team for seat in seats), f"data.task.teams: {team} has none of the task's agents")
    return seats


def _state_size(env: Any) -> int:
    space = getattr(env, "state_space", None)
    if space is None or not space.shape or has_image(space):
        raise UserError("data.task.state needs a task with a state() and a state_space, which is a Box and no image")
    return int(np.prod(space.shape))
