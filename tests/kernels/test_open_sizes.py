"""One trace of an operator serves every size, with no guard that a valid call could break."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import settings

import refcomp as rc
from refcomp import kernels, te
from refcomp.conformance import onnx_node_cases
from refcomp.graph import operator_lookup
from refcomp.ir.nodes import ONE, Const
from tests.kernels.open_families import FAMILIES, floats, op
from tests.kernels.open_traces import BrokenGuard, OpenTrace, at_fixed_sizes
from tests.onnx_cases.expected_failures import expected_verdict
from tests.onnx_cases.run import assert_similar

# Why an operator may assume more of an input's extents than that they are valid, and of which.
ASSUMED = {
    "the length of a list of sizes or axes is a rank": {
        "AffineGrid CenterCropPad Expand Reshape Split Squeeze Tile Unsqueeze Upsample": [1],
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin": [1],
        "ReduceProd ReduceSum ReduceSumSquare GatherND ScatterND": [1],
        "ConstantOfShape": [0],
        "Col2Im MaxUnpool Pad Resize Slice": [1, 2, 3, 4],
    },
    "the shape of a kernel, and the number of groups, shape its loops": {
        "Conv ConvTranspose DeformConv": [1],
        "CausalConvWithState": [0, 1],
    },
    "a single scale or zero point serves the whole tensor": {
        "ConvInteger QLinearConv DequantizeLinear QuantizeLinear MatMulInteger": range(1, 8),
        "QLinearMatMul": range(1, 8),
    },
    "the last extent tells real from complex": {"DFT STFT": [0]},
    "the length of a sequence is fixed": {"SplitToSequence": [0, 1], "SequenceInsert": [4]},
    "a rate is for each head, or for each element": {"LinearAttention": [4, 5]},
}


def assumed_inputs(operator):
    rows = (row for table in ASSUMED.values() for row in table.items())
    return {position for names, inputs in rows if operator in names.split() for position in inputs}


def node_cases():
    """The cases of one node, by operator: a few of each, or all under the long profile."""
    found = defaultdict(list)
    for name, operators in onnx_node_cases.operators_by_case().items():
        if len(operators) == 1 and "expanded" not in name and expected_verdict(name) == "pass":
            found[min(operators)].append(name)
    most = settings().max_examples // 15
    return [name for names in found.values() for name in names[:: -(-len(names) // most)]]


def fixed_inputs(trace):
    """The inputs with an extent that a guard holds to more than validity or broadcasting does."""
    for guard in trace.guards:
        condition, is_required = guard.condition, guard.reason not in ("", "it needs a fixed size")
        is_broadcast = getattr(condition, "op", "") == "eq" and not any(
            isinstance(side, Const) and side is not ONE for side in condition.args
        )
        if not is_required and (guard.reason or not is_broadcast):
            yield from (trace.places[var][0] for var in condition.vars if var in trace.places)


def test_the_node_cases_pass_with_every_extent_open_and_few_are_then_fixed():
    checked, surprises = set(), []
    for name in node_cases():
        case, stored = onnx_node_cases.standard_case(name), onnx_node_cases.load(name)
        node, *others = case.graph.nodes
        if others or not (definition := operator_lookup.definition_of(node)):
            continue

        def outputs(*inputs, node=node, definition=definition):
            results = operator_lookup.apply_definition(definition, node, inputs)
            return [result for result, used in zip(results, node.outputs, strict=False) if used]

        given = {**case.graph.initializers, **case.inputs}
        arrays = [given[name] if name else None for name in node.inputs]
        trace = OpenTrace(outputs, arrays)
        assert_similar(trace(*arrays), stored.data_sets[0][1], stored.rtol, stored.atol)
        checked.add(node.op_type)
        # Reshape's guard on zeros involves all of its sizes. It has tests of its own below.
        if fixed := set(fixed_inputs(trace)) - assumed_inputs(node.op_type):
            surprises += [(name, fixed)] if node.op_type != "Reshape" else []
    assert not surprises
    assert len(checked) > 170


def inputs_at(described, n, m):
    random = np.random.default_rng([n, m])

    return [
        np.asarray(one(n, m))
        if callable(one)
        else random.normal(size=[eval(str(size), {"n": n, "m": m}) for size in one]).astype(
            "float32"
        )
        for one in described
    ]


def traced_family(function, *described):
    """It is traced where no two sizes are alike. An extent is open if it depends on them."""
    example, other = inputs_at(described, 10, 6), inputs_at(described, 11, 7)
    return OpenTrace(function, example, lambda n, a: example[n].shape[a] != other[n].shape[a])


SIZES = [(0, 0), (0, 3), (3, 0), (1, 1), (1, 4), (2, 1), (7, 5), (23, 2)]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_trace_gives_what_a_trace_at_each_size_does(family):
    function, *described = FAMILIES[family]
    trace = traced_family(function, *described)
    for n, m in SIZES:
        arrays = inputs_at(described, n, m)
        for found, wanted in zip(trace(*arrays), at_fixed_sizes(function, arrays), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), (n, m)
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-5, err_msg=f"at {n}, {m}")


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("conv", "(x0_0, 3, x0_2, x0_3)"),
        ("conv transpose", "(x0_0, 3, x0_2 * 4)"),
        ("resize twice", "(1, 2, x0_2 * 2, x0_3 * 3)"),
        ("reshape merges", "(x0_1 * x0_0, 3)"),
        ("slice backward", "(x0_0,"),
    ],
)
def test_extents_are_as_simple_as_they_can_be(family, shape):
    assert str(traced_family(*FAMILIES[family]).outputs[0].shape).startswith(shape)


def test_a_reshape_divides_only_the_axes_that_change():
    (y,) = traced_family(
        op("Reshape", lambda n, m, k, _: [n, m * k, -1]), ("n", "m", "n", 4)
    ).outputs
    assert str(y.op.body[0]).count("//") == 1


def test_a_size_of_0_in_a_reshape_breaks_a_guard_only_where_copying_is_valid_and_differs():
    swap = op("Reshape", lambda n, m, k: [m, n, k])
    trace = traced_family(swap, ("n", "m", "m"))
    assert trace(np.zeros((0, 0, 3), "float32"))[0].shape == (0, 0, 3)
    assert trace(np.zeros((2, 0, 3), "float32"))[0].shape == (0, 2, 3)  # copying is not valid
    empty = np.zeros((2, 0, 0), "float32")
    with pytest.raises(BrokenGuard):
        trace(empty)
    assert OpenTrace(swap, [empty])(empty)[0].shape == (2, 2, 0)


@pytest.mark.parametrize(
    ("use", "shape"),
    [
        ((op("Reshape", [-1, 5]), ("n",)), (7,)),
        ((op("Conv"), (1, 1, "n"), (1, 1, 5)), (1, 1, 3)),
        ((op("TopK", [4]), ("n",)), (3,)),
        ((op("Pad", [-2, -2]), ("n",)), (3,)),
        ((op("Resize", None, None, [4]), ("n",)), (0,)),
    ],
)
def test_an_invalid_size_breaks_a_guard_that_says_why(use, shape):
    with pytest.raises(BrokenGuard) as raised:
        traced_family(*use)(np.zeros(shape, "float32"), *inputs_at(use[2:], 0, 0))
    assert raised.value.args[0].reason


@pytest.mark.parametrize("scale", [0.1, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.9, 1.1, 1.3, 1.5, 2**0.5])
def test_a_resized_extent_is_the_floor_of_the_product_in_float32(scale):
    trace = traced_family(op("Resize", None, floats(scale)), ("n",))
    for size in (*range(0, 100, 10), 3, 999, 1000):
        (y,) = trace(np.zeros(size, "float32"))
        assert len(y) == int(np.float32(size) * np.float32(scale))


def test_the_everyday_operators_take_sizes_that_are_variables():
    n, h, w = te.var("n"), te.var("h"), te.var("w")
    x, weight = te.placeholder((n, 2, h, w)), te.placeholder((3, 2, 3, 3))

    def network(x, weight):
        y = kernels.conv2d(kernels.pad(x, [(0, 0), (0, 0), (1, 1), (2, 0)], mode="reflect"), weight)
        y = kernels.avg_pool2d(
            kernels.max_pool2d(y, 2), 3, stride=1, padding=1, count_include_pad=False
        )
        y = kernels.reshape(kernels.concatenate([y, y], 2), (y.shape[0], 3, -1))
        return [kernels.argmax(y, 2), kernels.softmax(y)]

    outputs = network(x, weight)
    compiled = rc.build(te.create_schedule([y.op for y in outputs]), [x, weight, *outputs])
    for n, m in [(4, 2), (7, 5)]:
        arrays = inputs_at([("m", 2, "n", "m"), (3, 2, 3, 3)], n, m)
        wanted = at_fixed_sizes(network, arrays)
        found = [np.empty_like(array) for array in wanted]
        compiled(*arrays, *found)
        assert_similar(found, wanted, 1e-5, 1e-6)


def test_two_variables_are_not_taken_to_be_equal_outside_a_model():
    with pytest.raises(rc.ExprError, match="must be equal"):
        kernels.matmul(te.placeholder((2, te.var("k"))), te.placeholder((te.var("j"), 2)))
