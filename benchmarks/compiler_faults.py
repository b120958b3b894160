"""Back ends with one planted fault each, of the kinds that compilers have and kernels do not.

None shows in one small call of one operator on inputs that are all fed. A fault is written as in
`faulty_backends`.
"""

import numpy as np

from benchmarks.faulty_backends import Faulty
from refcomp import RefcompError

KINDS = {}


def plant(kind, name, operator, bug, *more_operators):
    """`more_operators` must be in a model too. A bug gives None where it does not apply."""

    def or_right(run, *inputs):
        try:
            wrong = bug(run, *inputs)
        except RefcompError:  # the oracle refuses what the fault made of the inputs
            wrong = None
        return run(*inputs) if wrong is None else wrong

    fault = KINDS.setdefault(kind, {})[name] = globals()[name] = Faulty(operator, or_right)
    fault.ops += more_operators


def _listed(results):
    return results if isinstance(results, list) else [results]


def remembering(*positions):
    """Some inputs are read in the first call only, as if they were constants."""

    def bug(run, *inputs):
        first = run.state.setdefault("inputs", [x if x is None else x.copy() for x in inputs])
        return run(*(first[n] if n in positions else x for n, x in enumerate(inputs)))

    return bug


def keeping_its_state(run, x, w, r, b=None, lengths=None, h=None, *rest):
    results = run(x, w, r, b, lengths, run.state.get("h") if h is None else h, *rest)
    if (y := _listed(results)[0]).ndim == 4 and not run.attributes.get("layout"):
        run.state["h"] = y[-1]
    return results


for operator, what, positions in [
    ("ReduceSum", "axes", [1]),
    ("CumSum", "axis", [1]),
    ("Reshape", "shape", [1]),
    ("Slice", "bounds", [1, 2]),
    ("Pad", "pads", [1]),
    ("Gather", "indices", [1]),
    ("Where", "condition", [0]),
    ("If", "condition", [0]),
    ("MatMul", "weights", [1]),
    ("Conv", "weights", [1]),
    ("BatchNormalization", "statistics", [3, 4]),
    ("DequantizeLinear", "scale", [1]),
]:
    plant("a later call", f"{operator}_keeps_its_first_{what}", operator, remembering(*positions))
plant("a later call", "LSTM_keeps_its_last_state", "LSTM", keeping_its_state)


def dividing_by_the_first_count(run, x, *rest):
    y = run(x, *rest)
    count = x.size // max(y.size, 1)
    return (y * (count / (run.state.setdefault("count", count) or 1))).astype(y.dtype)


def with_the_first_buffer(run, *inputs):
    """What does not fit in the first call's result is never written."""
    y = _listed(results := run(*inputs))[0]
    y.reshape(-1)[run.state.setdefault("size", y.size) :] = 0
    return results


def with_the_first_padding(run, x, *rest):
    """SAME padding depends on the image's size, if there is a stride."""
    if not run.attributes.get("auto_pad", b"").startswith(b"SAME"):
        return None
    strides = np.array(run.attributes.get("strides", 1))
    phases = np.array(x.shape[2:]) % strides
    shifts = run.state.setdefault("phases", phases) != phases
    return run(np.roll(x, tuple(1 * shifts), tuple(range(2, x.ndim))), *rest)


def with_the_first_row_length(run, x, *rest):
    length = run.state.setdefault("length", x.shape[-1])
    return run(np.where(np.arange(x.shape[-1]) < length, x, x.dtype.type(-99)), *rest)


for name, bug in [
    ("Shape_is_folded_in_the_first_call", lambda run, x: run.state.setdefault("y", run(x)).copy()),
    ("ReduceMean_keeps_its_first_count", dividing_by_the_first_count),
    ("GlobalAveragePool_keeps_its_first_count", dividing_by_the_first_count),
    ("Concat_keeps_its_first_buffer", with_the_first_buffer),
    ("Resize_keeps_its_first_buffer", with_the_first_buffer),
    ("LayerNormalization_keeps_its_first_buffer", with_the_first_buffer),
    ("Conv_keeps_its_first_padding", with_the_first_padding),
    ("Softmax_keeps_its_first_row_length", with_the_first_row_length),
]:
    plant("a second shape", name, name.partition("_")[0], bug)


