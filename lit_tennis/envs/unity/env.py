"""A Unity scene as courts of agents, which may decide and end at different times."""

import time
import warnings
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from lit_tennis.core.errors import require
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs import tennis
from lit_tennis.envs.base import BatchedEnv, Outcome, Played, Scoring, Status
from lit_tennis.envs.unity.player import SILENCE
from lit_tennis.envs.unity.scene import Agent, Report, Scene

Place = tuple[int, int]  # a court, and a place on it


class UnityEnv(BatchedEnv):
    """An agent that is not asked to decide keeps its last observation and action, and its status is WAITING.
    One that has ended its episode is CUT_OFF until it begins another.

    A court's episode ends once each of its agents has ended one. An agent that ended several counts their mean.
    """

    def __init__(
        self, scene: Scene, *, agents: int | None, scoring: Scoring, roll_call_steps: int, two_sides: bool
    ) -> None:
        self.scene = scene
        self.groups: dict[Agent, int] = {}
        teams = self._roll_call(roll_call_steps)
        self.is_tennis = all(tennis.is_udacitys_build(team, scene.teams[team]) for team in teams)
        self.sides = {agent: 2 * n // len(team) for team in teams.values() for n, agent in enumerate(team) if two_sides}
        if two_sides:
            require(not any(len(team) % 2 for team in teams.values()), "data.task.two_sides needs pairs of each brain")
            teams = {
                f"{name}/{n}": [each for each in teams[name] if self.sides[each] == n] for name in teams for n in (0, 1)
            }
        courts = _as_courts(teams, self.groups, agents or (2 if self.is_tennis else None))
        spaces = self._spaces_of(courts[0])
        super().__init__(len(courts), len(courts[0]), spaces, scoring)

        self.places = {agent: (n, place) for n, court in enumerate(courts) for place, agent in enumerate(court)}
        self.observation = np.zeros((self.courts, self.agents, spaces.observation_size), np.float32)
        self.action = np.zeros((self.courts, self.agents, spaces.action_size), np.float32)
        self.in_episode = np.zeros((self.courts, self.agents), bool)
        self.finished_returns, self.finished_count = np.zeros((2, self.courts, self.agents))
        self.deciding: dict[Agent, Place] = {}
        self.has_begun = False

    def _spaces_of(self, court: list[Agent]) -> Spaces:
        """A behaviour is a kind of agent. ML-Agents gives its full name as `Striker?team=1`."""
        if self.is_tennis:
            own = replace(tennis.SPACES, sensors=self.scene.teams[court[0].team].sensors)
            return (
                Spaces.of_court([replace(each, spaces=own) for each in tennis.PARTNERS.agents])
                if len(court) == 2
                else own
            )
        names = [agent.team.partition("?team=") for agent in court]
        names = [
            (kind, mark, str(self.sides.get(agent, team)))
            for agent, (kind, mark, team) in zip(court, names, strict=True)
        ]
        has_teams = len({team for _, _, team in names}) > 1
        agents = [
            AgentSpec(f"{kind}_{number}", kind, f"team_{team}" * has_teams, self.scene.teams[agent.team])
            for number, (agent, (kind, _, team)) in enumerate(zip(court, names, strict=True))
        ]
        return Spaces.of_court(agents) if len(agents) > 1 else agents[0].spaces

    def restart(self, mask: np.ndarray) -> np.ndarray:
        """Agents restart by themselves. Only the whole scene can be told to, and that is done just once."""
        if not self.has_begun:
            self.has_begun = True
            self._take(self._until_a_decision(self.scene.reset()))
        return self.observation.copy()

    def begin(self, mask: np.ndarray | None = None) -> np.ndarray:
        return self._checked_observation(self.restart(np.ones(self.courts, bool)))

    def advance(self, action: np.ndarray) -> Outcome:
        return self.play(action).outcome

    def play(self, action: np.ndarray) -> Played:
        action = self._checked_action(action)
        for place in self.deciding.values():
            self.action[place] = action[place]
        sizes = {team: spaces.action_size for team, spaces in self.scene.teams.items()}
        reports = self.scene.step({agent: self.action[at][: sizes[agent.team]] for agent, at in self.deciding.items()})
        next_observation, reward, status = self._take(self._until_a_decision(reports))

        done = self.finished_count.min(1) > 0
        returns = self.finished_returns / np.maximum(self.finished_count, 1)
        score = getattr(returns, self.scoring)(axis=1)
        self.finished_returns[done] = self.finished_count[done] = 0
        terminated = done & (status == Status.TERMINATED.value).any(1)
        outcome = self._checked_outcome(Outcome(next_observation, reward, terminated, done & ~terminated))
        ending, self._lengths[done] = self._count_step(), 0
        ending[:, 2:] = returns
        return Played(outcome, self.action.copy(), status, score, done, ending)

    def acting(self) -> np.ndarray:
        acting = np.zeros_like(self.in_episode)
        for place in self.deciding.values():
            acting[place] = True
        return acting

    def carry_on(self, played: Played) -> np.ndarray:
        return self._checked_observation(self.observation.copy())

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.scene.close()
        super().close(raise_if_closed=raise_if_closed)

    def _take(self, reports: list[Report]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each agent's next observation, reward and status, for the action that it last chose."""
        next_observation, reward = self.observation.copy(), np.zeros(self.in_episode.shape, np.float32)
        status = np.where(self.in_episode, Status.WAITING.value, Status.CUT_OFF.value).astype(np.int8)
        self.deciding = {}
        for report in reports:
            if (place := self._place(report)) is None:
                continue
            if self.in_episode[place]:  # otherwise this opens an episode, and follows no action
                status[place], reward[place] = report.status, report.reward
                self.returns[place] += report.reward
                if report.observation is not None:
                    next_observation[place][: len(report.observation)] = report.observation
                if report.status != Status.GOES_ON:
                    self.finished_returns[place] += self.returns[place]
                    self.finished_count[place] += 1
                    self.returns[place] = 0
            self.in_episode[place] = report.status == Status.GOES_ON
            if report.status == Status.GOES_ON:
                assert report.observation is not None
                self.observation[place][: len(report.observation)] = report.observation
                self.deciding[report.agent] = place
        return next_observation, reward, status

    def _place(self, report: Report) -> Place | None:
        """A newcomer takes the place of a team-mate that has ended, as when agents are destroyed and spawned."""
        if report.agent not in self.places and report.status == Status.GOES_ON:
            free = [other for other, place in self.places.items() if not self.in_episode[place]]
            if other := self._replaced_by(report, free):
                self.places[report.agent], self.groups[report.agent] = self.places.pop(other), report.group
                del self.groups[other]
            else:
                message = (
                    f"An agent of {report.agent.team} joined late, and stands still: raise data.task.roll_call_steps."
                )
                warnings.warn(message, stacklevel=1)
        return self.places.get(report.agent)

    def _replaced_by(self, newcomer: Report, ended: list[Agent]) -> Agent | None:
        """Return the agent that a newcomer replaces, which is of its own group unless the group is new too."""
        is_new = newcomer.group not in self.groups.values()
        mates = (other for other in ended if is_new or self.groups[other] == newcomer.group)
        return next((other for other in mates if other.team == newcomer.agent.team), None)

    def _until_a_decision(self, reports: list[Report]) -> list[Report]:
        deadline = time.monotonic() + self.scene.player.timeout
        while not any(report.status == Status.GOES_ON for report in reports):
            if time.monotonic() > deadline:
                whose = f" for the behaviour {self.scene.behaviour}" if self.scene.behaviour else ""
                raise self.scene.player.error(f"runs, but no agent asks for a decision{whose}. {SILENCE}")
            reports += self.scene.step({})
        return reports

    def _roll_call(self, least_steps: int) -> dict[str, list[Agent]]:
        """Find all the agents, by idling until one is asked for a second time. Not all of them report at once."""
        present: list[Agent] = []
        ended: list[Agent] = []
        reports, steps = self.scene.reset(), 0
        while True:
            known = len(present)
            for report in self._until_a_decision(reports):
                agent = report.agent
                if report.status != Status.GOES_ON:
                    ended += [agent] * (agent in present and agent not in ended)
                elif agent in ended:
                    ended.remove(agent)
                elif agent not in present:
                    if gone := self._replaced_by(report, ended):
                        ended.remove(gone)
                        present.remove(gone)
                        del self.groups[gone]
                    present.append(agent)
                    self.groups[agent] = report.group
            if len(present) == known and steps >= least_steps:
                break
            reports, steps = self.scene.step({}), steps + 1

        teams = defaultdict(list)
        for agent in sorted(present, key=lambda agent: (agent.team, self.groups[agent], agent.id)):
            teams[agent.team].append(agent)
        return teams


def _as_courts(teams: dict[str, list[Agent]], groups: dict[Agent, int], agents: int | None) -> list[list[Agent]]:
    """Deal each team's agents out over the courts, in order. By default, over as many as keep each group whole."""
    sizes = [len(team) for team in teams.values()]
    members = [Counter(groups[agent] or agent for agent in team) for team in teams.values()]
    shares = [len(each) if len(set(each.values())) == 1 else 1 for each in members]
    count = sum(sizes) // agents if agents else int(np.gcd.reduce(shares))
    require(
        count and not any(size % count for size in sizes) and sum(sizes) % (agents or 1) == 0,
        f"data.task.agents: teams of {', '.join(map(str, sizes))} do not divide into courts of {agents}",
    )
    return [
        [agent for team in teams.values() for agent in team[n * len(team) // count : (n + 1) * len(team) // count]]
        for n in range(count)
    ]
