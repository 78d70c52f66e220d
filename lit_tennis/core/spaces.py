"""What a policy must know about a task."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from lit_tennis.core.errors import UserError, require
from lit_tennis.core.layouts import Layout, Path, in_order_of, innermost, sizes_of_parts, stored_as, with_pictures
from lit_tennis.core.pictures import FEATURES, shrunk

LARGEST_BOUND = 1e30  # beyond it, a bound stands for infinity, and sums of actions overflow


@dataclass(frozen=True)
class Seat:
    """One agent's place on a court."""

    name: str
    kind: str
    team: str
    """Empty for all, unless the task says who are rivals."""
    spaces: "Spaces"


@dataclass(frozen=True)
class Spaces:
    """One agent's observations and actions. Where a court's agents differ, they are padded to the largest sizes."""

    observation_size: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    frame_size: int | None = None
    """For an observation that stacks several frames, oldest first, the size of one."""
    game: str | None = None
    """Which game this is, for the parts that know one. Tennis says "tennis", and other tasks need say nothing."""
    observation_layout: Layout | None = field(default=None, compare=False)
    action_layout: Layout | None = field(default=None, compare=False)
    """The task's own form of an observation and of an action, if it says. The networks see them flattened."""
    seats: tuple[Seat, ...] = field(default=(), compare=False)
    """A court's agents, unless it has just one."""
    state_size: int = 0
    """If the task shows its whole state, that follows the agents' observations as a further row, which never acts."""
    sensors: tuple[tuple[int, ...], ...] = field(default=(), compare=False, repr=False)
    """The shapes in which Unity gives a model the parts of an observation, if the task is one of its scenes."""
    past_actions: int = field(default=0, compare=False, repr=False)
    """In a policy's history, each observation is followed by so many values of the action that was chosen on it."""
    declared_columns: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """An action's keys are sorted. These are its columns in the order in which the task declares the keys."""

    @classmethod
    def of_court(cls, seats: Sequence[Seat], state_size: int = 0) -> "Spaces":
        first = seats[0].spaces
        if not state_size and all(_is_same(seat.spaces, first) for seat in seats):
            return replace(first, seats=tuple(seats))
        seen = max(state_size, *(seat.spaces.observation_size for seat in seats))
        acted = max(seat.spaces.action_size for seat in seats)
        return cls(seen, (-1.0,) * acted, (1.0,) * acted, game=first.game, seats=tuple(seats), state_size=state_size)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def is_padded(self) -> bool:
        return self.state_size > 0 or not all(_is_same(seat.spaces, self.seats[0].spaces) for seat in self.seats)

    @property
    def rows(self) -> int:
        """Of a court's observations."""
        return max(len(self.seats), 1) + bool(self.state_size)

    def bounds(self) -> np.ndarray:
        """The lowest and the highest action, each [K], or [rows, K] where they are padded."""
        bounds = np.array([self.action_low, self.action_high], np.float64)
        if self.is_padded:
            bounds = bounds[:, None].repeat(self.rows, 1)
            for row, seat in enumerate(self.seats):
                bounds[:, row, : seat.spaces.action_size] = seat.spaces.bounds()
        return bounds

    def inner_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The action bounds in float32, rounded inwards, so that what lies between them lies in the task's space."""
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

    def grouped(self, key: Callable[[Seat], Hashable]) -> dict[Any, list[int]]:
        """The numbers of the seats that share each key."""
        groups = defaultdict(list)
        for number, seat in enumerate(self.seats):
            groups[key(seat)].append(number)
        return dict(groups)

    def teams(self) -> dict[str, list[int]]:
        """Those that have scores of their own: the task's teams, or else its kinds of agent."""
        return self.grouped(lambda seat: seat.team or seat.kind)

    def sides(self) -> np.ndarray:
        """Which rows are on each side, [2, rows]: those of two teams, or else of two agents."""
        for groups in (self.teams(), self.grouped(lambda seat: seat.name)):
            if len(groups) == 2:
                return np.array([np.isin(np.arange(self.rows), seats) for seats in groups.values()])
        raise UserError(
            "this task does not have two sides. If it has several agents, name two teams in data.task.teams."
        )

    def in_order_of(self, model: "Spaces") -> "Spaces":
        """With the agents and the parts of an observation in the model's order, wherever their names are the same."""
        if not self.seats:
            return replace(self, observation_layout=in_order_of(self.observation_layout, model.observation_layout))
        own, models = ({seat.name: seat for seat in each.seats} for each in (self, model))
        seats = [own[name] for name in (models if set(own) == set(models) else own)]
        seats = [
            replace(s, spaces=s.spaces.in_order_of(models[s.name].spaces if s.name in models else model)) for s in seats
        ]
        return Spaces.of_court(seats, self.state_size)

    def read_as(self, model: "Spaces") -> "Spaces":
        """Return these spaces as the weights that were learnt on the model read them."""
        if not self.seats:
            layout = stored_as(self.observation_layout, model.observation_layout)
            return replace(self, observation_layout=layout, past_actions=model.past_actions)
        models, seats = {seat.name: seat.spaces for seat in model.seats}, []
        for seat in self.seats:
            theirs = models.get(seat.name, model)
            sensors = theirs.sensors or seat.spaces.sensors  # they decide which agents share a policy
            seats.append(replace(seat, spaces=replace(seat.spaces.read_as(theirs), sensors=sensors)))
        return Spaces.of_court(seats, self.state_size)

    def with_past_actions(self, has_history: bool) -> "Spaces":
        """A history of pictures is there to show speeds, and agents of different sizes share one padded array."""
        if not has_history or self.has_pictures or self.is_padded:
            return self
        seats = tuple(replace(seat, spaces=seat.spaces.with_past_actions(True)) for seat in self.seats)
        return replace(self, past_actions=self.action_size, seats=seats)

    def without(self, keys: Collection[str]) -> "Spaces":
        """Each agent's observations without the parts that have these keys in its Dict."""
        if self.seats and keys:
            return Spaces.of_court([replace(s, spaces=s.spaces.without(keys)) for s in self.seats], self.state_size)
        layout = self.observation_layout or {}
        named = dict(zip(layout.get("keys", ()), layout.get("parts", ()), strict=False))
        if not named.keys() & keys:
            return self
        kept = {key: part for key, part in named.items() if key not in keys}
        layout = layout | {"keys": list(kept), "parts": list(kept.values())}
        return replace(self, observation_layout=layout, observation_size=sum(sizes_of_parts(layout).values()))

    def stacked(self, history: int) -> "Spaces":
        """As networks see them: so many values in place of each number, and then each picture's features."""
        if history == 1 and not self.has_pictures:
            return self
        seats = tuple(replace(seat, spaces=seat.spaces.stacked(history)) for seat in self.seats)
        pixels = sum(math.prod(each["shape"]) for each in self.pictures.values())
        size = (self.observation_size + self.past_actions - pixels) * history + FEATURES * len(self.pictures)
        return replace(self, observation_size=size, frame_size=None, observation_layout=None, seats=seats)

    def shrunk(self, size: int | None) -> "Spaces":
        """With pictures as they are stored. With no size, they stay as they are."""
        if not size:
            return self
        if self.seats and self.has_pictures:
            return Spaces.of_court([replace(s, spaces=s.spaces.shrunk(size)) for s in self.seats], self.state_size)
        if not (self.pictures and self.observation_layout):
            return self
        layout = with_pictures(self.observation_layout, lambda each: shrunk(each, size))
        return replace(self, observation_layout=layout, observation_size=sum(sizes_of_parts(layout).values()))

    @property
    def pictures(self) -> dict[Path, Layout]:
        """Those of one agent."""
        return {path: each for path, each in innermost(self.observation_layout or {}).items() if "picture" in each}

    @property
    def has_pictures(self) -> bool:
        return any(each.pictures for each in self.by_seat)

    def has_order_of(self, model: "Spaces") -> bool:
        return repr(self.in_order_of(model)) == repr(self.in_order_of(self))

    def is_read_as(self, model: "Spaces") -> bool:
        pairs = zip(self.read_as(model).by_seat, self.by_seat, strict=True)
        return self.has_order_of(model) and all(astuple(ours) == astuple(theirs) for ours, theirs in pairs)

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy made for one can play the other. Names decide, and not their order."""
        ordered = other.in_order_of(self)
        acts_alike = all(
            sizes_of_parts(ours.action_layout or {}) == sizes_of_parts(theirs.action_layout or {})
            for ours, theirs in zip(self.by_seat, ordered.by_seat, strict=False)
            if "parts" in (ours.action_layout or ()) and "parts" in (theirs.action_layout or ())
        )
        sees_alike = all(
            ours._looks == theirs._looks for ours, theirs in zip(self.by_seat, ordered.by_seat, strict=False)
        )
        return self._sizes == ordered._sizes and self.has_parts_of(other) and acts_alike and sees_alike

    def has_parts_of(self, other: "Spaces") -> bool:
        """Wherever both name the parts of their observations."""
        return all(
            sizes_of_parts(ours.observation_layout or {}) == sizes_of_parts(theirs.observation_layout or {})
            for ours, theirs in zip(self.by_seat, other.in_order_of(self).by_seat, strict=False)
            if ours._keys and theirs._keys
        )

    @property
    def has_rivals(self) -> bool:
        return len({seat.team for seat in self.seats}) > 1

    @property
    def names(self) -> list[str]:
        return [seat.name for seat in self.seats]

    @property
    def by_seat(self) -> list["Spaces"]:
        return [seat.spaces for seat in self.seats] or [self]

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
            return "; ".join([*(str(seat.spaces) for seat in self.seats), *state])
        bounds = [f"[{low:g}, {high:g}]" for low, high in zip(self.action_low, self.action_high, strict=True)]
        shown = ", ".join(bounds if len(set(bounds)) > 1 else bounds[:1])
        return f"{self.observation_size} observations and {self.action_size} actions in {shown}"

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
