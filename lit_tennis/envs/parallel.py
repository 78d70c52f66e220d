"""PettingZoo's parallel tasks, as courts of many agents."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs.base import Played, Status, mean_return
from lit_tennis.envs.copies import Copies, Rules
from lit_tennis.envs.pictures import Channels, is_picture
from lit_tennis.envs.spaces import as_spaces, one_number, one_observation, success_in
from lit_tennis.policy.layouts import as_action

Teams = dict[str, list[str]]


class PettingZooEnv(Copies):
    """An agent that has left, or has yet to come, keeps its last observation, and its status is CUT_OFF.

    The score is the mean return of the first team's agents, or of all if no teams are named. Only those
    that played in the episode count.
    """

    def __init__(
        self, envs: Sequence[Any], seeds: Sequence[int], rules: Rules, teams: Teams | None, state: bool
    ) -> None:
        own = Spaces.of_court(_agents(envs[0], teams, rules.channels), _state_size(envs[0]) if state else 0)
        super().__init__(envs, seeds, own, rules)
        spaces = self.spaces
        self.names = {agent: spaces.names.index(str(agent)) for agent in envs[0].possible_agents}
        self._is_scored = np.isin(
            range(spaces.rows), spaces.teams()[next(iter(teams))] if teams else range(len(self.names))
        )
        self._has_played = np.zeros((len(envs), spaces.rows), bool)
        self._said: list[list[Any]] = [[] for _ in envs]  # of success, by the agents that have left
        self._status = np.zeros((len(envs), spaces.rows), np.int8)

    @property
    def scored_teams(self) -> dict[str, list[int]]:
        return self.spaces.teams()

    def own_spaces(self) -> list[tuple[Any, Any]]:
        agents = sorted(self.names, key=self.names.__getitem__)
        return [(self.envs[0].observation_space(agent), self.envs[0].action_space(agent)) for agent in agents]

    def reset_court(self, court: int, seed: int | None) -> None:
        result = self.envs[court].reset(seed=seed)
        require(isinstance(result, tuple), "the task's `reset` must return (observations, infos)")
        self._has_played[court], self.observation[court], self._said[court] = False, 0, []
        self._see(court, result[0])

    def step_court(self, action: np.ndarray, reward: np.ndarray, ends: np.ndarray, court: int) -> None:
        env, status = self.envs[court], self._status[court]
        status[:], reward[court] = Status.CUT_OFF.value, 0
        for _ in range(self.action_repeat):
            rows = {agent: self._row(agent) for agent in env.agents}
            actions = {
                agent: as_action(self.spaces.agents[row].spaces, action[court, row]) for agent, row in rows.items()
            }
            observations, rewards, terminations, truncations, infos = env.step(actions)
            self._has_played[court, [*rows.values()]] = True
            self._see(court, observations)
            for agent, value in rewards.items():
                reward[court, self._row(agent)] += one_number(value, f"{agent} a reward", self.frames_played)
            for agent, row in rows.items():
                self._add_info(court, row, infos.get(agent))
                if terminations.get(agent) or not (truncations.get(agent) or agent in env.agents):
                    status[row] = Status.TERMINATED.value
                elif truncations.get(agent):
                    status[row] = Status.TRUNCATED.value if agent in observations else Status.CUT_OFF.value
                else:
                    status[row] = Status.GOES_ON.value
                if status[row] != Status.GOES_ON and (success := success_in(infos.get(agent))) is not None:
                    self._said[court].append(success)
            if any(agent not in rows for agent in env.agents):
                return  # a newcomer has no action to repeat
            if not any(status[rows[agent]] == Status.GOES_ON for agent in env.agents):
                ends[int(any(map(truncations.get, rows))), court] = True
                if self._said[court]:
                    self._successes[court] = all(self._said[court])
                return

    def play(self, action: np.ndarray) -> Played:
        played = super().play(action)._replace(status=self._status.copy())
        played.ending[:, 2:][~self._has_played] = np.nan
        return played

    def acting(self) -> np.ndarray:
        acting = np.zeros((self.courts, self.agents), bool)
        for court, env in enumerate(self.envs):
            acting[court, [*map(self._row, env.agents)]] = True
        return acting

    def _score(self) -> np.ndarray:
        return mean_return(self.returns, self._is_scored & self._has_played)

    def _row(self, agent: Any) -> int:
        if agent not in self.names:
            raise UserError(f"the task has an agent {agent} that is not among its possible_agents")
        return self.names[agent]

    def _see(self, court: int, observations: dict[Any, Any]) -> None:
        for agent, observation in observations.items():
            if (row := self.names.get(agent)) is not None:  # a task may add a key that is no agent's
                own = self.spaces.agents[row].spaces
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


def _agents(env: Any, teams: Teams | None, channels: Channels) -> list[AgentSpec]:
    """Describe the agents. An agent's kind is its name without the number: `red_0` and `red_1` are of one kind."""
    require(getattr(env, "possible_agents", None), "data.task: the task must list its possible_agents when it is made")
    agents, game = [], getattr(env, "metadata", {}).get("game")
    for agent in env.possible_agents:
        name, kind = str(agent), re.sub(r"[_ -]?\d+$", "", str(agent)) or "agent"
        own = [team for team, members in (teams or {}).items() if {name, kind} & set(map(str, members))]
        require(not teams or len(own) == 1, f"data.task.teams must put {name} in one team, by its name or as {kind}")
        spaces = as_spaces(env.observation_space(agent), env.action_space(agent), game, name, channels)
        agents.append(AgentSpec(name, kind, own[0] if own else "", spaces))
    for team in teams or ():
        require(team in (each.team for each in agents), f"data.task.teams: {team} has none of the task's agents")
    return agents


def _state_size(env: Any) -> int:
    space = getattr(env, "state_space", None)
    if space is None or not space.shape or is_picture(space):
        raise UserError("data.task.state needs a task with a state() and a state_space, which is a Box and no picture")
    return int(np.prod(space.shape))
