"""Back ends with one seeded bug each, for measuring the conformance kit.

Each runs a model a node at a time on the oracle, so that its bug is its only fault. A bug takes
`run`, which runs the node on any inputs with any attributes changed, and the node's inputs.
"""

from types import SimpleNamespace

import numpy as np
from onnx import helper, numpy_helper

from refcomp.conformance.judging.reference import run_on_oracle
from refcomp.graph.onnx_import import import_model

FAULTS = {}


class Faulty:
    """An ONNX back end in which `bug` computes `operator`, or only an operator that is `after`."""

    def __init__(self, operator, bug, after=None):
        self.operator, self.bug, self.after = operator, bug, after
        self.ops = [operator, after] if after else [operator]

    def prepare(self, model, device="CPU"):
        steps = {}
        for node in model.graph.node:
            steps |= dict.fromkeys(filter(None, node.output), Step(node, model, steps))
        return SimpleNamespace(run=lambda inputs: self._run(model, steps, inputs))

    def _run(self, model, steps, inputs):
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        fed = [port.name for port in model.graph.input if port.name not in values]
        values |= dict(zip(fed, inputs, strict=True))
        for run in dict.fromkeys(steps.values()):
            run.values, run.inputs = values, [values.get(name) for name in run.node.input]
            before = self.after and run.node.input and run.maker(0, self.after)
            if run.node.op_type == self.operator and (before or not self.after):
                with np.errstate(all="ignore"):
                    results = self.bug(run, *run.inputs, *([before.inputs] if before else []))
            else:
                results = run(*run.inputs)
            results = results if isinstance(results, list) else [np.asarray(results)]
            values |= zip(filter(None, run.node.output), results, strict=True)
        return [values[port.name] for port in model.graph.output]


class Step:
    """A node of a prepared model. A call runs it on any inputs, with any attributes changed.

    `state` lasts from one call of the model to the next, and `inputs` are those of the latest.
    """

    def __init__(self, node, model, steps):
        self.node, self.model, self._steps, self.state = node, model, steps, {}
        self.attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        constants = {tensor.name for tensor in model.graph.initializer}
        self.constant = [name in constants for name in node.input]

    def maker(self, position, *operators):
        """The step that makes an input, if it is one of these operators."""
        step = self._steps.get(self.node.input[position])
        return step if step and step.node.op_type in operators else None

    def __call__(self, *inputs, **changes):
        node, opset = self.node, self.model.opset_import[0].version
        names = [f"input {n}" if x is not None else "" for n, x in enumerate(inputs)]
        changed = helper.make_node(node.op_type, names, node.output, **changes)
        changed.attribute.extend(a for a in node.attribute if a.name not in changes)
        imported = _imported(changed, opset)
        made = run_on_oracle(imported, {**self.values, **dict(zip(names, inputs, strict=True))})
        return list(made.values()) if len(made) > 1 else next(iter(made.values()))


def _imported(node, opset):
    """A node in refcomp's graph IR. What it reads stands as the inputs of a model around it."""
    inner = [n for a in node.attribute for n in a.g.node]
    read = {name for n in (node, *inner) for name in n.input if name}
    read -= {name for n in inner for name in n.output}
    ports = [
        [helper.make_empty_tensor_value_info(n) for n in ns if n] for ns in (read, node.output)
    ]
    graph = helper.make_graph([node], "node", *ports)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return import_model(model).graph.nodes[0]


def seed(name, operator, bug, after=None):
    FAULTS[name] = globals()[name] = Faulty(operator, bug, after)


def on_floats(bug):
    """The bug, only where the first input is float32."""
    return lambda run, x, *rest: bug(run, x, *rest) if x.dtype == "float32" else run(x, *rest)


def ignoring(attribute):
    """A result of another shape would be too easy to catch, so the bug keeps the right one then."""

    def bug(run, *inputs):
        right = run(*inputs)
        try:
            wrong = run(*inputs, **{attribute: None})
        except Exception:
            return right
        shapes = [[x.shape for x in y] if isinstance(y, list) else y.shape for y in (right, wrong)]
        return wrong if shapes[0] == shapes[1] else right

    return bug


for operator, attribute in [
    ("AveragePool", "count_include_pad"),
    ("ArgMax", "select_last_index"),
    ("BatchNormalization", "epsilon"),
    ("CumSum", "exclusive"),
    ("DepthToSpace", "mode"),
    ("Gelu", "approximate"),
    ("Gemm", "beta"),
    ("GridSample", "align_corners"),
    ("HardSigmoid", "beta"),
    ("LayerNormalization", "epsilon"),
    ("LRN", "bias"),
    ("LSTM", "clip"),
    ("MaxPool", "storage_order"),
    ("Resize", "cubic_coeff_a"),
    ("Resize", "nearest_mode"),
    ("Selu", "gamma"),
]:
    seed(f"{operator}_ignores_{attribute}", operator, ignoring(attribute))


def without_last(x, axis=-1, fill=0, least=9):
    """A long axis loses its last element."""
    if x.ndim and x.shape[axis] >= least:
        x = x.copy()
        np.moveaxis(x, axis, 0)[-1] = fill
    return x


def dropping(**options):
    return on_floats(lambda run, x, *rest: run(without_last(x, **options), *rest))


