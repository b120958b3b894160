"""Checks a run in its real memory: what each kernel was given, and what it made of that.

An error bound is useless after a few dense layers, so it is applied to one kernel at a time, on
the values that the kernels before it really wrote.
"""

from collections.abc import Sequence

from refcomp import oracle
from refcomp.checking.graph_passes import same
from refcomp.checking.observation import KernelCall, ObservedProgram, Sizes, Values, place_of
from refcomp.errors import MismatchError
from refcomp.oracle.scalars import Array
from refcomp.te.tensor import ConstantOp


def check_run(
    program: ObservedProgram, arrays: Sequence[Array], strict: bool
) -> tuple[list[Array], int]:
    """The outputs of an ordinary run, and how many kernels it called. Or a MismatchError."""
    sizes, count = program.sizes(arrays), 0
    written: Values = dict(zip(program.inputs, arrays, strict=True))
    for call in program.calls(arrays):
        _check_operands(call, written)
        _check_results(call, sizes, strict)
        written |= call.written
        count += 1
    outputs = program(arrays)
    if count:  # the oracle's own target has no steps
        wanted = oracle.evaluate(program.results, {**sizes, **written})
        for tensor, found, array in zip(program.outputs, outputs, wanted, strict=True):
            if not same(found, array):
                raise MismatchError(
                    f"each kernel is right, but a whole run does not return what they wrote "
                    f"for {place_of(tensor.op)}"
                )
    return outputs, count


def _named(call: KernelCall) -> tuple[str, str]:
    first, *others = call.nodes or ["a copy between nodes"]
    return first, "".join(f"\n  the same kernel computes {label}" for label in others)


def _check_operands(call: KernelCall, written: Values) -> None:
    for tensor, found in call.read.items():
        wanted = tensor.op.value if isinstance(tensor.op, ConstantOp) else written.get(tensor)
        if wanted is None or not same(found, wanted):
            first, fused = _named(call)
            raise MismatchError(
                f"the plan for memory is wrong: the kernel of {first} did not get the values of "
                f"{tensor.name}, from {place_of(tensor.op)}{fused}"
            )


def _check_results(call: KernelCall, sizes: Sizes, strict: bool) -> None:
    """The definitions are the graph's, and not the copy of them that the kernel was built from."""
    outputs, feeds = list(call.written), {**sizes, **call.read}
    expectations = oracle.tightened(outputs, feeds, oracle.expect(outputs, feeds, strict))
    for (output, result), expectation in zip(call.written.items(), expectations, strict=True):
        if not (comparison := oracle.compare(result, expectation, output.name)).ok:
            first, fused = _named(call)
            raise MismatchError(
                f"the first kernel to go wrong is that of {first}: {comparison}{fused}"
            )
