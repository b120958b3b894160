"""The graph passes, in order, and the division of their result into kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from refcomp.compiler.passes.common_stages import share_equal_stages
from refcomp.compiler.passes.constant_folding import fold_constants
from refcomp.compiler.passes.fusion import align_epilogues, fuse
from refcomp.compiler.passes.histories import shorten_histories
from refcomp.compiler.passes.integer_products import multiply_codes
from refcomp.compiler.passes.joined_results import join_results
from refcomp.compiler.passes.layouts import choose_layouts
from refcomp.compiler.passes.narrow_weights import keep_weights_narrow
from refcomp.compiler.passes.packing import pack_constants
from refcomp.compiler.passes.winograd import use_winograd
from refcomp.compiler.rewrite import nodes_of, operations, recurrent
from refcomp.compiler.workloads import ScheduledWorkload, Workload
from refcomp.kernels.scheduling.rule_context import Machine
from refcomp.kernels.scheduling.scheduler import plan_groups
from refcomp.te import ComputeOp, ExternOp, Operation, PlaceholderOp, ScanOp, Schedule, Tensor
from refcomp.te.tensor import dependency_order

GraphPass = Callable[[Sequence[Tensor]], list[Tensor]]


def graph_passes(machine: Machine, strict: bool, is_straight: bool = True) -> dict[str, GraphPass]:
    """Each is a pure function from outputs to outputs with the same values.

    A trace `is_straight` if nothing needs one of its outputs before the end.
    """
    passes: dict[str, GraphPass] = {
        "multiply codes": partial(multiply_codes, target=machine.target, strict=strict),
        "keep weights narrow": keep_weights_narrow,
        "share equal stages": share_equal_stages,
        "fold constants": fold_constants,
        "fuse": fuse,
        "shorten histories": shorten_histories,
        "align epilogues": align_epilogues,
        "choose layouts": partial(choose_layouts, machine=machine),
        "use Winograd": partial(use_winograd, machine=machine),
        "fold views": partial(fold_constants, views_too=True),
        "pack constants": partial(pack_constants, machine=machine, strict=strict),
        "join results": partial(join_results, kernels_of=partial(layers_of, machine=machine)),
    }
    left_out = ["use Winograd"] if strict else []
    if not is_straight:
        left_out.append("join results")
    if machine.target.traits.is_gpu:
        left_out = [
            "multiply codes",
            "keep weights narrow",
            "choose layouts",
            "use Winograd",
            "pack constants",
            "join results",
        ]  # they serve a CPU's tiles and caches
    return {name: function for name, function in passes.items() if name not in left_out}


@dataclass(frozen=True, eq=False)
class Layer:
    """The part of the graph that one kernel computes. It does the work of `nodes`."""

    workload: Workload
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[str, ...]

    @property
    def name(self) -> str:
        """Its stages, such as "conv_relu"."""
        return "_".join(dict.fromkeys(op.name for op in self.workload.ops))

    @property
    def label(self) -> str:
        """What an error says to point at it."""
        return ", ".join(self.nodes) or self.name


def layers_of(results: Sequence[Tensor], machine: Machine) -> dict[Operation, Layer]:
    """A layer for each group of stages that share their loops, each extern, and each scan."""
    order = operations(results)
    bodies: dict[Operation, ComputeOp] = {op: op for op in order if isinstance(op, ComputeOp)}
    groups, _ = plan_groups(order, bodies, [tensor.op for tensor in results], machine)
    cells = {member for op in order if isinstance(op, ScanOp) for member in op.cell}
    roots = {group.units[0].root for group in groups} - cells
    roots.update(op for op in order if isinstance(op, ExternOp | ScanOp))
    return {op: _layer(op, roots) for op in order if op in roots}


def scheduled_layer(results: Sequence[Tensor], schedule: Schedule) -> dict[Operation, Layer]:
    """One layer for all that `schedule` computes."""
    order = operations(results)
    ops = [op for op in order if not isinstance(op, PlaceholderOp)]
    states = {state for op in ops if isinstance(op, ScanOp) for state in op.state_placeholder}
    given = (op.output(0) for op in order if isinstance(op, PlaceholderOp))
    inputs = tuple(tensor for tensor in given if tensor not in states)
    outputs = tuple(dict.fromkeys(t for t in results if t not in inputs))
    layer = Layer(ScheduledWorkload(inputs, ops, outputs, schedule), inputs, outputs, ())
    return {tensor.op: layer for tensor in outputs}


def _layer(root: Operation, roots: set[Operation]) -> Layer:
    own = recurrent([root])
    states = root.state_placeholder if isinstance(root, ScanOp) else ()

    def is_given(tensor: Tensor) -> bool:
        return isinstance(tensor.op, PlaceholderOp) or (tensor.op in roots and tensor.op not in own)

    ops = dependency_order([root], lambda op: [t for t in op.input_tensors if not is_given(t)])
    read = dict.fromkeys(tensor for op in ops for tensor in op.input_tensors)
    inputs = tuple(tensor for tensor in read if is_given(tensor) and tensor not in states)
    nodes = tuple(dict.fromkeys(node for op in ops for node in nodes_of(op)))
    return Layer(Workload(inputs, ops, root.outputs), inputs, root.outputs, nodes)
