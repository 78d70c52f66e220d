"""What `data.demonstrations` names."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gymnasium.spaces import Dict

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.spaces import AgentSpec, Spaces
from lit_tennis.envs.base import Rollout
from lit_tennis.envs.pictures import Channels
from lit_tennis.envs.spaces import as_spaces
from lit_tennis.experience.recorded.episodes import as_rollout, length_of
from lit_tennis.experience.recorded.minari_files import open_dataset, reading_dataset
from lit_tennis.policy.resize import shrinking

FROM_PYTHON = "given in Python"
NOTES = "lit_tennis"  # the key in a dataset's metadata for what Minari has no place for


def name_of(demonstrations: Any) -> str | None:
    """Return a name for a run's record, which holds no data."""
    if isinstance(demonstrations, str | os.PathLike):
        return os.fspath(demonstrations)
    return None if demonstrations is None else FROM_PYTHON


class Source:
    """This is a Minari dataset or its name, or a list of episodes. It reads one episode at a time."""

    def __init__(self, given: Any, channels: Channels) -> None:
        self.spaces: Spaces | None = None
        self.action_repeat, self._channels = None, channels
        with _naming(""):
            if isinstance(given, str | os.PathLike):
                require(given != FROM_PYTHON, "this run was given them in Python, so pass them again, or null")
                given = open_dataset(os.fspath(given))
            if hasattr(given, "iterate_episodes"):
                with reading_dataset():
                    self._notes = notes = given.storage.metadata.get(NOTES, {})  # which other tools drop
                    self.spaces, self.action_repeat = _spaces_of(given, notes, channels), notes.get("action_repeat")
                    self.episodes, self.frames = int(given.total_episodes), int(given.total_steps)
            else:
                is_list = isinstance(given, Iterable) and not isinstance(given, Mapping)
                require(is_list, "give a Minari dataset, its id or its path, or a list with a dict for each episode")
                given = list(given)
                self.episodes, self.frames = len(given), 0
            require(self.episodes > 0, "it has no episodes")
        for number, episode in enumerate(given) if isinstance(given, list) else ():
            with _naming(f"in episode {number}, "):
                self.frames += length_of(episode)
        self._given = given

    @property
    def slots(self) -> int:
        """Return the number of slots that it takes in a replay."""
        return self.frames + self.episodes

    def require_fit(self, spaces: Spaces, action_repeat: int) -> None:
        with _naming(""):
            require(not spaces.state_size, "recordings have no state(), so set data.task.state to false")
            require(
                self.action_repeat in (None, action_repeat),
                f"it needs data.task.action_repeat to be {self.action_repeat}, as when it was recorded",
            )
            if self.spaces:
                if (
                    not self._notes
                    and spaces.agents
                    and set(getattr(self._given.action_space, "spaces", ())) == set(spaces.names)
                ):
                    agents = [[agent.name, agent.kind, agent.team] for agent in spaces.agents]
                    self.spaces = _spaces_of(self._given, {"agents": agents}, self._channels)
                has_agents = not self.spaces.agents or sorted(self.spaces.names) == sorted(spaces.names)
                require(has_agents, f"it has the agents {', '.join(self.spaces.names)}, which are not this task's")
                require(spaces.fits(self.spaces), f"it has {self.spaces}, and the task has {spaces}")

    def rollouts(
        self, spaces: Spaces, picture_size: int, needs_whole_court: bool, info_keys: Sequence[str]
    ) -> Iterator[Rollout]:
        shrink = shrinking(spaces, picture_size)
        episodes, frames = iter(self._given), 0
        for number in range(self.episodes):
            with _naming(f"in episode {number}, "):
                with reading_dataset():
                    episode = next(episodes)
                frames += length_of(episode)
                require(frames <= self.frames, f"it passes the {self.frames:,} steps that the dataset says it has")
                rollout = as_rollout(episode, spaces, shrink, needs_whole_court, info_keys)
            yield rollout


def _spaces_of(dataset: Any, notes: Mapping[str, Any], channels: Channels) -> Spaces:
    seen, acted = dataset.observation_space, dataset.action_space
    if not (notes.get("agents") and isinstance(seen, Dict)):
        return as_spaces(seen, acted, notes.get("game"), "the dataset", channels)
    return Spaces.of_court(
        [
            AgentSpec(name, kind, team, as_spaces(seen[name], acted[name], notes.get("game"), name, channels))
            for name, kind, team in notes["agents"]
        ]
    )


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"data.demonstrations: {place}{str(error).removeprefix('data.task: ')}") from error
