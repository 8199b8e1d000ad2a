"""Runs chosen threads of a kernel in NumPy, all in step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy

from .expressions import FLOATS, Expression, Expressions, constant
from .lanes import Argument, Holder, Integers, Lanes, Memory, Scratch, Value, Variable
from .syntax import NOTHING, Function, Node, Refusal

# Says whether any of the threads left it by a jump.
_Statement = Callable[[Lanes], bool]
Size = tuple[int, int, int]

_RUNNING, _CONTINUE, _BREAK, _RETURN = range(4)
_JUMPS = {"continue": _CONTINUE, "break": _BREAK, "return": _RETURN}
# FlowNetC's correlation, with 441 displacements of 256 channels, takes 20,000 rounds in all.
_MOST_ROUNDS, _MOST_ROUNDS_OF_A_LOOP = 150_000, 10_000
_BYTES = {"half": 2, "float": 4, "int": 4, "double": 8}


class Layout(NamedTuple):
    """All that a verdict depends on of a tensor."""

    kind: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Launch(NamedTuple):
    grid: Size
    block: Size
    shared_bytes: int
    arguments: tuple[Layout | int | float | None, ...]


class Threads(NamedTuple):
    """A block's threads are next to each other."""

    # Each has rows for x, y and z.
    block: Integers
    thread: Integers
    # Added to every pointer, so that a thread can run several times on different values.
    start: Integers


