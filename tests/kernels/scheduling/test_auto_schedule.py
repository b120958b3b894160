"""Each kind of stage gets a schedule that is right, and that has the shape of a fast one."""

import pytest

import refcomp as rc
from refcomp import kernels, te
from refcomp.ir.statements import Allocate, For, If, Prefetch, walk_statements
from refcomp.kernels.scheduling import Choices, schedule_with
from refcomp.kernels.scheduling.accesses import volume
from refcomp.lowering.target import Target

AVX512, AVX2 = "llvm -mcpu=znver4 -mtriple=x86_64-linux", "llvm -mcpu=haswell -mtriple=x86_64-linux"
NEON = "llvm -mtriple=aarch64-linux-gnu"


def attention(q, k, v):
    scores = kernels.matmul(q, kernels.transpose(k, (0, 2, 1))) / 4.0
    return kernels.matmul(kernels.softmax(scores), v)


def gram(x):
    return kernels.matmul(x, kernels.transpose(x))


def blurred_twice(x):
    def blur(t):
        def around(i, j):
            return t[i, j + 1] + t[i + 1, j] + t[i + 1, j + 2] + t[i + 2, j + 1]

        return te.compute([size - 2 for size in t.shape], around, "blur")

    return blur(blur(x) * blur(x + 1))


def windows_twice(x):
    def window(t):
        r, c = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
        shape = [size - 2 for size in t.shape]
        return te.compute(shape, lambda i, j: te.sum(t[i + r, j + c], axis=[r, c]), "window")

    return window(window(x))


