"""What a policy must know about a task."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import (
    FEATURES,
    MASK,
    Layout,
    Path,
    box,
    in_order_of,
    innermost,
    shrunk,
    sizes_of_parts,
    stored_as,
    with_pictures,
)

LARGEST_BOUND = 1e30  # beyond it, a bound stands for infinity, and sums of actions overflow
STATE, PAST_ACTIONS = "state", "/actions"


class Branch(NamedTuple):
    """This is one choice among the options in these columns. The task numbers them from `first`."""

    start: int
    stop: int
    first: int


@dataclass(frozen=True)
class AgentSpec:
    """This is one agent's place on a court."""

    name: str
    kind: str
    team: str
    """It is empty for all, unless the task says who are rivals."""
    spaces: "Spaces"


@dataclass(frozen=True)
class Spaces:
    """These are one agent's observations and actions. Where a court's agents differ, they are padded to the largest."""

    observation_size: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    frame_size: int | None = None
    """If an observation stacks several frames, oldest first, this is the size of one."""
    game: str | None = None
    """This names the game, for the parts that know one. Tennis says "tennis", and others need not say."""
    observation_layout: Layout | None = field(default=None, compare=False)
    action_layout: Layout | None = field(default=None, compare=False)
    """These two are the task's own form of an observation and an action, if it says. Networks see them flattened."""
    agents: tuple[AgentSpec, ...] = field(default=(), compare=False)
    """These are a court's agents, unless it has just one."""
    state_size: int = 0
    """If the task shows its whole state, that follows the agents' observations as a further row, which never acts."""
    sensors: tuple[tuple[int, ...], ...] = field(default=(), compare=False, repr=False)
    """These are the shapes in which Unity gives a model the parts of an observation, if the task is a scene."""
    past_actions: int = field(default=0, compare=False, repr=False)
    """In a policy's history, each observation is followed by so many values of the action that was chosen on it."""
    declared_columns: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """An action's keys are sorted. These are its columns in the order in which the task declares the keys."""

    @classmethod
    def of_court(cls, agents: Sequence[AgentSpec], state_size: int = 0) -> "Spaces":
        first = agents[0].spaces
        if not state_size and all(_is_same(agent.spaces, first) for agent in agents):
            return replace(first, agents=tuple(agents))
        seen = max(state_size, *(agent.spaces.observation_size for agent in agents))
        acted = max(agent.spaces.action_size for agent in agents)
        return cls(seen, (-1.0,) * acted, (1.0,) * acted, game=first.game, agents=tuple(agents), state_size=state_size)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def branches(self) -> list[Branch]:
        """Return one agent's discrete choices. Each is one-hot among the columns of an action."""
        branches, start = [], 0
        for part in innermost(self.action_layout or box(self.action_size)).values():
            if part["type"] == "Box":
                start += math.prod(part["shape"])
            for options, first in zip(*(np.ravel(part.get(key, [])).tolist() for key in ("n", "start")), strict=True):
                branches.append(Branch(start, start := start + options, first))
        return branches

    @property
    def options(self) -> list[int]:
        """Return the columns of all the branches, in the order that a mask has them."""
        return [column for branch in self.branches for column in range(branch.start, branch.stop)]

    @property
    def integers(self) -> np.ndarray:
        """Return for each column of one agent's action whether it is a whole number from a Box."""
        layout = self.action_layout or box(self.action_size)
        kinds = [each["type"] == "Box" and "float" not in each["dtype"] for each in innermost(layout).values()]
        return np.repeat(kinds, list(sizes_of_parts(layout).values()))

    @property
    def is_continuous(self) -> bool:
        return not any(each.branches or each.integers.any() for each in self.by_agent)

    @property
    def mask(self) -> range:
        """Return the columns of one agent's observation that hold its action mask, which may be none."""
        parts = parts_of(replace(self, agents=(), state_size=0)).values()
        own = [part.columns for part in parts if part.path[:1] == (MASK,)]
        return range(own[0].start, own[-1].stop) if own and self.branches else range(0)

    @property
    def is_padded(self) -> bool:
        return self.state_size > 0 or not all(_is_same(agent.spaces, self.agents[0].spaces) for agent in self.agents)

    @property
    def rows(self) -> int:
        """Return the number of rows of a court's observations."""
        return max(len(self.agents), 1) + bool(self.state_size)

    def bounds(self) -> np.ndarray:
        """Return the lowest and the highest action, each [K], or [rows, K] where they are padded."""
        bounds = np.array([self.action_low, self.action_high], np.float64)
        if self.is_padded:
            bounds = bounds[:, None].repeat(self.rows, 1)
            for row, agent in enumerate(self.agents):
                bounds[:, row, : agent.spaces.action_size] = agent.spaces.bounds()
        return bounds

    def inner_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the action bounds in float32, rounded inwards, so that all between them is in the task's space."""
        exact = self.bounds()
        require(
            (np.abs(exact) < LARGEST_BOUND).all(),
            f"data.task: each action needs a finite range, and this task has {self}",
        )
        low, high = exact.astype(np.float32)
        low = np.where(low < exact[0], np.nextafter(low, np.float32(np.inf)), low)
        high = np.where(high > exact[1], np.nextafter(high, np.float32(-np.inf)), high)
        require((exact[0] <= exact[1]).all(), f"data.task: an action's low is above its high: this task has {self}")
        is_locked, lock = low >= high, exact[0].astype(np.float32)
        return np.where(is_locked, lock, low), np.where(is_locked, lock, high)

    def grouped(self, key: Callable[[AgentSpec], Hashable]) -> dict[Any, list[int]]:
        """Return the numbers of the agents that share each key."""
        groups = defaultdict(list)
        for number, agent in enumerate(self.agents):
            groups[key(agent)].append(number)
        return dict(groups)

    def teams(self) -> dict[str, list[int]]:
        """Return the groups that have scores of their own: the task's teams, or else its kinds of agent."""
        return self.grouped(lambda agent: agent.team or agent.kind)

    def sides(self) -> np.ndarray:
        """Return which rows are on each side, [2, rows]: those of two teams, or else of two agents."""
        for groups in (self.teams(), self.grouped(lambda agent: agent.name)):
            if len(groups) == 2:
                return np.array([np.isin(np.arange(self.rows), agents) for agents in groups.values()])
        raise UserError(
            "this task does not have two sides. If it has several agents, name two teams in data.task.teams."
        )

    def in_order_of(self, model: "Spaces") -> "Spaces":
        """Return these spaces with agents and inputs in the model's order, wherever their names are the same."""
        if not self.agents:
            return replace(self, observation_layout=in_order_of(self.observation_layout, model.observation_layout))
        own, models = ({agent.name: agent for agent in each.agents} for each in (self, model))
        agents = [own[name] for name in (models if set(own) == set(models) else own)]
        agents = [
            replace(s, spaces=s.spaces.in_order_of(models[s.name].spaces if s.name in models else model))
            for s in agents
        ]
        return Spaces.of_court(agents, self.state_size)

    def read_as(self, model: "Spaces") -> "Spaces":
        """Return these spaces as the weights that were learnt on the model read them."""
        if not self.agents:
            layout = stored_as(self.observation_layout, model.observation_layout)
            return replace(self, observation_layout=layout, past_actions=model.past_actions)
        models, agents = {agent.name: agent.spaces for agent in model.agents}, []
        for agent in self.agents:
            theirs = models.get(agent.name, model)
            sensors = theirs.sensors or agent.spaces.sensors  # they decide which agents share a policy
            agents.append(replace(agent, spaces=replace(agent.spaces.read_as(theirs), sensors=sensors)))
        return Spaces.of_court(agents, self.state_size)

    def with_past_actions(self, has_history: bool) -> "Spaces":
        """Add past actions to a history, unless it is of pictures or of agents that share one padded array."""
        if not has_history or self.has_pictures or self.is_padded:
            return self
        agents = tuple(replace(agent, spaces=agent.spaces.with_past_actions(True)) for agent in self.agents)
        return replace(self, past_actions=self.action_size, agents=agents)

    def without(self, keys: Collection[str]) -> "Spaces":
        """Return each agent's observations without the parts that have these keys in its Dict."""
        if self.agents and keys:
            return Spaces.of_court([replace(s, spaces=s.spaces.without(keys)) for s in self.agents], self.state_size)
        layout = self.observation_layout or {}
        named = dict(zip(layout.get("keys", ()), layout.get("parts", ()), strict=False))
        if not named.keys() & keys:
            return self
        kept = {key: part for key, part in named.items() if key not in keys}
        layout = layout | {"keys": list(kept), "parts": list(kept.values())}
        return replace(self, observation_layout=layout, observation_size=sum(sizes_of_parts(layout).values()))

    def stacked(self, history: int) -> "Spaces":
        """Return these spaces as networks see them: the numbers with their history, pictures' features, any mask."""
        if history == 1 and not self.has_pictures and not any(each.mask for each in self.by_agent):
            return self
        agents = tuple(replace(agent, spaces=agent.spaces.stacked(history)) for agent in self.agents)
        pixels = sum(math.prod(each["shape"]) for each in self.pictures.values())
        size = (self.observation_size + self.past_actions - pixels) * history + FEATURES * len(self.pictures)
        size += len(self.mask)
        return replace(self, observation_size=size, frame_size=None, observation_layout=None, agents=agents)

    def shrunk(self, size: int | None) -> "Spaces":
        """Return these spaces with pictures as they are stored. With no size, they stay as they are."""
        if not size:
            return self
        if self.agents and self.has_pictures:
            return Spaces.of_court([replace(s, spaces=s.spaces.shrunk(size)) for s in self.agents], self.state_size)
        if not (self.pictures and self.observation_layout):
            return self
        layout = with_pictures(self.observation_layout, lambda each: shrunk(each, size))
        return replace(self, observation_layout=layout, observation_size=sum(sizes_of_parts(layout).values()))

    @property
    def pictures(self) -> dict[Path, Layout]:
        """Return the layouts of one agent's pictures."""
        return {path: each for path, each in innermost(self.observation_layout or {}).items() if "picture" in each}

    @property
    def has_pictures(self) -> bool:
        return any(each.pictures for each in self.by_agent)

    def has_order_of(self, model: "Spaces") -> bool:
        return repr(self.in_order_of(model)) == repr(self.in_order_of(self))

    def is_read_as(self, model: "Spaces") -> bool:
        pairs = zip(self.read_as(model).by_agent, self.by_agent, strict=True)
        return self.has_order_of(model) and all(astuple(ours) == astuple(theirs) for ours, theirs in pairs)

    def fits(self, other: "Spaces") -> bool:
        """Return whether a policy made for one can play the other. Names decide, and not their order."""
        ordered = other.in_order_of(self)
        acts_alike = all(
            sizes_of_parts(ours.action_layout or {}) == sizes_of_parts(theirs.action_layout or {})
            for ours, theirs in zip(self.by_agent, ordered.by_agent, strict=False)
            if "parts" in (ours.action_layout or ()) and "parts" in (theirs.action_layout or ())
        )
        sees_alike = all(
            ours._looks == theirs._looks for ours, theirs in zip(self.by_agent, ordered.by_agent, strict=False)
        )
        return self._sizes == ordered._sizes and self.has_parts_of(other) and acts_alike and sees_alike

    def has_parts_of(self, other: "Spaces") -> bool:
        """Return whether the observations have the same parts, wherever both name them."""
        return all(
            sizes_of_parts(ours.observation_layout or {}) == sizes_of_parts(theirs.observation_layout or {})
            for ours, theirs in zip(self.by_agent, other.in_order_of(self).by_agent, strict=False)
            if ours._keys and theirs._keys
        )

    @property
    def has_rivals(self) -> bool:
        return len({agent.team for agent in self.agents}) > 1

    @property
    def names(self) -> list[str]:
        return [agent.name for agent in self.agents]

    @property
    def by_agent(self) -> list["Spaces"]:
        return [agent.spaces for agent in self.agents] or [self]

    @property
    def _looks(self) -> list[str]:
        look = "a picture of {0} from {low:g} to {high:g}"
        return [look.format(tuple(each["shape"]), **each["picture"]) for each in self.pictures.values()]

    @property
    def _keys(self) -> list[Any]:
        layout = self.observation_layout or {}
        return layout.get("keys") or [*range(len(layout.get("parts", ())))]

    @property
    def _sizes(self) -> str:
        if self.is_padded:
            state = [f"a state of {self.state_size}"] * bool(self.state_size)
            return "; ".join([*(str(agent.spaces) for agent in self.agents), *state])
        bounds = [f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True)]
        bounds = np.delete(bounds, self.options).tolist()
        shown = ", ".join(bounds if len(set(bounds)) > 1 else bounds[:1])
        if not (branches := self.branches):
            return f"{self.observation_size} observations and {self.action_size} actions in {shown}"
        others = f", beside actions in {shown}" * bool(bounds)
        choices = " and ".join(str(branch.stop - branch.start) for branch in branches)
        return f"{self.observation_size} observations and choices among {choices} options{others}"

    def __str__(self) -> str:
        keys = [f"the keys {', '.join(map(str, self._keys))}"] * bool(self._keys)
        return ", with ".join([self._sizes, *keys, *self._looks])