class Program:
    def __init__(self, function: Function, launch: Launch) -> None:
        self._launch, self._expressions = launch, Expressions()
        self._pointers: list[Variable] = []
        # By their place among the arguments.
        self.tensors: dict[int, Argument] = {}
        names = self._expressions.names
        self._ids = [
            [self._expressions.declare(f"{each}Idx.{axis}", "unsigned") for axis in "xyz"]
            for each in ("block", "thread")
        ]
        for name, sizes in (("gridDim", launch.grid), ("blockDim", launch.block)):
            names.update({f"{name}.{axis}": constant("unsigned", size) for axis, size in zip("xyz", sizes)})
        if len(function.parameters) != len(launch.arguments):
            raise Refusal(f"it takes {len(function.parameters)} arguments, but was given {len(launch.arguments)}")
        *constants, body = function.body.parts
        starts = [self._statement(node) for node in constants]
        starts += [self._parameter(place, node) for place, node in enumerate(function.parameters)]
        self._body = self._sequence([*starts, self._statement(body)])

    def _parameter(self, place: int, node: Node) -> _Statement:
        name, kind, given = node.text, node.parts[0].text, self._launch.arguments[place]
        if not kind.endswith("*"):
            if not isinstance(given, float if kind in FLOATS else int):
                raise Refusal(f"its {name} is declared as {kind}, but was given something else")
            value = constant("double", numpy.float64(given)) if kind in FLOATS else constant("long", given)
            return self._variable(name, kind, value)
        if isinstance(given, Layout):
            if given.kind != kind[:-1]:
                raise Refusal(
                    f"its {name} is declared as {kind}, but the tensor holds {given.kind}; convert the tensor"
                )
            self.tensors[place] = Argument(given.kind)
        elif given:
            raise Refusal(f"its {name} is a bare address; pass what the tensor's data_ptr() returns, unchanged")
        self._pointers.append(self._expressions.declare(name, kind, self.tensors.get(place, Memory(kind[:-1]))))
        return lambda _: False

    def steering(self) -> list[int]:
        """The tensors in whose values the results may be other than a polynomial."""
        found: set[Holder] = set()
        waiting = list(self._expressions.steering)
        while waiting:
            holder = waiting.pop()
            waiting += [] if holder in found else holder.sources
            found.add(holder)
        return [place for place, tensor in self.tensors.items() if tensor in found]

    def run(self, threads: Threads) -> None:
        """The tensors have been started."""
        lanes = self._all = Lanes(numpy.arange(len(threads.start)))
        self._state, self._rounds = numpy.full(len(lanes.ids), _RUNNING), 0
        for variables, rows in zip(self._ids, (threads.block, threads.thread)):
            for variable, row in zip(variables, rows):
                variable.start(lanes, row)
        for pointer in self._pointers:
            pointer.start(lanes, threads.start if threads.start.any() else 0)
        self._blocks = numpy.cumsum(numpy.diff([*threads.block, threads.start], prepend=-1).any(0)) - 1
        self._shared: set[Scratch] = set()
        with numpy.errstate(all="ignore"):
            self._body(lanes)

    def _statement(self, node: Node) -> _Statement:
        kind, text, parts = node
        expressions = self._expressions
        if kind == "block":
            expressions.names = expressions.names.new_child()
            statements = [self._statement(part) for part in parts]
            expressions.names = expressions.names.parents
            return self._sequence(statements)
        if kind == "declarations":
            return self._sequence([self._statement(part) for part in parts])
        if kind in ("variable", "array"):
            value = expressions.of(parts[1]) if parts[1:] else None
            return (self._variable if kind == "variable" else self._array)(text, parts[0].text, value)
        if kind in ("if", "loop"):
            present = parts[1:2] if kind == "if" and parts[2] == NOTHING else parts[1:]
            bodies = [self._statement(Node("block", "", (part,))) for part in present]
            return (self._branch if kind == "if" else self._loop)(expressions.condition(parts[0]), *bodies)
        evaluate = None if kind == "jump" else expressions.of(node).run

        def run(lanes: Lanes) -> bool:
            if evaluate:
                evaluate(lanes)
            else:
                self._state[lanes.ids] = _JUMPS[text]
            return not evaluate

        return run

    def _variable(self, name: str, kind: str, given: Expression | None) -> _Statement:
        # What is read before it is set must not pass for a result.
        unset = constant("double", numpy.float64("nan")) if kind in FLOATS else constant("int", 0x5EED5EED)
        value = self._expressions.converted(given or unset, kind)
        variable = self._expressions.declare(name, kind, value.memory)
        variable.sources |= value.sources

        def run(lanes: Lanes) -> bool:
            variable.start(lanes, value.run(lanes))
            return False

        return run

    def _array(self, name: str, kind: str, size: Expression | None) -> _Statement:
        memory = Scratch(kind.removeprefix("shared "))
        self._expressions.names[name] = Expression(f"{memory.kind}*", lambda _: 0, memory=memory)

        def run(lanes: Lanes) -> bool:
            count = size.run(lanes) if size else self._launch.shared_bytes // _BYTES.get(memory.kind, 1)
            if not isinstance(count, (int, numpy.integer)):
                raise Refusal(f"the size of its {name} is not a constant")
            if not kind.startswith("shared "):
                memory.start(self._all.ids, int(count))
            elif memory not in self._shared:
                memory.start(self._blocks, int(count))
                self._shared.add(memory)
            return False

        return run

    def _sequence(self, statements: Sequence[_Statement]) -> _Statement:
        def run(lanes: Lanes) -> bool:
            has_jumped = False
            for statement in statements:
                if statement(lanes):
                    has_jumped, rest = True, lanes.where(self._state[lanes.ids] == _RUNNING)
                    if rest is None:
                        break
                    lanes = rest
            return has_jumped

        return statements[0] if len(statements) == 1 else run

    def _branch(self, condition: Expression, first: _Statement, second: _Statement | None = None) -> _Statement:
        def run(lanes: Lanes) -> bool:
            holds: Value = condition.run(lanes)
            these, those = lanes.where(holds), second and lanes.where(numpy.logical_not(holds))
            return bool(these and first(these)) | bool(second and those and second(those))

        return run

    def _loop(self, condition: Expression, step: _Statement, body: _Statement) -> _Statement:
        def run(entered: Lanes) -> bool:
            state, has_jumped, rounds = self._state, False, 0
            lanes = entered.where(condition.run(entered))
            while lanes:
                rounds, self._rounds = rounds + 1, self._rounds + 1
                if rounds > _MOST_ROUNDS_OF_A_LOOP or self._rounds > _MOST_ROUNDS:
                    raise Refusal("its loops run too long to be checked")
                if body(lanes):
                    has_jumped = True
                    state[lanes.ids[state[lanes.ids] == _CONTINUE]] = _RUNNING
                    lanes = lanes.where(state[lanes.ids] == _RUNNING)
                if lanes:
                    step(lanes)
                    lanes = lanes.where(condition.run(lanes))
            if not has_jumped:
                return False
            states = state[entered.ids]
            state[entered.ids[states == _BREAK]] = _RUNNING
            return bool((states == _RETURN).any())

        return run