def turned_pairs(x, angles):
    def turned(i, d):
        return x[i, d] + te.if_then_else(d % 2 == 0, -x[i, d + 1], x[i, d - 1]) * angles[i, d // 2]

    return te.compute(x.shape, turned)


def inner_only(x):
    def smooth(i, j):
        is_inside = te.all(i > 0, i < x.shape[0] - 1, j > 0, j < x.shape[1] - 1)
        return te.if_then_else(is_inside, x[i - 1, j] + x[i + 1, j + 1] + x[i, j - 1], x[i, j])

    return te.compute(x.shape, smooth)


def shared_weights(halves, scales, x):
    shape = halves.shape[0], x.shape[1]
    weights = te.compute(shape, lambda n, k: halves[n, k // 2] * scales[n, k // 32], "weights")
    return kernels.dense(x, weights)


def rows_so_far(x):
    def total(i, j):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(x[k, j], axis=k)

    return te.compute(x.shape, total)


def weighted_distances(x, centres, spreads, weights):
    k = te.reduce_axis((0, x.shape[1]))

    def distance(i, j):
        return te.sum((x[i, k] - centres[j, k]) ** 2 * spreads[j, k] * weights[k], axis=k)

    return te.compute((x.shape[0], centres.shape[0]), distance)


def below_the_diagonal(a, x):
    def row(i):
        k = te.reduce_axis((i // 3, i + 1), "k")
        return te.sum(a[i, k] * x[k], axis=k)

    return te.compute(x.shape, row)


CASES = {
    "terms that differ by row": (below_the_diagonal, (70, 70), (70,)),
    "four operands": (weighted_distances, (61, 40), (53, 40), (53, 40), (40,)),
    "stencils in bands": (blurred_twice, (701, 1003)),
    "windows in bands": (windows_twice, (701, 1003)),
    "pairs": (turned_pairs, (5, 70), (5, 35)),
    "a stencil with a boundary": (inner_only, (9, 83)),
    "weights computed on the way": (shared_weights, (300, 112), (300, 7), (2, 224)),
    "ranges that differ by row": (rows_so_far, (11, 37)),
    "matmul with tails": (kernels.matmul, (37, 29), (29, 103)),
    "matmul in blocks of terms": (kernels.matmul, (26, 1400), (1400, 130)),
    "dense with an epilogue": (
        lambda *x: kernels.relu(kernels.dense(*x)),
        (30, 17),
        (50, 17),
        (50,),
    ),
    "one tensor on both sides": (gram, (40, 23)),
    "matrix by vector": (kernels.matmul, (43, 150), (150,)),
    "vector by matrix": (kernels.matmul, (700,), (700, 300)),
    "convolution": (lambda x, w: kernels.conv2d(x, w, padding=1), (2, 5, 9, 21), (7, 5, 3, 3)),
    "depthwise": (
        lambda x, w: kernels.conv2d(x, w, padding=1, groups=6),
        (1, 6, 11, 19),
        (6, 1, 3, 3),
    ),
    "pool": (lambda x: kernels.max_pool2d(x, 3, stride=2, padding=1), (1, 3, 17, 41)),
    "softmax": (kernels.softmax, (19, 77)),
    "softmax down columns": (lambda x: kernels.softmax(x, 0), (19, 77)),
    "layer norm": (kernels.layer_norm, (21, 100), (100,), (100,)),
    "attention": (attention, (3, 50, 8), (3, 40, 8), (3, 40, 24)),
    "attention on a few long heads": (attention, (1, 130, 8), (1, 128, 8), (1, 128, 16)),
    "transpose": (kernels.transpose, (70, 45)),
    "a transpose too large for the cache": (kernels.transpose, (1501, 1403)),
    "column sums": (lambda x: kernels.sum(x, 0), (3000, 30)),
    "one sum": (kernels.sum, (300, 501)),
    "argmax": (lambda x: kernels.argmax(x, 1), (9, 70)),
    "empty": (kernels.matmul, (0, 5), (5, 3)),
    "no terms": (kernels.matmul, (4, 0), (0, 3)),
}


def defined(case):
    function, *shapes = CASES[case]
    inputs = [te.placeholder(shape) for shape in shapes]
    return [*inputs, function(*inputs)]


def loops(function, kind):
    return [s for s in walk_statements(function.body) if isinstance(s, For) and s.kind == kind]


@pytest.mark.parametrize("case", CASES)
def test_the_schedule_agrees_with_the_oracle(case):
    args = defined(case)
    assert rc.check(rc.auto_schedule(args[-1]), args).comparisons


@pytest.mark.parametrize("target", [AVX512, AVX2, NEON])
@pytest.mark.parametrize("case", ["matmul with tails", "attention", "transpose"])
def test_the_schedule_for_another_cpu_is_right_on_this_one(case, target):
    args = defined(case)
    assert rc.check(rc.auto_schedule(args[-1], target), args).comparisons


@pytest.mark.parametrize("case", CASES)
def test_under_strict_no_float_reduction_is_reordered(case):
    args = defined(case)
    assert rc.lower(rc.auto_schedule(args[-1], strict=True), args, strict=True).outputs


@pytest.mark.parametrize(
    "case", ["matmul with tails", "matrix by vector", "softmax", "four operands"]
)
def test_every_other_choice_is_right_too(case):
    args, default = defined(case), Choices()
    schedule_with(default, args[-1], Target.parse(), False)
    assert default.space
    for pick in (1, 2):
        choices = Choices(dict.fromkeys(default.space, pick))
        rc.check(schedule_with(choices, args[-1], Target.parse(), False), args)


@pytest.mark.parametrize(
    "case", ["stencils in bands", "windows in bands", "weights computed on the way"]
)
def test_a_large_intermediate_is_never_held_whole(case):
    args = defined(case)
    body = rc.lower(rc.auto_schedule(args[-1], AVX2), args).body
    buffers = [s.buffer for s in walk_statements(body) if isinstance(s, Allocate)]
    assert all(volume(buffer.extents) < volume(args[0].extents) / 8 for buffer in buffers)


@pytest.mark.parametrize("case", ["pairs", "weights computed on the way"])
def test_elements_that_lanes_share_are_shuffled_and_not_gathered(case):
    args = defined(case)
    module = rc.build(rc.auto_schedule(args[-1]), args)
    assert "pattern(" in module.get_source()
    assert "gather" not in module.get_source("ll")


def test_a_reduction_of_four_operands_gets_a_register_tile():
    args = defined("four operands")
    tiles = loops(rc.lower(rc.auto_schedule(args[-1], AVX2), args), "unrolled")
    assert any(loops(tile, "vectorized") for tile in tiles)
    assert "gather" not in rc.build(rc.auto_schedule(args[-1]), args).get_source("ll")


@pytest.mark.parametrize("case", ["ranges that differ by row", "terms that differ by row"])
def test_a_ragged_reduction_has_vectors(case):
    args = defined(case)
    (terms, *_) = (
        s for s in loops(rc.lower(rc.auto_schedule(args[-1]), args), "serial") if "k" in s.var.name
    )
    assert loops(terms, "vectorized")


@pytest.mark.parametrize("sizes", [(1, 1, 1), (13, 7, 70), (0, 3, 2)])
def test_symbolic_sizes(sizes):
    m, k, n = map(te.var, "mkn")
    A, B = te.placeholder((m, k)), te.placeholder((k, n))
    C = kernels.matmul(A, B)
    report = rc.check(rc.auto_schedule(C), [A, B, C], sizes=dict(zip("mkn", sizes, strict=True)))
    assert tuple(report.sizes[name] for name in "mkn") == sizes


@pytest.mark.parametrize(("target", "registers", "lanes"), [(AVX512, 32, 16), (AVX2, 16, 8)])
def test_a_product_has_a_register_tile_with_no_guard_in_it(target, registers, lanes):
    A, B = te.placeholder((1000, 777)), te.placeholder((777, 513))
    C = kernels.matmul(A, B)
    function = rc.lower(rc.auto_schedule(C, target), [A, B, C])
    tiles = loops(function, "unrolled")
    assert len(loops(function, "parallel")) == 1
    assert not any(isinstance(s, If) for tile in tiles for s in walk_statements(tile.body))
    wide = [tile for tile in tiles if isinstance(tile.body[0], For)]  # the last has one column
    used = max(tile.stop.value * -(-tile.body[0].stop.value // lanes) for tile in wide)
    assert registers // 2 < used < registers


def test_attention_never_holds_the_whole_matrix_of_scores():
    inputs = [te.placeholder((4, 2048, 64)) for _ in range(3)]
    output = attention(*inputs)
    function = rc.lower(rc.auto_schedule(output, AVX512), [*inputs, output])
    buffers = [s.buffer for s in walk_statements(function.body) if hasattr(s, "buffer")]
    assert not any([e.value for e in buffer.extents].count(2048) > 1 for buffer in buffers)


def test_the_next_panel_of_packed_weights_is_prefetched():
    A, P = te.placeholder((32, 512)), te.placeholder((64, 512, 64))
    k = te.reduce_axis((0, 512))
    C = te.compute((32, 4096), lambda i, j: te.sum(A[i, k] * P[j // 64, k, j % 64], axis=k))
    function = rc.lower(rc.auto_schedule(C, AVX512), [A, P, C])
    assert any(isinstance(s, Prefetch) for s in walk_statements(function.body))