def narrow_radius_(centre: np.ndarray, radius: np.ndarray, spaces: Spaces) -> None:
    """Rounding can carry centre + radius past an action's bound, so narrow the radius until it does not."""
    low, high = spaces.inner_bounds()
    np.clip(centre, low, high, out=centre)
    if ((centre + radius > high) | (centre - radius < low)).any():
        np.minimum(radius, np.nextafter(np.minimum(high - centre, centre - low), np.float32(0)), out=radius)


def _is_same(one: Spaces, other: Spaces) -> bool:
    return one == other and (one.observation_layout, one.action_layout) == (
        other.observation_layout,
        other.action_layout,
    )


class Part(NamedTuple):
    path: Path
    """These are the keys that lead to it within an agent's observation."""
    rows: list[int]
    """These are the rows of a court that have it."""
    columns: slice
    dtype: np.dtype
    """Its own, unless that is wider than the float32 which networks read."""
    picture: list[int] | None = None
    """Its shape, if it is one."""

    @property
    def size(self) -> int:
        return self.columns.stop - self.columns.start


def parts_of(spaces: Spaces) -> dict[str, Part]:
    """Return the parts by names such as `goal` or `arm/angles`. With several groups, a name begins with an agent."""
    groups = list(spaces.grouped(lambda agent: repr(agent.spaces)).values()) or [[0]]
    parts = {}
    for rows in groups:
        own, start = spaces.by_agent[rows[0]], 0
        layout = own.observation_layout or box(own.observation_size)
        for (path, size), inner in zip(sizes_of_parts(layout).items(), innermost(layout).values(), strict=True):
            names = [*(spaces.names[rows[0] :][:1] if spaces.is_padded else ()), *(path or ["observation"])]
            name = "/".join(str(each).replace("/", "//") for each in names)
            columns = slice(start, start := start + size)
            parts[name] = Part(path, rows, columns, _dtype(inner), inner["shape"] if "picture" in inner else None)
    if spaces.state_size:
        parts[STATE] = Part((), [spaces.rows - 1], slice(0, spaces.state_size), np.dtype(np.float32))
    return parts


def _dtype(layout: Layout) -> np.dtype:
    own = np.dtype(layout.get("dtype", "bool"))  # a discrete part is one-hot
    return own if own.name in ("bool", "uint8", "int8", "int16", "float16") else np.dtype(np.float32)