seed("MatMul_drops_the_last_term", "MatMul", dropping())
seed("MatMul_drops_a_term_of_a_long_sum", "MatMul", dropping(least=65))
seed("ReduceSum_drops_the_last_term", "ReduceSum", dropping())
seed("ReduceMax_drops_the_last_term", "ReduceMax", dropping(fill=-np.inf))
seed("Conv_drops_the_last_channel", "Conv", dropping(axis=1, least=5))
seed("GlobalAveragePool_drops_a_column", "GlobalAveragePool", dropping(least=5))


def wrong_tail(width):
    """What is left after the last whole vector is never written."""

    def bug(run, *inputs):
        result = run(*inputs)
        if result.size > width:
            result.reshape(-1)[result.size // width * width :] = 0
        return result

    return on_floats(bug)


for operator, width in [("Add", 8), ("Relu", 16), ("Exp", 32), ("Transpose", 64), ("Sigmoid", 128)]:
    seed(f"{operator}_skips_the_tail_of_{width}", operator, wrong_tail(width))


def through(dtype):
    """The result passes through a narrower type, as it does from such an accumulator."""
    return on_floats(lambda run, *inputs: run(*inputs).astype(dtype).astype("float32"))


def with_short_mantissas(run, *inputs):
    """TF32: ten bits of each operand."""
    return run(*((x.view("uint32") & 0xFFFFE000).view("float32") for x in inputs))


def summing_in_its_own_type(run, a, b):
    if a.dtype != "float16" or min(a.ndim, b.ndim) < 2:
        return run(a, b)
    total = np.zeros_like(run(a, b))
    for k in range(a.shape[-1]):
        total += a[..., :, k, None] * b[..., None, k, :]
    return total


def in_single_precision(run, x, *rest):
    if x.dtype != "float64":
        return run(x, *rest)
    return run(x.astype("float32").astype("float64"), *rest)


def through_doubles(run, *inputs):
    rounded = [x.astype("float64").astype("int64") if x.dtype == "int64" else x for x in inputs]
    return run(*rounded)


for operator in ("ReduceSum", "Conv", "Softmax"):
    seed(f"{operator}_accumulates_in_half", operator, through("float16"))
seed("MatMul_uses_tf32", "MatMul", on_floats(with_short_mantissas))
seed("MatMul_sums_halves_in_half", "MatMul", summing_in_its_own_type)
seed("Sqrt_of_doubles_is_single", "Sqrt", in_single_precision)
seed("Add_of_int64_goes_through_doubles", "Add", through_doubles)


def losing_nan(run, x, *rest):
    return run(np.where(np.isnan(x), np.float32(0), x), *rest)


for operator in ("Tanh", "Mul", "ReduceSum"):
    seed(f"{operator}_loses_nan", operator, on_floats(losing_nan))
seed("Less_is_not_greater_or_equal", "Less", on_floats(lambda run, a, b: ~(a >= b)))
seed("IsInf_takes_nan_too", "IsInf", on_floats(lambda run, x: run(x) | np.isnan(x)))


def quantising_ties_upwards(run, x, *rest):
    return run(np.nextafter(x, np.float32(np.inf)), *rest)


def casting_to_nearest(run, x):
    result = run(x)
    return run(np.rint(x)) if result.dtype.kind == "i" else result


def flooring(run, a, b):
    return a // np.where(b, b, 1) if a.dtype.kind == "i" else run(a, b)


def softmax_without_the_shift(run, x):
    return np.where(np.isinf(np.exp(x)), np.float32(np.nan), run(x))


seed("Round_sends_ties_away", "Round", on_floats(lambda run, x: np.trunc(x + np.copysign(0.5, x))))
seed("QuantizeLinear_sends_ties_up", "QuantizeLinear", on_floats(quantising_ties_upwards))
seed("Cast_rounds_to_nearest", "Cast", on_floats(casting_to_nearest))
seed("Div_floors", "Div", flooring)
seed("Exp_is_100_ulp_off", "Exp", on_floats(lambda run, x: run(x) * np.float32(1 + 1.2e-5)))
seed("Softmax_overflows", "Softmax", on_floats(softmax_without_the_shift))
seed("Gather_clamps_negative_indices", "Gather", lambda run, x, at: run(x, np.maximum(at, 0)))


def ignoring_the_first(run, x, *rest):
    """The node reads what the one before it read, if that has the same shape."""
    *others, (earlier, *_) = rest
    return run(earlier if (earlier.shape, earlier.dtype) == (x.shape, x.dtype) else x, *others)


def leaving_the_bias_unscaled(run, x, *rest):
    *others, before = rest
    if len(before) < 3:
        return run(x, *others)
    bias = before[2].reshape(-1, *[1] * (x.ndim - 2))
    return run(x - bias, *others) + bias


seed("Clip_swallows_Relu", "Clip", ignoring_the_first, after="Relu")
seed("Transpose_cancels_Transpose", "Transpose", ignoring_the_first, after="Transpose")
seed("Relu_comes_before_Add", "Relu", lambda run, x, terms: run(terms[0]) + terms[1], after="Add")
seed("Mul_is_folded_without_the_bias", "Mul", leaving_the_bias_unscaled, after="Conv")
seed("BatchNormalization_skips_the_bias", "BatchNormalization", leaving_the_bias_unscaled, "Conv")
