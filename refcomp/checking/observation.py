"""All that the model check knows of the compiler: the rewrites of a graph, and a run's steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from refcomp.compiler.kernel_builder import compile_trace
from refcomp.compiler.rewrite import logging_rewrites, nodes_of, operations
from refcomp.compiler.trace import Trace
from refcomp.lowering.target import Target
from refcomp.oracle.scalars import Array
from refcomp.runtime.executor import Run
from refcomp.runtime.plans import KernelCall
from refcomp.te import Operation, Tensor
from refcomp.te.tensor import ConstantOp

Values = dict[Tensor, Array]
Sizes = Mapping[Any, int]  # the value of each open size, which every call of the oracle is fed


@dataclass(frozen=True)
class Rewrite:
    """One sweep of the pass `name` over the graph of `outputs`. `new` stands for each tensor.

    `constants` are those that it made, as it made them: a later pass may let go of their values.
    """

    name: str
    outputs: Sequence[Tensor]
    new: Mapping[Tensor, Tensor]
    constants: Values


@dataclass(frozen=True)
class ObservedCall:
    """A call of a kernel: the tensors of the last graph that it read and wrote, as they were."""

    nodes: Sequence[str]
    read: Values
    written: Values
    sizes: Sizes


class ObservedPlan:
    """A compiled trace, with the `rewrites` that led from its outputs to `results`."""

    def __init__(self, trace: Trace, target: str | Target, strict: bool) -> None:
        self.trace, self.results = trace, trace.outputs
        self.rewrites: list[Rewrite] = []

        def watch(name: str, results: Sequence[Tensor]) -> None:
            for new in log:
                self._follow(name, new)
            log.clear()
            if self.results != list(results):  # the pass did more than call `rebuild`
                kept = {tensor: tensor for op in operations(results) for tensor in op.outputs}
                self._follow(name, kept | dict(zip(self.results, results, strict=True)))

        with logging_rewrites() as log:
            self.executor = compile_trace(trace, target, strict, watch=watch)

    def _follow(self, name: str, new: Mapping[Tensor, Tensor]) -> None:
        """A sweep over some other graph, or one that changed nothing, is passed over."""
        if all(tensor in new for tensor in self.results) and list(new) != list(new.values()):
            made = (tensor for old, tensor in new.items() if tensor is not old)
            constants = {t: t.op.value for t in made if isinstance(t.op, ConstantOp)}
            self.rewrites.append(Rewrite(name, self.results, new, constants))
            self.results = [new[tensor] for tensor in self.results]

    def sizes(self, run: Run) -> Sizes:
        """What each variable is at this point of a run."""
        return {var.handle: run.value(var) for var in self.executor.bytecode.variables}  # type: ignore[attr-defined]

    def observe(self, call: KernelCall, run: Run, launch: Callable[[], None]) -> ObservedCall:
        """Make a call, in its real memory."""
        layer, params = call.source, self.executor.params
        read = [params[e] if e in params else run.array(e).copy() for e in call.inputs]
        launch()
        written = [run.array(entry).copy() for entry in call.outputs]
        pairs = zip((layer.inputs, layer.outputs), (read, written), strict=True)
        values = (dict(zip(*pair, strict=True)) for pair in pairs)
        return ObservedCall(layer.nodes, next(values), next(values), self.sizes(run))


def place_of(op: Operation) -> str:
    """Where in the model an operation comes from. A fused one does the work of several nodes."""
    return ", ".join(nodes_of(op)) or f"the stage {op.name}"
