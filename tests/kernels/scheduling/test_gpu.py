"""`auto_schedule` for a GPU, run on the interpreter, which traps races and missed barriers."""

from random import Random

import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.conformance.programs import random_program
from refcomp.ir.statements import Allocate, For, walk_statements
from tests.fuzzing.agreement import assert_agrees


def tensors(*shapes, dtype="float32"):
    return [te.placeholder(shape, dtype, f"x{n}") for n, shape in enumerate(shapes)]


def lowered(inputs, output, strict=False):
    return rc.lower(rc.auto_schedule(output, "cuda", strict), [*inputs, output], strict=strict)


def launches(function):
    return sum(isinstance(s, For) and s.thread == "blockIdx.x" for s in function.body)


def shared(function):
    allocated = (s.buffer for s in walk_statements(function.body) if isinstance(s, Allocate))
    return [buffer for buffer in allocated if buffer.scope == "shared"]


CASES = {
    "matmul": (kernels.matmul, [(9, 19), (19, 10)]),
    "batched": (kernels.matmul, [(2, 4, 5), (2, 5, 6)]),
    "dense": (lambda x, w, b: kernels.relu(kernels.dense(x, w, b)), [(5, 9), (6, 9), (6,)]),
    "convolution": (
        lambda x, w: kernels.conv2d(x, w, stride=2, padding=1),
        [(1, 3, 7, 6), (4, 3, 3, 3)],
    ),
    "grouped": (lambda x, w: kernels.conv2d(x, w, groups=2), [(1, 4, 4, 4), (8, 2, 2, 2)]),
    "pool": (lambda x: kernels.max_pool2d(x, 2), [(1, 2, 6, 6)]),
    "softmax": (kernels.softmax, [(3, 70)]),
    "total": (lambda x: kernels.sum(x, (0, 1)), [(9, 40)]),
    "argmax": (lambda x: kernels.argmax(x, 1), [(2, 50)]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_rules_keep_the_result(name):
    operator, shapes = CASES[name]
    inputs = tensors(*shapes)
    output = operator(*inputs)
    rc.check(rc.auto_schedule(output, "cuda"), [*inputs, output], target="interp")


def test_the_rules_keep_the_results_of_random_programs():
    for seed in range(40):
        program = random_program(Random(seed))
        program.names["for_gpu"] = lambda outputs: rc.auto_schedule(outputs, "cuda")
        assert_agrees(program.rescheduled("for_gpu"), ["lowered"])


def test_a_matmul_of_symbolic_sizes_is_tiled_too():
    m, n, k = map(te.var, "mnk")
    inputs = tensors((m, k), (k, n))
    output = kernels.matmul(*inputs)
    assert len(shared(lowered(inputs, output))) == 2
    schedule, sizes = rc.auto_schedule(output, "cuda"), {"m": 3, "n": 5, "k": 2}
    rc.check(schedule, [*inputs, output], target="interp", sizes=sizes)


def test_a_padded_convolution_with_its_bias_and_relu_is_one_launch():
    inputs = tensors((1, 64, 56, 56), (64, 64, 3, 3), (64,))
    function = lowered(inputs, kernels.relu(kernels.conv2d(*inputs, padding=1)))
    assert (launches(function), len(shared(function))) == (1, 2)


def test_a_long_sum_is_spread_over_blocks_unless_strict():
    (x,) = tensors((1 << 24,))
    first = lowered([x], kernels.sum(x, 0)).body[1]
    assert (first.thread, first.stop.value) == ("blockIdx.x", 1024)
    assert not shared(lowered([x], kernels.sum(x, 0), strict=True))
