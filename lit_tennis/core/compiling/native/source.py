"""Nested loops as C++: one function of the caller's pointers, and of workspace for what it works out on the way."""

import math
from collections.abc import Iterator

from lit_tennis.core.compiling.native.fusion import Part, is_private, memories_of, nested, statements_of
from lit_tennis.core.compiling.native.statements import Access, Program, Statement
from lit_tennis.core.compiling.native.workspace import LARGEST_LOCAL, locals_of, places_of

STARTS = {"sum": "0.f", "maximum": "-__builtin_inff()", "minimum": "__builtin_inff()"}
LEAST_SHARED = 4096  # turns of a part's statements. Threads would take longer to meet than to do fewer.
LEAST_FOR_A_THREAD = 3_000_000  # turns of a whole program


def source_of(program: Program, threads: int) -> tuple[str, int]:
    """Return the C++, and its number of threads. Each takes its own rows, and they meet after each part."""
    threads = min(max(sum(map(_turns, program.statements)) // LEAST_FOR_A_THREAD, 1), threads)
    return "\n".join(_Writer(program, threads).lines()), threads


class _Writer:
    def __init__(self, program: Program, threads: int) -> None:
        self.memories, self.body, self.threads = program.memories, nested(program.statements), threads
        self.locals = locals_of(self.body, self.memories)

    def lines(self) -> Iterator[str]:
        own = {place: each.size for place, each in enumerate(self.memories) if each.pointer is None}
        places, workspace = places_of(self.body, {memory: own[memory] for memory in own.keys() - self.locals.keys()})

        def pointer(memory: int) -> str:
            each = self.memories[memory]
            return f"workspace + {places[memory]}" if memory in own else f"({each.type}*)pointers[{each.pointer}]"

        yield f"#define THREADS {self.threads}"
        yield from (f'#include "{name}.h"' for name in ("products", "vectors", "team"))
        yield "using namespace vectors;"
        calls, are_shared = [], list(map(self._is_shared, self.body))
        for number, part in enumerate(self.body):  # as functions, whose pointers cannot overlap
            used = sorted(memories_of(part) - self.locals.keys())
            parameters = ", ".join(f"{self.memories[each].type}* __restrict m{each}" for each in used)
            yield f"__attribute__((noinline)) static void part{number}(Team team, {parameters}) {{"
            yield from self._shared(part) if are_shared[number] else self._part(part)
            yield "}"
            call = f"part{number}(team, {', '.join(map(pointer, used))});"
            calls.append(call if are_shared[number] else f"if (team.is_first()) {call}")
            calls += ["team.meet();"] * any(are_shared[number : number + 2])
        yield from (
            'extern "C" void run(char** pointers, float* workspace) { together([&](Team team) {',
            *calls,
            "}); }",
        )
        yield f'extern "C" long workspace() {{ return {workspace}; }}'

    def _is_shared(self, part: Part) -> bool:
        if self.threads == 1 or sum(map(_turns, statements_of(part))) < LEAST_SHARED:
            return False
        return all(
            each.is_product or is_private([(each, each.target)], 1) or _sums_the_rows(each)
            for each in statements_of(part)
        )

    def _shared(self, part: Part) -> Iterator[str]:
        """A reduction over the rows goes to each thread's own memory, of the same name. They add those up in turn."""
        if isinstance(part, Statement):
            yield self._product(part, "team.multiply")
            return
        totals = {
            each.target.memory: (each, len(each.span(each.target))) for each in part.statements if _sums_the_rows(each)
        }
        yield "".join(f"float* whole{memory} = m{memory}; " for memory in totals) + "{"
        yield from (f"alignas(64) float m{memory}[{size}];" for memory, (_, size) in totals.items())
        yield from self._part(part, tuple(f"team.{end}({part.extent})" for end in ("start", "stop")))
        if totals:
            yield "team.in_turn([&] {"
            for memory, (statement, size) in totals.items():
                yield f"team.add<{statement.reduction}<float>>(whole{memory}, m{memory}, {size});"
            yield "});"
        yield "}"

    def _part(self, part: Part, bounds: tuple[str, ...] = ()) -> Iterator[str]:
        if isinstance(part, Statement):
            yield self._product(part) if part.is_product else f"{{ SCALARS; {self._assignment(part)} }}"
            return
        for statement in part.statements:
            yield from self._start_reduction(statement, part.depth)
        counter, own = f"i{part.depth}", {memory: each for memory, each in self.locals.items() if each.loop is part}
        start, stop = bounds or ("0", str(part.extent))

        def loop(start: str, stop: str, step: str = "1") -> str:
            return f"for (long {counter} = {start}, stop = {stop}; {counter} < stop; {counter} += {step}) {{"

        if not part.is_innermost:
            yield loop(start, stop)
            yield from (f"alignas(64) float m{memory}[{len(each.addresses)}];" for memory, each in own.items())
            for inner in part.body:
                yield from self._part(inner)
            yield "}"
            return

        variables, statements = "".join(f"T m{memory}; " for memory in own), list(map(statements_of, part.body))
        if not any(each.is_scalar for each in part.statements):
            totals = {each: f"total{n}" for n, each in enumerate(part.statements) if not each.target.strides[-1]}
            yield f"if ({part.extent} >= LANES) {{ VECTORS;"
            yield from (f"T {total} = {STARTS[str(each.reduction)]} - zero;" for each, total in totals.items())
            rest = f"{stop} / LANES * LANES"  # a thread's share starts on a whole vector
            yield loop(start, rest, "LANES") + variables
            start = rest
            yield from (self._assignment(each, totals.get(each), is_vector=True) for [each] in statements)
            yield "}"
            for each, total in totals.items():
                place = self._place(each.target)
                yield f"{place} = {each.reduction}({place}, across<{each.reduction}<Four>>({total}));"
            yield "}"
        yield f"{loop(start, stop)} SCALARS; {variables}"
        yield from (self._assignment(each) for [each] in statements)
        yield "}"

    def _start_reduction(self, statement: Statement, depth: int) -> Iterator[str]:
        """Give a reduction its first value, before the outermost of the loops that it reduces over."""
        strides = statement.target.strides
        if statement.reduction and not statement.target.lookup and strides.index(0) == depth:
            for inner in range(depth, len(strides)):
                if strides[inner]:
                    yield f"for (long i{inner} = 0; i{inner} < {statement.extents[inner]}; i{inner}++)"
            yield f"{self._place(statement.target)} = {STARTS[statement.reduction]};"

    def _assignment(self, statement: Statement, total: str | None = None, *, is_vector: bool = False) -> str:
        def value(access: Access) -> str:
            if not is_vector or (access.memory in self.locals and self.locals[access.memory].loop.is_innermost):
                return self._place(access)
            return f"from({self._place(access)})" if access.strides[-1] else f"{self._place(access)} - zero"

        sources = "".join(f"const T x{number} = {value(each)}; " for number, each in enumerate(statement.sources))
        target, formula = total or value(statement.target), f"T({statement.formula})"
        formula = f"{statement.reduction}(T({target}), {formula})" if statement.reduction else formula
        return f"{{ {sources}{target} = {formula}; }}"

    def _place(self, access: Access) -> str:
        offset, outside = access.offset, 0
        if local := self.locals.get(access.memory):
            if local.loop.is_innermost:
                return f"m{access.memory}"
            offset, outside = offset - local.addresses.start, local.loop.depth + 1
        terms = [f"{stride} * i{depth}" for depth, stride in enumerate(access.strides) if stride and depth >= outside]
        if lookup := access.lookup:
            terms.append(f"{lookup.stride} * among(x{lookup.source}, {lookup.choices})")
        return f"m{access.memory}[{' + '.join([str(offset), *terms])}]"

    def _product(self, statement: Statement, function: str = "products::multiply") -> str:
        def matrix(access: Access, down: int, across: int) -> str:
            sizes = (statement.extents[down], statement.extents[across], access.strides[down], access.strides[across])
            return f"{{m{access.memory} + {access.offset}, {', '.join(map(str, sizes))}}}"

        left, right, *bias = statement.sources
        added = f"m{bias[0].memory} + {bias[0].offset}" if bias else "nullptr"
        return f"{function}({matrix(left, 0, 1)}, {matrix(right, 1, 2)}, {added}, {matrix(statement.target, 0, 2)});"


def _turns(statement: Statement) -> int:
    return math.prod(statement.extents)


def _sums_the_rows(statement: Statement) -> bool:
    target = statement.target
    return not (target.lookup or target.strides[0]) and statement.span(target).stop <= LARGEST_LOCAL
