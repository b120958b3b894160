"""Computes at compile time, with the oracle, what depends on no input."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from refcomp import oracle
from refcomp.compiler.passes.fusion import reshaped_source
from refcomp.compiler.rewrite import operations, rebuild, recurrent, simplified
from refcomp.ir.nodes import Const, Load, Node
from refcomp.ir.traversal import replace_loads
from refcomp.kernels.scheduling.accesses import volume
from refcomp.kernels.scheduling.inlining_choice import is_view
from refcomp.oracle.evaluation import inputs_of
from refcomp.runtime.system import forget_pages
from refcomp.te import ComputeOp, Operation, ScanOp, Tensor
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import ConstantOp, dependency_order

_ALWAYS_FOLDED = 1 << 18  # elements; a larger result is kept only if its sources are as large
_GROWTH = 8  # packed 4-bit weights may unpack
_FOLDED_AT_ONCE = 1 << 20  # elements, after which their sources leave memory again


class _Folded(ConstantOp):
    """The value of `definition`. If it is let go of, it is worked out again when next asked for."""

    def __init__(self, definition: Tensor, value: NDArray[Any]) -> None:
        super().__init__(definition.name, value)
        self._definition = definition

    @cached_property
    def value(self) -> NDArray[Any]:  # type: ignore[override]
        return oracle.evaluate(self._definition)  # type: ignore[no-any-return]


def let_go(op: Operation) -> None:
    """Free what memory a constant can spare, once all its readers have a copy in another form."""
    if isinstance(op, _Folded):
        vars(op).pop("value", None)
    elif isinstance(op, ConstantOp):
        forget_pages(op.value)


def fold_constants(outputs: Sequence[Tensor], views_too: bool = False) -> list[Tensor]:
    """Computes now, once, whatever depends only on constants.

    Until `views_too`, a view of a constant stays: its reader may take it without a copy.
    """
    order = operations(outputs)
    steps = recurrent(order)
    behind: dict[Operation, int] = {}  # for each constant operation, its largest source
    for op in order:
        if isinstance(op, ConstantOp):
            behind[op] = op.value.size
        is_defined = isinstance(op, ComputeOp | ScatterOp | ScanOp) or getattr(
            op, "reference", None
        )
        sources = inputs_of(op)
        if is_defined and op not in steps and all(tensor.op in behind for tensor in sources):
            if any(part.variables for part in (op, *getattr(op, "cell", ()))):
                continue
            behind[op] = max((behind[tensor.op] for tensor in sources), default=0)

    needed = {tensor.op for tensor in outputs}
    folded: list[Tensor] = []
    for op in (op for op in reversed(order) if op in needed and not isinstance(op, ConstantOp)):
        size = max(volume(tensor.extents) for tensor in op.outputs)
        is_small = op in behind and size <= max(_ALWAYS_FOLDED, _GROWTH * behind[op])
        if is_small and (views_too or not is_view(op)):
            folded += op.outputs
        else:
            needed.update(tensor.op for tensor in op.input_tensors)
    values = dict(_evaluated(folded))
    for op in set(order) - needed:
        let_go(op)

    def rule(old: Operation, op: Operation) -> Operation:
        if old.output(0) in values:
            constants = [_Folded(tensor, values.pop(tensor)).output(0) for tensor in old.outputs]
            return _Several(constants) if len(constants) > 1 else constants[0].op
        if isinstance(op, ComputeOp) and any(map(_is_literal, op.input_tensors)):
            return simplified(op, lambda node: replace_loads(node, _literal))
        return op

    return rebuild(outputs, rule)


def _evaluated(tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, NDArray[Any]]]:
    """A few at a time, so that a model's weights are never all in memory in two forms."""
    batch, size = list[Tensor](), 0
    for tensor in tensors:
        if (same := reshaped_source(tensor.op)) and isinstance(same.op, ConstantOp):
            yield tensor, same.op.value.reshape([volume([extent]) for extent in tensor.extents])
        else:
            batch.append(tensor)
            size += volume(tensor.extents)
        if size >= _FOLDED_AT_ONCE or tensor is tensors[-1]:
            yield from zip(batch, oracle.evaluate(batch), strict=True)
            for source in dependency_order([tensor.op for tensor in batch]):
                if type(source) is ConstantOp:
                    let_go(source)
            batch, size = [], 0


class _Several(Operation):
    """Stands for an operation of several results, each of which is now a constant of its own."""

    def __init__(self, constants: Sequence[Tensor]) -> None:
        super().__init__("constants", [])
        self.outputs = tuple(constants)


def _is_literal(tensor: Tensor) -> bool:
    """A lone index or flag goes into the code. A float does not, so equal layers share a kernel."""
    is_single = isinstance(tensor.op, ConstantOp) and tensor.op.value.size == 1
    return is_single and tensor.dtype in ("bool", "int32", "int64")


def _literal(load: Load) -> Node:
    if _is_literal(load.source) and not any(index.reads for index in load.indices):
        return Const(load.source.op.value.item(), load.dtype)
    return load
