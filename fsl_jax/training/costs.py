"""What a compiled program would do on each device, read from XLA's text of it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([\w-]+)\((.*?)\)(.*)$", re.MULTILINE)
ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-permute")
# These move no memory themselves.
FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "partition-id", "opt-barrier")
CALLERS = ("while", "conditional", "call", "async")

type Sizes = list[tuple[tuple[int, ...], int]]  # Each array's shape and bytes.


class Operation(NamedTuple):
    name: str
    kind: str
    results: Sizes
    bytes_read: int
    attributes: str
    repeats: int | None  # By the loops around it. None if one has no known length.

    @property
    def bytes_written(self) -> int:
        return sum(size for _, size in self.results)


class Costs(NamedTuple):
    kernels: list[Operation]
    collectives: list[Operation]
    loops_of_unknown_length: int

    @property
    def bytes_touched(self) -> int:
        """Each kernel's operands and results: with no cache, a sliced operand whole, and a loop's body once."""
        return sum(kernel.bytes_read + kernel.bytes_written for kernel in self.kernels)

    def bytes_sent(self, devices: int) -> float:
        """By each device, if collectives go round a ring."""
        passes = {"all-reduce": 2, "reduce-scatter": devices}
        sent = (passes.get(step.kind, 1) * step.bytes_written * (step.repeats or 1) for step in self.collectives)
        return sum(sent) * (devices - 1) / devices


def _arrays(shape: str) -> Sizes:
    found = []
    for bits, sides in ARRAY.findall(shape):
        lengths = tuple(int(side) for side in sides.split(",") if side)
        found.append((lengths, math.prod(lengths) * int(bits or 8) // 8))
    return found


def _trip_count(attributes: str) -> int | None:
    match = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
    return int(match[1]) if match else None


def _results(kind: str, shape: str) -> Sizes:
    results = _arrays(shape)
    has_scratch = kind == "custom-call" and len(results) > 1 and re.search(r"[su]8\[\d*\]\S*\)$", shape)
    return results[:-1] if has_scratch else results


def _operations(bodies: dict[str, str], computation: str, repeats: int | None) -> Iterator[Operation]:
    sizes: dict[str, int] = {}
    for name, shape, kind, operands, attributes in INSTRUCTION.findall(bodies[computation]):
        operand_names = re.findall(r"%([\w.#-]+)", operands)
        read = sum(sizes.get(operand, 0) for operand in operand_names)
        operation = Operation(name, kind, _results(kind, shape), read, attributes, repeats)
        sizes[name] = operation.bytes_written
        sizes |= {f"{name}#{place}": size for place, (_, size) in enumerate(operation.results)}
        # Of an asynchronous pair, the end is taken, since the start's results repeat its operands.
        if not kind.endswith("-start"):
            yield operation._replace(kind=kind.removesuffix("-done"))
        if kind.removesuffix("-start") in CALLERS:
            turns = _trip_count(attributes) if kind == "while" else 1
            for callee in re.findall(r"%([\w.-]+)", attributes.partition("metadata=")[0]):
                if callee in bodies:
                    yield from _operations(bodies, callee, repeats and turns and repeats * turns)


def costs_of(program: str) -> Costs:
    computations = COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}
    entry = next(name for is_entry, name, _ in computations if is_entry)
    operations = list(_operations(bodies, entry, 1))
    return Costs(
        kernels=[step for step in operations if step.kind not in (*FREE, *CALLERS, *COLLECTIVES)],
        collectives=[step for step in operations if step.kind in COLLECTIVES],
        loops_of_unknown_length=sum(step.kind == "while" and not _trip_count(step.attributes) for step in operations),
    )
