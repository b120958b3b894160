"""A device's program: source text, whose last line is a comment that says how to launch it.

So a file of source is all that another machine needs. The comment is JSON, and its steps are

    ["allocate", name, bytes]                  ["launch", kernel, six extents, names]
    ["let", name, value]                       ["for", name, start, stop, steps]
    ["require", condition, failure]            ["if", condition, steps, steps]
    ["read", name, buffer, dtype]

An expression is a number, a name, or a list of an operation and its operands. The arguments have
the names "v0", "v1" and so on, in the order of `refcomp.runtime.kernel.slot_order`.
"""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from refcomp.errors import ArgumentError, FormatError, UnsupportedError
from refcomp.ir.constants import EXACT
from refcomp.ir.dtypes import to_numpy
from refcomp.runtime.devices.device import EXACT_DIVISION, SUBNORMALS, Device
from refcomp.runtime.formats.documents import check_version, listed, reading, typed
from refcomp.runtime.plans import Plan
from refcomp.runtime.storage import Pointer

VERSION = 1
STATUS = "status"  # the name of the int32 in which a kernel leaves the number of its failure
_MARK = " refcomp launches: "
_OPERATIONS = {**EXACT, "select": lambda condition, a, b: a if condition else b}


class KernelFacts(NamedTuple):
    """The types of a kernel's parameters, and the bytes of each of its shared buffers."""

    parameters: Sequence[str]
    shared: Mapping[str, int]


@dataclass(frozen=True)
class DeviceProgram:
    """All but the text. `needs` has what some devices lack. Failure `n` is `messages[n - 1]`."""

    name: str
    signature: tuple[str, ...]
    strict: bool
    needs: tuple[str, ...]
    messages: tuple[str, ...]
    kernels: Mapping[str, KernelFacts]
    steps: list[Any]

    def as_comment(self, opening: str) -> str:
        return f"{opening}{_MARK}{json.dumps({'version': VERSION, **asdict(self)})}\n"

    @classmethod
    def of(cls, text: str) -> Self:
        """What the comment at the end of `text` says."""
        _, mark, document = text.rstrip().rpartition("\n")[2].partition(_MARK)
        if not mark:
            raise FormatError("the source does not end in the line that says how to launch it")
        with reading(what := "the last line of the source"):
            check_version(fields := json.loads(document), VERSION, what)
            return cls(
                typed(fields["name"], str),
                listed(fields["signature"], str),
                typed(fields["strict"], bool),
                listed(fields["needs"], str),
                listed(fields["messages"], str),
                {name: KernelFacts(*facts) for name, facts in fields["kernels"].items()},
                typed(fields["steps"], list),
            )


class DeviceFunction:
    """A program that is compiled for `device`. Any number of threads may call it."""

    def __init__(self, text: str, device: Device, name: str = "") -> None:
        self.program, self.device = DeviceProgram.of(text), device
        self.name = name or self.program.name  # in errors
        self._check_needs()
        types = {name: facts.parameters for name, facts in self.program.kernels.items()}
        self._kernels = device.compile(text, types)
        self._allowed: set[tuple[str, tuple[int, ...]]] = set()
        self._scalars = {
            name: [None if t.endswith("*") else to_numpy(t).type for t in parameters]
            for name, parameters in types.items()
        }

    def __call__(self, arguments: Sequence[Any]) -> int:
        """Queue the launches, on pointers and numbers. The result is 0, or a failure's number."""
        values = {f"v{number}": value for number, value in enumerate(arguments)}
        return self._follow(self.program.steps, values)

    def _check_needs(self) -> None:
        program, device = self.program, self.device
        for need in sorted(device.lacks.intersection(program.needs)):
            if program.strict or need not in (SUBNORMALS, EXACT_DIVISION):
                raise UnsupportedError(f"{self.name} needs {need}, which {device.name} lacks")
            warnings.warn(f"{device.name} lacks {need}, so it is less exact", stacklevel=1)
        for parameters, shared in program.kernels.values():
            if problem := device.limits.on_shared_memory(shared):
                raise UnsupportedError(f"{self.name}: {problem}")
            most, pointer = device.limits.argument_bytes, device.limits.pointer_bytes
            if sum(pointer if each.endswith("*") else 8 for each in parameters) > most:
                raise UnsupportedError(
                    f"a kernel of {self.name} takes {len(parameters)} arguments, and "
                    f"{device.name} has only {most} bytes for them"
                )

    def _follow(self, steps: list[Any], values: dict[str, Any]) -> int:
        for step in steps:
            failure = 0
            match step:
                case "launch", kernel, extents, names:
                    counts = tuple(_value(extent, values) for extent in extents)
                    failure = self._launch(kernel, counts, names, values) if min(counts) > 0 else 0
                case "allocate", name, size:
                    values[name] = self.device.allocate(_value(size, values))
                case "let", name, value:
                    values[name] = _value(value, values)
                case "read", name, buffer, dtype:
                    values[name] = self.device.fetch(values[buffer], (), to_numpy(dtype)).item()
                case "require", condition, number:
                    failure = 0 if _value(condition, values) else number
                case "if", condition, body, orelse:
                    failure = self._follow(body if _value(condition, values) else orelse, values)
                case "for", name, start, stop, body:
                    for index in range(_value(start, values), _value(stop, values)):
                        values[name] = index
                        if failure := self._follow(body, values):
                            break
                case _:
                    raise FormatError(f"{self.name} has a malformed step: {step!r:.80}")
            if failure:
                return failure
        return 0

    def _launch(
        self, kernel: str, extents: tuple[int, ...], names: list[str], values: dict[str, Any]
    ) -> int:
        if (kernel, extents) not in self._allowed:
            self._check_launch(kernel, extents)
        if STATUS in names and STATUS not in values:
            values[STATUS] = self.device.holding(np.zeros(1, np.int32))
        pairs = zip(names, self._scalars[kernel], strict=True)
        arguments = [scalar(values[name]) if scalar else values[name] for name, scalar in pairs]
        self._kernels[kernel].launch(extents, arguments)
        return int(self.device.fetch(values[STATUS], (), np.int32)) if STATUS in names else 0

    def _check_launch(self, kernel: str, extents: tuple[int, ...]) -> None:
        threads, most = math.prod(extents[3:]), self._kernels[kernel].most_threads
        for count, limit, problem in self.device.limits.on_counts(extents, threads):
            if count > limit:
                raise ArgumentError(f"{self.name}: with these sizes, {problem}")
        if threads > most:
            raise UnsupportedError(
                f"{self.name} needs so many registers that a block of {self.device.name} holds "
                f"only {most} of its threads, and the launch has {threads}; make the tiles smaller"
            )
        if len(self._allowed) > 256:
            self._allowed.clear()
        self._allowed.add((kernel, extents))


def functions_of(plan: Plan, texts: Mapping[str, str], device: Device) -> dict[str, DeviceFunction]:
    """A model's programs, by their symbols. Each is named after the nodes of its first call."""
    labels = {call.symbol: call.label for call in reversed(plan.calls)}
    return {symbol: DeviceFunction(text, device, labels[symbol]) for symbol, text in texts.items()}


def _value(expression: Any, values: Mapping[str, Pointer | int]) -> Any:
    if isinstance(expression, list):
        op, *operands = expression
        return _OPERATIONS[op](*(_value(operand, values) for operand in operands))
    return values[expression] if isinstance(expression, str) else expression
