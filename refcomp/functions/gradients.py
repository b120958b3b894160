"""The operator that gives another's gradients. Its own gradients are the second derivatives.

It takes the other's inputs and the heads, and computes again whatever it needs of the results. So
nothing but the inputs is kept between the two calls.
"""

from collections.abc import Sequence
from dataclasses import replace

from refcomp import te
from refcomp.functions.function_trace import FunctionDefinition
from refcomp.functions.operators import Operator
from refcomp.kernels.static import require, same_shape
from refcomp.te import Tensor
from refcomp.te.autodiff.custom_gradients import listed


def backward_of(forward: Operator, wanted: Sequence[int], headed: Sequence[int]) -> Operator:
    """For the inputs whose numbers are `wanted`, from a head for each result among `headed`."""
    name, names = forward.definition.name, forward.definition.inputs

    def gradients(*tensors: Tensor) -> list[Tensor]:
        inputs, heads = tensors[: len(names)], tensors[len(names) :]
        results = listed(forward.definition.function(*inputs), "the results")
        outputs = [results[number] for number in headed]
        return te.gradient(outputs, [inputs[n] for n in wanted], [*map(_shaped, heads, outputs)])

    if (key := (tuple(wanted), tuple(headed))) not in forward.derived:
        heads = [f"head{len(names) + number}" for number in range(len(headed))]
        definition = FunctionDefinition(f"{name}_backward", [*names, *heads], gradients)
        forward.derived[key] = Operator(definition, replace(forward.options, schedule=None))
    return forward.derived[key]


def _shaped(head: Tensor, output: Tensor) -> Tensor:
    """The head, with its sizes spelt as those of the output are."""
    require(same_shape(head.shape, output.shape), f"{head} must have the shape of {output}")
    return head if head.extents == output.extents else te.compute(output.shape, head, head.name)
