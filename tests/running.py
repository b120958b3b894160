"""Runs a schedule on arrays and returns its outputs, for tests that state the result themselves."""

import numpy as np

import refcomp as rc
from refcomp import te
from refcomp.ir.statements import Allocate, If, walk_statements
from refcomp.lowering.parameters import is_output


def run(schedule, args, *inputs, target="interp"):
    """The output, or a list of them. Shapes are constants; inputs are converted to fit."""
    given, values = iter(inputs), []
    for arg in args:
        if not isinstance(arg, te.Tensor):
            values.append(next(given))
        elif is_output(arg):
            values.append(np.ones(arg.shape, arg.dtype))
        else:
            values.append(np.array(next(given), arg.dtype))
    rc.build(schedule, args, target=target)(*values)
    outputs = [v for a, v in zip(args, values, strict=True) if hasattr(a, "op") and is_output(a)]
    return outputs if len(outputs) > 1 else outputs[0]


def elementwise(function, *arrays, target="interp"):
    """`function` of the elements of NumPy vectors, as the DSL computes it."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    result = te.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)))
    return run(te.create_schedule(result), [*inputs, result], *arrays, target=target)


def statements(function, kind):
    """The statements of one class anywhere in `function`, or in a body."""
    return [s for s in walk_statements(getattr(function, "body", function)) if isinstance(s, kind)]


def allocations(function):
    """The shape of each buffer that `function` allocates, as text, by name."""
    buffers = [statement.buffer for statement in statements(function, Allocate)]
    return {buffer.name: ", ".join(map(str, buffer.extents)) for buffer in buffers}


def guards(function):
    return [str(statement.condition) for statement in statements(function, If)]


def matmul(m, n, k, dtype="float32"):
    """A default schedule, and the tensors A, B and C."""
    A, B = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), "C")
    return te.create_schedule(C.op), A, B, C


def pipeline(shape, read=lambda P, *i: P(*i) + 1):
    """A default schedule, and the tensors A, P = 2 * A and Q, whose elements `read` gives."""
    A = te.placeholder(shape, name="A")
    P = te.compute(shape, lambda *i: 2 * A(*i), "P")
    Q = te.compute(shape, lambda *i: read(P, *i), "Q", varargs_names="ijk")
    return te.create_schedule(Q.op), A, P, Q


def counting(*shape):
    """0, 1, 2 and so on, as float32."""
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)
