"""Statements share a loop wherever that changes no result, so that what passes between them stays near the core."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lit_tennis.core.compiling.native.statements import Access, Statement


@dataclass(eq=False)
class Loop:
    depth: int
    statements: list[Statement]
    """These are all that it holds, at any depth."""
    body: list["Loop | Statement"] = field(default_factory=list)

    @property
    def extent(self) -> int:
        return self.statements[0].extents[self.depth]

    @property
    def is_innermost(self) -> bool:
        return all(isinstance(each, Statement) for each in self.body)


Part = Loop | Statement


def statements_of(part: Part) -> list[Statement]:
    return part.statements if isinstance(part, Loop) else [part]


def memories_of(part: Part) -> set[int]:
    return {access.memory for statement in statements_of(part) for access in statement.accesses}


def nested(statements: list[Statement], depth: int = 0) -> list[Part]:
    """Nest the statements in loops. Each joins the latest loop that it can, among those that it need not follow."""
    groups: list[list[Statement]] = []
    for statement in statements:
        for group in reversed(groups):
            shared = [(other, *pair) for other in group for pair in _conflicts(other, statement)]
            is_in_step = all(
                is_private([(other, theirs), (statement, ours)], depth + 1) for other, theirs, ours in shared
            )
            if is_in_step and _suits(group, statement, depth):
                group.append(statement)
                break
            if shared:
                groups.append([statement])
                break
        else:
            groups.append([statement])
    return [
        Loop(depth, group, nested(group, depth + 1)) if _loops_at(group[0], depth) else group[0] for group in groups
    ]


def _loops_at(statement: Statement, depth: int) -> bool:
    return len(statement.extents) > depth and not statement.is_product


def _suits(group: list[Statement], statement: Statement, depth: int) -> bool:
    """Return whether the loop has its extent. Vectors keep to themselves."""
    if not (_loops_at(group[0], depth) and _loops_at(statement, depth)):
        return False
    if group[0].extents[depth] != statement.extents[depth]:
        return False
    if all(len(each.extents) == depth + 1 for each in (*group, statement)):
        return group[0].is_scalar == statement.is_scalar
    return True


def _conflicts(earlier: Statement, later: Statement) -> Iterator[tuple[Access, Access]]:
    """Yield the pairs of accesses whose order matters."""
    pairs = [(earlier.target, each) for each in later.accesses] + [(each, later.target) for each in earlier.sources]
    for theirs, ours in pairs:
        if theirs.memory == ours.memory:
            first, second = earlier.span(theirs), later.span(ours)
            if first.start < second.stop and second.start < first.stop:
                yield theirs, ours


def is_private(accesses: list[tuple[Statement, Access]], loops: int) -> bool:
    """Return whether each turn of so many outer loops touches addresses of its own, the same in all these statements.

    With a write to y[i, j], a read of y[i, 0] is so for the loop over i alone, and a read of y[0, j] is for none.
    """
    strides = {access.strides[:loops] for _, access in accesses}
    if len(strides) > 1 or len(outer := strides.pop()) < loops:
        return False
    spans = [extent_within(accesses, depth + 1) for depth in range(loops)]
    return all(len(span) <= stride for span, stride in zip(spans, outer, strict=True))


def extent_within(accesses: list[tuple[Statement, Access]], loops: int) -> range:
    """Return the addresses that they touch in the first turn of so many outer loops."""
    spans = [statement.span(access, loops) for statement, access in accesses]
    return range(min(span.start for span in spans), max(span.stop for span in spans))
