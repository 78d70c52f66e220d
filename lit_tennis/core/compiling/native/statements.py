"""A program as assignments within nests of loops. Every value is a float, and a truth is 0 or 1."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Reduction = Literal["sum", "maximum", "minimum"]


class Unsupported(Exception):
    """The native compiler cannot take this trace, so Inductor must."""


class Lookup(NamedTuple):
    """This is a further part of an address, which one of the statement's sources chooses."""

    source: int
    choices: int
    stride: int


class Access(NamedTuple):
    """This is the address `offset + sum(stride * counter)` within a memory, for the counters of a statement's loops."""

    memory: int
    offset: int
    strides: tuple[int, ...]
    lookup: Lookup | None = None


@dataclass(eq=False)
class Statement:
    extents: tuple[int, ...]
    """These are the extents of its loops, from the outermost."""
    target: Access
    sources: list[Access]
    formula: str
    """This is C++, in which the sources are x0, x1 and so on."""
    reduction: Reduction | None = None
    """This says how the values for one address combine. They start afresh, unless the target has a lookup."""
    is_product: bool = False
    """This says whether it is a matrix product over (rows, inner, columns), with any bias as its third source."""
    is_scalar: bool = False
    """This says whether its innermost loop cannot use vectors."""

    @property
    def accesses(self) -> list[Access]:
        return [self.target, *self.sources]

    def span(self, access: Access, depth: int = 0) -> range:
        """Return the addresses that it may touch in the first turn of the loops outside this depth."""
        inner = sum(
            stride * (extent - 1) for stride, extent in list(zip(access.strides, self.extents, strict=True))[depth:]
        )
        chosen = access.lookup.stride * (access.lookup.choices - 1) if access.lookup else 0
        return range(access.offset, access.offset + inner + chosen + 1)


class Memory(NamedTuple):
    size: int
    pointer: int | None = None
    """This says which of the caller's pointers it lies at. Without one, it is the program's own."""
    type: str = "float"


class Program(NamedTuple):
    statements: list[Statement]
    memories: list[Memory]