def in_place(position):
    """The result is written over a graph's input that nothing else reads."""

    def bug(run, *inputs):
        y, x, name = run(*inputs), inputs[position], run.node.input[position]
        readers = sum(name in node.input for node in run.model.graph.node)
        is_fed = any(port.name == name for port in run.model.graph.input)
        if is_fed and readers == 1 and x.shape == y.shape:
            x[...] = y
        return y

    return bug


def with_one_buffer(run, *inputs):
    y = run(*inputs)
    run.state.setdefault(y.shape, y)[...] = y
    return run.state[y.shape]


for operator, position in [("Relu", 0), ("Add", 1), ("ScatterND", 0)]:
    plant("an overwritten array", f"{operator}_overwrites_an_input", operator, in_place(position))
for operator in ("Gemm", "Transpose"):
    plant("an overwritten array", f"{operator}_reuses_its_result", operator, with_one_buffer)


def without_tail(x, axis, least, width):
    """From a length of `least`, what is left after the last whole tile counts as zero."""
    if x.ndim and x.dtype == "float32" and x.shape[axis] >= least:
        x = x.copy()
        np.moveaxis(x, axis, 0)[x.shape[axis] // width * width :] = 0
    return x


def unread(*tail):
    return lambda run, x, *rest: run(without_tail(x, *tail), *rest)


def unwritten(*tail, only=lambda run: True):
    def bug(run, *inputs):
        first, *others = _listed(run(*inputs))
        return [without_tail(first, *tail), *others] if only(run) else None

    return bug


def depthwise(run):
    return run.attributes.get("group", 1) == run.inputs[0].shape[1]


def with_half_sums(run, a, b):
    y = run(a, b)
    return y.astype("float16").astype(y.dtype) if a.shape[-1] > 512 else y


for name, bug in [
    ("Conv_skips_a_tail_of_128_channels", unread(1, 128, 16)),
    ("Conv_skips_a_tail_of_64_filters", unwritten(1, 64, 8)),
    ("Conv_skips_a_depthwise_tail", unwritten(1, 32, 16, only=depthwise)),
    ("Conv_skips_a_tail_of_a_wide_image", unwritten(-1, 56, 4)),
    ("MaxPool_skips_a_tail_of_64_channels", unwritten(1, 64, 16)),
    ("MatMul_skips_a_tail_of_1024_terms", unread(-1, 1024, 64)),
    ("MatMul_keeps_long_sums_in_half", with_half_sums),
    ("Gemm_skips_a_tail_of_256_columns", unwritten(1, 256, 16)),
    ("ReduceSum_skips_a_tail_of_2048_terms", unread(-1, 2048, 32)),
    ("Softmax_skips_a_tail_of_1024", unread(-1, 1024, 8)),
    ("LayerNormalization_skips_a_tail_of_512", unread(-1, 512, 32)),
    ("Transpose_skips_a_tail_of_128", unwritten(-1, 128, 32)),
    ("Sigmoid_skips_a_tail_of_1024", unwritten(-1, 1024, 16)),
]:
    plant("a real size", name, name.partition("_")[0], bug)


def made_by(run, *operators):
    """The step that makes either of two operands, and the other operand."""
    for position in (0, 1):
        if maker := run.maker(position, *operators):
            return maker, run.inputs[1 - position]
    return None, None


def before_the_residual(run, x):
    conv, other = made_by(add, "Conv") if (add := run.maker(0, "Add")) else (None, None)
    return run(x - other) + other if conv and other.shape == x.shape else None


def over_a_shared_value(run, x):
    """Those who read the convolution's result later get the activation's."""
    if run.maker(0, "Conv"):
        run.values[run.node.input[0]] = run(x)


def padded(step):
    """The input of a Pad that only adds zeros around an image, and its widths; or nothing."""
    if not step or step.attributes.get("mode", b"constant") != b"constant" or len(step.inputs) < 2:
        return None
    x, pads = step.inputs[0], step.inputs[1].reshape(2, -1)
    return None if pads[:, :2].any() or pads.min() < 0 else (x, pads[:, 2:].ravel())


def absorbing_a_pad(any_value):
    def bug(run, x, *rest):
        found = padded(pad := run.maker(0, "Pad"))
        if found and "pads" in run.attributes and (any_value or not np.any(pad.inputs[2:3])):
            return run(found[0], *rest, pads=(found[1] + run.attributes["pads"]).tolist())

    return bug


def taking_any_vector_for_a_bias(run, a, b):
    conv, other = made_by(run, "Conv")
    if conv and other.shape == (run(a, b).shape[1],):
        return conv(*conv.inputs) + other.reshape(-1, 1, 1)


def without_epsilon_in_groups(run, *inputs):
    conv = run.maker(0, "Conv")
    if conv and conv.attributes.get("group", 1) > 1 and all(run.constant[1:]):
        return run(*inputs, epsilon=0.0)


def scaling_a_gemm_without_its_bias(run, a, b):
    gemm, other = made_by(run, "Gemm")
    if gemm and len(gemm.inputs) == 3:
        product = gemm(*gemm.inputs, beta=0.0)
        return run(product, other) + (gemm(*gemm.inputs) - product)


def taking_any_root_for_gelus(run, x):
    divide = run.maker(0, "Div")
    if divide and divide.constant[1]:
        return run(divide.inputs[0] / x.dtype.type(np.sqrt(2)))


def normalising_the_last_axis(run, x, deviation):
    centre = run.maker(0, "Sub")
    matches = centre and centre.maker(1, "ReduceMean") and run.maker(1, "Sqrt")
    if matches and centre.inputs[1].shape[-1] > 1:
        return run(x - x.mean(-1, keepdims=True), deviation)


def attending_along_the_last_axis(run, a, b):
    softmax = run.maker(0, "Softmax")
    if softmax and softmax.maker(0, "Mul", "Div", "Add"):
        return run(softmax(*softmax.inputs, axis=a.ndim - 1), b)


def taking_any_transpose_for_the_matrices(run, a, b):
    transpose = run.maker(0, "Transpose")
    if transpose and a.ndim > 2 and (x := transpose.inputs[0].swapaxes(-1, -2)).shape == a.shape:
        return run(x, b)


def with_a_sum_5_percent_off(run, x, *rest):
    add = run.maker(0, "Add")
    if add and add.maker(0, "Add") and x.dtype == "float32":
        return run(x + np.float32(0.05) * add.inputs[1], *rest)


def taking_nearly_one_for_one(run, a, b):
    if run.constant[1] and b.size == 1 and abs(b.item() - 1) < 1e-2:
        return run(a, np.ones_like(b))


for name, bug in [
    ("Conv_Add_Relu_adds_the_residual_last", before_the_residual),
    ("Conv_Relu_ignores_another_reader", over_a_shared_value),
    ("Pad_MaxPool_loses_the_zeros", absorbing_a_pad(False)),
    ("Pad_AveragePool_does_not_count_the_zeros", absorbing_a_pad(False)),
    ("Pad_Conv_ignores_the_value", absorbing_a_pad(True)),
    ("Conv_Add_takes_a_row_for_a_bias", taking_any_vector_for_a_bias),
    ("Conv_BatchNormalization_loses_epsilon_in_groups", without_epsilon_in_groups),
    ("Gemm_Mul_leaves_the_bias_unscaled", scaling_a_gemm_without_its_bias),
    ("Div_Erf_takes_any_divisor_for_gelus", taking_any_root_for_gelus),
    ("ReduceMean_Sqrt_Div_takes_any_axis_for_the_last", normalising_the_last_axis),
    ("Softmax_MatMul_takes_any_axis_for_the_last", attending_along_the_last_axis),
    ("Transpose_MatMul_takes_any_order_for_a_swap", taking_any_transpose_for_the_matrices),
    ("Add_LayerNormalization_is_5_percent_off", with_a_sum_5_percent_off),
    ("Mul_by_nearly_one_is_dropped", taking_nearly_one_for_one),
]:
    *others, operator = [word for word in name.split("_") if word[0].isupper()]
    plant("a fusion", name, operator, bug, *others)


def quantized(run, *operators):
    """The step before a QuantizeLinear, if its own first input was dequantised."""
    step = run.maker(0, *operators)
    return step if step and step.maker(0, "DequantizeLinear") else None


def away_from_zero(x):
    return np.nextafter(x, np.copysign(np.inf, x).astype(x.dtype))


def with_ties_away(operator):
    return lambda run, x, *rest: run(away_from_zero(x), *rest) if quantized(run, operator) else None


def dropping_relu(run, x, *rest):
    if relu := run.maker(0, "Relu"):
        return run(*relu.inputs, *rest)


def keeping_the_codes(run, x, scale, *rest):
    if pool := quantized(run, "MaxPool"):
        return run(x, pool.maker(0, "DequantizeLinear").inputs[1], *rest)


def with_weights(change):
    """The weights are dequantised with other scales and zero points."""

    def bug(run, x, w, *rest):
        weights = run.maker(1, "DequantizeLinear")
        if weights and run.maker(0, "DequantizeLinear") and len(weights.inputs) == 3:
            codes, *parameters = weights.inputs
            return run(x, weights(codes, *change(*parameters)), *rest)

    return bug


for operator in ("Conv", "MatMul", "Add"):
    name = f"quantized_{operator}_sends_ties_away"
    plant("quantisation", name, "QuantizeLinear", with_ties_away(operator), operator)
for name, operator, bug, other in [
    ("Relu_is_dropped_at_any_zero_point", "QuantizeLinear", dropping_relu, "Relu"),
    ("quantized_MaxPool_ignores_a_new_scale", "QuantizeLinear", keeping_the_codes, "MaxPool"),
    (
        "quantized_Conv_has_one_scale",
        "Conv",
        with_weights(lambda scale, zero: (np.full_like(scale, scale.flat[0]), zero)),
        "DequantizeLinear",
    ),
    (
        "quantized_MatMul_takes_weights_for_symmetric",
        "MatMul",
        with_weights(lambda scale, zero: (scale, zero * (zero.dtype == "uint8"))),
        "DequantizeLinear",
    ),
]:
    plant("quantisation", name, operator, bug, other)
plant(
    "quantisation",
    "QLinearConv_sends_ties_away",
    "QLinearConv",
    lambda run, x, scale, *rest: run(x, away_from_zero(scale), *rest),
)


def packing(change, only=lambda run: True):
    """Weights that are constant are changed as they are packed."""

    def bug(run, x, w, *rest):
        return run(x, change(w), *rest) if run.constant[1] and only(run) else None

    return bug


def swapping_gates(w):
    i, o, f, c = np.split(w, 4, axis=1)
    return np.concatenate([i, f, o, c], axis=1)


for name, bug in [
    ("LSTM_packs_its_gates_in_another_order", packing(swapping_gates)),
    ("GRU_packs_one_direction_twice", packing(lambda w: w[[0] * len(w)])),
    ("MatMul_packs_in_half", packing(lambda w: w.astype("float16").astype(w.dtype))),
    (
        "Gemm_packs_a_square_untransposed",
        packing(lambda w: w.T, only=lambda run: run.attributes.get("transB")),
    ),
    (
        "ConvTranspose_packs_groups_backwards",
        packing(lambda w: w[::-1], only=lambda run: run.attributes.get("group", 1) > 1),
    ),
]:
    plant("constant weights", name, name.partition("_")[0], bug)

FAULTS = {name: fault for faults in KINDS.values() for name, fault in faults.items()}
