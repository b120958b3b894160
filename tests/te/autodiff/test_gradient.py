"""`te.gradient`: its values, the form of what it derives, and what it refuses."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.ir.nodes import TRUE
from refcomp.ir.operations import BINARY_MATH, ROUNDINGS, UNARY_MATH
from refcomp.kernels.scheduling.inlining_choice import is_contraction
from refcomp.te.scatters import ScatterOp
from refcomp.te.tensor import dependency_order
from tests.te.autodiff.differences import assert_gradient, like
from tests.te.autodiff.random_programs import KINDS, Program


def vector(*values):
    return te.placeholder((len(values),), "float64", "x"), np.array(values, "float64")


def gradient_of_sum(y, feeds):
    (x,) = feeds
    ones = te.compute(y.shape, lambda *_: te.const(1, y.dtype))
    return rc.evaluate(te.gradient(y, [x], ones)[0], feeds).tolist()


def stages(tensor):
    return dependency_order([tensor.op])


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_agree_with_finite_differences(seed):
    program = Program(seed, is_open=seed % 2, stages=2 if seed % 3 else 3)
    assert_gradient(program.result, program.feeds, order=2 if seed % 3 else 1)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_the_gradient_of_each_kind_of_stage_can_be_scheduled(kind):
    program = Program(1, is_open=True, stages=0)
    gradients, feeds = assert_gradient(kind(program, program.result), program.feeds)
    rc.check(rc.auto_schedule(gradients), [*feeds, *gradients], "interp", inputs=feeds)


@pytest.mark.parametrize("name", [*UNARY_MATH, *BINARY_MATH, *ROUNDINGS, "abs", "rsqrt"])
def test_each_function_has_its_derivative(name):
    (x, a), (y, b) = vector(0.3, 0.8), vector(-0.7, 0.35)
    function = getattr(te, {"pow": "power"}.get(name, name))
    operands = (x, y) if name in BINARY_MATH else (x + 1,) if name == "acosh" else (x,)
    result = te.compute((2,), lambda i: function(*(operand[i] for operand in operands)))
    assert_gradient(result, {x: a, y: b}, order=2)


def test_a_wrong_gradient_does_not_pass():
    x, values = vector(0.3, 0.8)
    with pytest.raises(AssertionError):
        assert_gradient(te.with_gradient(x * x, [x], lambda head: head * x * 2.001), {x: values})


def test_an_arm_that_is_not_taken_and_a_saturated_sigmoid_give_no_nan():
    x, values = vector(-1000, 0, 4)
    root = te.compute((3,), lambda i: te.if_then_else(x[i] > 0, te.sqrt(x[i]), x[i]))
    assert gradient_of_sum(root, {x: values}) == [1, 1, 0.25]
    gate = te.compute((2,), lambda i: te.sigmoid(x[i]))
    assert gradient_of_sum(gate, {x: values}) == [0, 0.25, 0]


def test_ties_share_evenly_and_a_constant_takes_the_tie():
    (x, values), k = vector(3, 0, 3), te.reduce_axis((0, 3))
    assert gradient_of_sum(te.compute((), lambda: te.max(x[k], axis=k)), {x: values}) == [
        0.5,
        0,
        0.5,
    ]
    assert gradient_of_sum(te.compute((), lambda: te.min(x[0], x[2])), {x: values}) == [0.5, 0, 0.5]
    assert gradient_of_sum(te.compute((3,), lambda i: te.max(x[i], 0)), {x: values}) == [1, 0, 1]


@pytest.mark.parametrize("factors", [(2, 0, 3), (0, 5, 0), (0, 0, 0)])
def test_a_product_may_have_zeros(factors):
    (x, values), k = vector(*factors), te.reduce_axis((0, 3))
    assert_gradient(te.compute((), lambda: te.prod(x[k], axis=k)), {x: values}, order=2)


def test_the_gradients_of_a_product_are_plain_products():
    m, n, inner = map(te.var, "mnk")
    a, b, k = te.placeholder((m, inner)), te.placeholder((inner, n)), te.reduce_axis((0, inner))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    for gradient, summed in zip(te.gradient(c, [a, b], like(c)), (n, m), strict=True):
        assert is_contraction(gradient.op) and gradient.op.reduction.where is TRUE
        assert [axis.extent for axis in gradient.op.reduce_axis] == [summed.symbol]


@pytest.mark.parametrize(("stride", "taps"), [(1, 3), (2, 2), (3, 1)])
@pytest.mark.parametrize("size", [9, te.var("size")], ids=str)
def test_the_gradient_of_a_convolution_is_a_convolution_with_no_idle_taps(stride, taps, size):
    x, w = te.placeholder((2, 5, size), "float64"), te.placeholder((7, 5, 3), "float64")
    c, r = te.reduce_axis((0, 5)), te.reduce_axis((0, 3))
    shape = (2, 7, (size - 3) // stride + 1)
    y = te.compute(shape, lambda n, o, i: te.sum(x[n, c, i * stride + r] * w[o, c, r], axis=[c, r]))
    random = np.random.default_rng(0)
    (dx, dw), _ = assert_gradient(y, {x: random.random((2, 5, 9)), w: random.random((7, 5, 3))})
    (op,) = (op for op in stages(dx) if getattr(op, "reduction", None))
    assert np.prod([axis.extent.value for axis in op.reduce_axis]) == 7 * taps
    assert all(is_contraction(each) and each.reduction.where is TRUE for each in (op, dw.op))


def test_only_reads_that_cannot_be_solved_become_scatters():
    x, ids = te.placeholder((te.var("n"), 6)), te.placeholder((4,), "int32")
    moved = te.compute((x.shape[0] * 2, 3), lambda i, j: x[(i * 3 + j) // 6, (i * 3 + j) % 6])
    picked = te.compute((4, 6), lambda i, j: x[ids[i], j])
    (dx,) = te.gradient(moved, [x], like(moved))
    assert not any(isinstance(op, ScatterOp) or getattr(op, "reduction", None) for op in stages(dx))
    assert isinstance(te.gradient(picked, [x], like(picked))[0].op, ScatterOp)


def test_each_gradient_is_a_stage_of_its_own_even_if_it_is_the_head_or_zero():
    a, b, unused = (te.placeholder((2,), "float16") for _ in range(3))
    head = like(a)
    gradients = te.gradient(a + b, [a, b, unused], head)
    assert len({head, *gradients}) == 4
    found = rc.evaluate(gradients, {head: np.float16([1, 2])})
    assert [x.tolist() for x in found] == [[1, 2], [1, 2], [0, 0]]


def flipped(x):
    def body(ins, outs):
        outs[0][0], outs[0][1] = ins[0][1], ins[0][0]

    return te.extern((2,), [x], body, "flip", reference=np.flip)


def test_a_supplied_gradient_is_used_and_can_stop_the_flow():
    x, values = vector(1, 2)
    y = te.with_gradient(flipped(x), [x], flipped)
    assert_gradient(y * y * x, {x: values})
    assert gradient_of_sum(te.with_gradient(x * x) * x, {x: values}) == [1, 4]
    with pytest.raises(rc.ExprError, match="must have the shape and dtype of"):
        gradient_of_sum(
            te.with_gradient(x * x, [x], lambda head: head.astype("float32")), {x: values}
        )


def test_what_cannot_be_derived_is_refused_by_name():
    (x, _), state = vector(1, 2), te.placeholder((2,), "float64", "S")
    step = te.compute((2,), lambda t: state[0] * x[t], "step")
    refused = {
        r"flip \(.*test_gradient.py:\d+\): its loops are written by hand": flipped(x),
        r"scan .* its step step reads S\[0\]": te.scan(
            te.compute((1,), lambda _: x[0]), step, state
        ),
    }
    for message, y in refused.items():
        with pytest.raises(rc.UnsupportedError, match=f"{message}.*te.with_gradient"):
            te.gradient(y * 2, [x], like(y))
    for arguments, message in {
        (x * 2, x): "needs head=",
        (x * 2, te.placeholder((2,), "int32"), x): "only floats",
        (x * 2, x, te.placeholder((3,))): "shape and dtype",
    }.items():
        with pytest.raises(rc.ExprError, match=message):
            te.gradient(*arguments)


@pytest.mark.parametrize("length", [0, 1, 4])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_running_sum_of_any_length_has_a_gradient(length, is_open):
    x = te.placeholder((2, te.var("n") if is_open else length), "float64")
    gradients, feeds = assert_gradient(kernels.cumsum(x, 1), {x: np.ones((2, length))})
    rc.check(rc.auto_schedule(gradients), [*feeds, *gradients], "interp", inputs=feeds)
