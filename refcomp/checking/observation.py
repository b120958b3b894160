"""All that the model check knows of the compiler: the rewrites of a graph, and a run's steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.compiler import compile_program
from refcomp.compiler.rewrite import logging_rewrites, nodes_of, operations
from refcomp.graph.session import progress_bar
from refcomp.oracle.scalars import Array
from refcomp.te import Operation, Tensor

Values = dict[Tensor, Array]
Sizes = Mapping[Any, int]  # the value of each open size, which every call of the oracle is fed


@dataclass(frozen=True)
class Rewrite:
    """One sweep of the pass `name` over the graph of `outputs`. `new` stands for each tensor."""

    name: str
    outputs: Sequence[Tensor]
    new: Mapping[Tensor, Tensor]


@dataclass(frozen=True)
class KernelCall:
    """A step of a run: the tensors of the last graph that it read and wrote, as they were."""

    nodes: Sequence[str]
    read: Values
    written: Values


class ObservedProgram:
    """A compiled program, with the `rewrites` that led from `outputs` to `results`."""

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], target: str, strict: bool
    ) -> None:
        self.inputs, self.outputs, self.results = inputs, outputs, list(outputs)
        self.rewrites: list[Rewrite] = []

        def watch(name: str, results: Sequence[Tensor]) -> None:
            for new in log:
                self._follow(name, new)
            log.clear()
            if self.results != list(results):  # the pass did more than call `rebuild`
                kept = {tensor: tensor for op in operations(results) for tensor in op.outputs}
                self._follow(name, kept | dict(zip(self.results, results, strict=True)))

        with logging_rewrites() as log, progress_bar() as progress:
            self._program = compile_program(inputs, outputs, target, strict, progress, watch=watch)

    def _follow(self, name: str, new: Mapping[Tensor, Tensor]) -> None:
        """A sweep over some other graph, or one that changed nothing, is passed over."""
        if all(tensor in new for tensor in self.results) and list(new) != list(new.values()):
            self.rewrites.append(Rewrite(name, self.results, new))
            self.results = [new[tensor] for tensor in self.results]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self._program(arrays)

    def sizes(self, arrays: Sequence[Array]) -> Sizes:
        """Programs are compiled for fixed shapes, so none has an open size."""
        return {}

    def calls(self, arrays: Sequence[Array]) -> Iterator[KernelCall]:
        """Run in the real memory, a step at a time."""
        for record in self._program.trace(arrays):
            step = record.step
            read = dict(zip(step.inputs, record.operands, strict=True))
            yield KernelCall(step.nodes, read, dict(zip(step.outputs, record.results, strict=True)))


def place_of(op: Operation) -> str:
    """Where in the model an operation comes from. A fused one does the work of several nodes."""
    return ", ".join(nodes_of(op)) or f"the stage {op.name}"
