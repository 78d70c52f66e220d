"""Where a program's own memories lie: in registers, on the stack, or in one workspace that they take turns at."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from lit_tennis.core.compiling.native.fusion import Loop, Part, extent_within, is_private, memories_of
from lit_tennis.core.compiling.native.statements import Access, Memory, Statement

LINE = 16  # floats in a line of the cache
LARGEST_LOCAL = 4096  # floats on the stack


class Local(NamedTuple):
    """This is a memory that lives for one turn of a loop, and so needs no more space."""

    loop: Loop
    addresses: range


def locals_of(body: list[Part], memories: list[Memory]) -> dict[int, Local]:
    """Return each in the deepest loop that it can. In an innermost one, it is a single variable."""
    loops_around, found = dict(_loops_around(body)), {}
    users: dict[int, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in loops_around:
        for access in statement.accesses:
            if memories[access.memory].pointer is None:
                users[access.memory].append((statement, access))
    for memory, own in users.items():
        levels = zip(*(loops_around[statement] for statement, _ in own), strict=False)
        for loop, *_ in takewhile(lambda level: len(set(level)) == 1, levels):
            addresses = extent_within(own, loop.depth + 1)
            if len(addresses) <= (1 if loop.is_innermost else LARGEST_LOCAL) and is_private(own, loop.depth + 1):
                found[memory] = Local(loop, addresses)
    return found


def places_of(body: list[Part], sizes: dict[int, int]) -> tuple[dict[int, int], int]:
    """Return each memory's place, and the workspace's size. Each takes the first free gap, to spare the cache."""
    used, workspace = [memories_of(part) & sizes.keys() for part in body], 0
    places: dict[int, int] = {}
    taken: dict[int, range] = {}
    for number, memories in enumerate(used):
        for memory in sorted(memories - places.keys()):
            size, start = (sizes[memory] // LINE + 2) * LINE, 0  # places that lay a page apart would evict one another
            for other in sorted(taken.values(), key=lambda each: each.start):
                start = other.stop if other.start < start + size else start
            places[memory], taken[memory], workspace = start, range(start, start + size), max(workspace, start + size)
        later = set().union(*used[number + 1 :])
        taken = {memory: span for memory, span in taken.items() if memory in later}
    return places, workspace


def _loops_around(body: list[Part], outer: tuple[Loop, ...] = ()) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    for part in body:
        yield from _loops_around(part.body, (*outer, part)) if isinstance(part, Loop) else [(part, outer)]
