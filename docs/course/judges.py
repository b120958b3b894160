"""A judge for each exercise. It tries an answer, and knows the usual ways to go wrong.

A judge's docstring holds two hints. The first, a question, is shown before the student has tried.
The second is for a try that fails in a way that the judge does not know.
"""

import itertools
import math

import numpy as np
import onnx.parser
import solutions
from display import best_time, show
from faulty_device import Device
from grading import NotYet, assert_means, expect, recipe, statements

import refcomp as rc
from refcomp import ir, kernels, te
from refcomp.lowering import DEFAULT_PASSES


def loops_of(s, args):
    return statements(s, args, ir.For)


def extent(loop):
    """How often a loop runs, or None if that varies."""
    return loop.stop.value if isinstance(loop.stop, ir.Const) else None


def buffer_sizes(s, args):
    buffers = [statement.buffer for statement in statements(s, args, ir.Allocate)]
    return [math.prod(size.value for size in buffer.extents) for buffer in buffers]


def expecting_loops(s, args):
    """An `expect` that also shows the student's loops."""
    text = str(rc.lower(s, args))
    expect(
        text != str(rc.lower(te.create_schedule(args[-1].op), args)),
        "the schedule is still the plain one.",
        "Change the `s` that your function is given, and do not make a new one.",
    )
    return lambda holds, problem, advice: expect(holds, f"{problem} Your loops:\n{text}", advice)


def float32_row(values):
    expect(
        isinstance(values, np.ndarray) and values.ndim == 1,
        "your function does not return a NumPy array of one dimension.",
        "Return something like np.float32([1, 2, 3]).",
    )
    expect(values.dtype == "float32", f"the dtype is {values.dtype}.", 'Add .astype("float32").')
    return values


def framed(answer):
    """For which i and j does the result hold an element of X, and which element is it?

    Start from te.compute((5, 6), lambda i, j: ...). Where i is from 1 to 3 and j from 1 to 4, the
    element is X[i - 1, j - 1]. Elsewhere X must not be read: use te.if_then_else and te.all.
    """
    X = te.placeholder((3, 4), name="X")
    advice = "Row 1 of the result holds row 0 of X, and row 3 holds row 2. Check each < and <=."
    assert_means(answer(X), [X], lambda x: np.pad(x, 1), advice)


def revealing_input(answer):
    """Which numbers can be added without any rounding? And which number could be left out of a sum
    without anyone noticing?

    Use whole numbers that are small and not 0, in an array of dtype float32.
    """
    values = float32_row(answer())
    expect(len(values) == 4096, f"there are {len(values)} values.", "Return 4096 of them.")
    expect(np.isfinite(values).all(), "some value is infinite or NaN.", "Use ordinary numbers.")
    expect(values.all(), "a 0 can be left out, and the sum stays the same.", "Use no zeros.")
    exact = values.sum(dtype="float64")
    shuffled = (np.random.default_rng(seed).permutation(values) for seed in range(20))
    orders = [np.sort(values), np.sort(values)[::-1], *shuffled]
    expect(
        all(order.cumsum()[-1] == exact for order in orders),
        "in some order, the sum of these values rounds.",
        "Use whole numbers, so small that together they stay under 16,777,216.",
    )


def running_totals(answer):
    """Which number must be carried from one j to the next? When does it start afresh?

    Start from weighted_rows. Keep the total in a buffer from loops.allocate, and assign to
    `total[()]`, never to `total`. Set it to 0 for each row. For each j, add ins[0][i, j] to it, and
    then store it.
    """
    A = te.placeholder((3, 4), name="A")
    T = te.extern((3, 4), [A], answer, name="totals", reference=lambda a: a.cumsum(axis=1))
    s = te.create_schedule(T.op)
    a = np.arange(1, 13, dtype="float32").reshape(3, 4)
    found, wanted = np.zeros_like(a), a.cumsum(axis=1)
    rc.build(s, [A, T], target="interp")(a, found)
    problem = f"for\n{a}\nit gives\n{found}\nbut should give\n{wanted}"
    expect((found != wanted - a).any(), problem, "Add the element first, and then store the total.")
    expect((found[0] == wanted[0]).all(), problem, recipe(running_totals))
    expect((found == wanted).all(), problem, "The first row is right. Start each row at 0 again.")
    expect(
        loops_of(s, [A, T]),
        "the values are right, but the IR has no loop: each store is written out by itself.",
        "Use `with loops.for_range(...)` in place of Python's `for`.",
    )
    rc.check(s, [A, T])


def in_tiles(answer):
    """Which two loops should choose a tile, and which two should work through it?

    Get the two axes with `i, j = T.op.axis`. Split each, and then put both outer loops first. Or do
    all that with s[T].tile.
    """
    X = te.placeholder((48, 64), name="X")
    T = te.compute((64, 48), lambda i, j: X[j, i], name="T")
    answer(s := te.create_schedule(T.op), T)
    extents, need = [extent(loop) for loop in loops_of(s, [X, T])], expecting_loops(s, [X, T])
    need(len(extents) == 4, f"there are {len(extents)} loops, not 4.", recipe(in_tiles))
    need(
        extents != [8, 8, 3, 16],
        "the splits are right, but the order is still row by row.",
        "Reorder the loops, so that both outer ones come before both inner ones.",
    )
    need(
        extents[2:] == [8, 16],
        "the two innermost loops do not cover 8 rows and then 16 columns.",
        "Split the first axis with factor=8, and the second with factor=16.",
    )
    rc.check(s, [X, T])


def in_strips(answer):
    """P can be computed at any loop of Q. Which loop would have a strip in each round?

    Q has no loop over strips yet. Split its first axis to make one, and compute P at that.
    """
    A = te.placeholder((18, 18), name="A")
    P = te.compute((18, 16), lambda r, c: A[r, c] + A[r, c + 1] + A[r, c + 2], name="P")
    Q = te.compute((16, 16), lambda y, x: P[y, x] + P[y + 1, x] + P[y + 2, x], name="Q")
    answer(s := te.create_schedule(Q.op), P, Q)
    size = sum(buffer_sizes(s, [A, Q]))
    advice = {
        0: "P is inlined. Use compute_at in place of compute_inline.",
        288: "P is still at root. Move it with s[P].compute_at(s[Q], loop).",
        48: "That is enough for one row of Q. Split the rows by 4, and use the outer loop.",
        72: "Those are strips of columns. The rows are Q.op.axis[0].",
    }.get(size, "Split the rows of Q with factor=4, and compute P at the outer of the two loops.")
    expecting_loops(s, [A, Q])(size == 96, f"it keeps {size} elements of P, not 96.", advice)
    rc.check(s, [A, Q])


def eight_partial_sums(answer):
    """The dot product as `answer` schedules it, if its partial sums take turns."""
    A, B = te.placeholder((1000,), name="A"), te.placeholder((1000,), name="B")
    k = te.reduce_axis((0, 1000), name="k")
    C = te.compute((), lambda: te.sum(A[k] * B[k], axis=k), name="C")
    answer(s := te.create_schedule(C.op), C, k)
    args = [A, B, C]
    sizes, need = buffer_sizes(s, args), expecting_loops(s, args)
    need(sizes, "there are no partial sums.", "Split k, and give one of its loops to s.rfactor.")
    need(
        sizes == [8],
        f"there are {sizes[0]} partial sums, not 8.",
        "rfactor makes one for each round of the loop that you give it. Give it a loop of 8.",
    )
    need(
        "* 125" not in str(rc.lower(s, args)),
        "each partial sum takes a run of 125 neighbours.",
        "Split with factor=8, not nparts=8. The inner loop then says whose turn it is.",
    )
    rc.check(s, args)
    return loops_of(s, args), need


def every_eighth(answer):
    """After a split by 8, k is 8 * outer + inner. Which of the two is alike for 0, 8 and 16?

    Split k with factor=8, and call s.rfactor with C and the inner loop.
    """
    eight_partial_sums(answer)


def in_lanes(answer):
    """Which two loops does the stage of the partial sums have, and which is outside now?

    Begin with `partial = s.rfactor(...)` as in lesson 6. Reorder its loops so that
    s[partial].op.reduce_axis[0] is outside, and vectorize s[partial].op.axis[0].
    """
    loops, need = eight_partial_sums(answer)
    inner = [x for loop in loops for x in loop.body if isinstance(x, ir.For) and extent(x) == 8]
    need(
        inner,
        "the loop over the 8 partial sums is still outside the loop over their terms.",
        "Call s[partial].reorder, with s[partial].op.reduce_axis[0] first.",
    )
    need(
        any(loop.kind == "vectorized" for loop in inner),
        "the order is right, but the loop of 8 is still scalar.",
        "Call s[partial].vectorize on s[partial].op.axis[0].",
    )


def in_registers(answer):
    """Which of the loops in with_a_buffer have the extents of the tile?

    Copy the body of with_a_buffer, without its first line and its last. Change the tile to 4 by 32,
    and unroll `row`.
    """
    A, B = te.placeholder((256, 256), name="A"), te.placeholder((256, 256), name="B")
    k = te.reduce_axis((0, 256), name="k")
    C = te.compute((256, 256), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    answer(s := te.create_schedule(C.op), C)
    args = [A, B, C]
    sizes, need = buffer_sizes(s, args), expecting_loops(s, args)
    need(sizes, "the sums have no buffer.", "Call s.cache_write, on the `s` that you are given.")
    need(
        sizes == [128],
        f"the buffer holds {sizes[0]} sums, not 4 x 32 = 128.",
        "Tile C by 4 and 32, and compute the sums at the second of the four loops.",
    )
    nests = [
        [x for x in ir.walk_statements(loop.body) if isinstance(x, ir.For)]
        for loop in loops_of(s, args)
        if extent(loop) == 256
    ]
    tile = next((nest for nest in nests if [extent(x) for x in nest] == [4, 32]), None)
    need(tile, "k is not around the tile's loops.", "Reorder the sums' loops to k, row, column.")
    need(tile[0].kind == "unrolled", "the rows are a plain loop.", "Call s[sums].unroll(row).")
    need(tile[1].kind == "vectorized", "the columns are scalar.", "Call s[sums].vectorize(column).")
    rc.check(s, args)
    kernel, (a, b, c) = rc.build(s, args), np.ones((3, 256, 256), "float32")
    show("Your schedule", f"{2e-9 * 256**3 / best_time(lambda: kernel(a, b, c)):.1f} GFLOP/s")


def mask_for_remainder(answer):
    """What did shift_for_multiply test before it changed a node? What must you test?

    Start from shift_for_multiply. Look for "floormod", and return ir.Call("and", x, mask), where
    the mask is ir.Const(n - 1, "int32"). A positive n is a power of two if n & (n - 1) == 0.
    """
    A = te.placeholder((64,), "int32", name="A")
    for n in (4, 16, 1024, 6, 0, -4, None):
        B = te.compute((64,), lambda i, n=n: A[i] % (A[63 - i] if n is None else n) + 1, name="B")
        s = te.create_schedule(B.op)
        before = rc.lower(s, [A, B])
        after = answer(before)
        expect(
            isinstance(after, ir.Function),
            "your pass does not return a function.",
            "End it with `return everywhere(function, rule)`.",
        )
        change = f"your pass turns\n{before}\ninto\n{after}"
        if n in (4, 16, 1024):
            expect("%" not in str(after), change, f"{n} is a power of two, so replace this one.")
            advice = f"That gives other results. The mask for {n} is {n - 1}."
        else:
            advice = "That gives other results. Change only a remainder by 1, 2, 4, 8 and so on."
        try:
            rc.check(s, [A, B], target="interp", passes=[*DEFAULT_PASSES, answer])
        except rc.MismatchError:
            raise NotYet(change, advice) from None


def squared_relu(answer):
    """What is the formula for one element? How did `cap` take any number of axes?

    Start from `cap`, with `lambda *i` for any number of dimensions. te.max(x[i], 0) replaces a
    negative element by 0.
    """
    for shape in [(4,), (2, 3, 2)]:
        expect(
            isinstance(answer(te.placeholder(shape, name="x")), te.Tensor),
            "your function does not return a tensor.",
            "End it with `return te.compute(...)`.",
        )
    kernels.operator("SquaredRelu", domain="course")(answer)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["course" : 1]>
        g (float[2, 1, 2] x) => (float[2, 1, 2] y) { y = course.SquaredRelu<scale = 0.5>(x) }""")
    (y,) = rc.backend.run_model(model, [np.float32([[[-2, 0]], [[2, 4]]])])
    found = y.ravel().tolist()
    problem = f"with a scale of 0.5, it turns -2, 0, 2 and 4 into {found}, not 0, 0, 2 and 8."
    expect(found[0] == 0, problem, "Replace a negative element by 0 before you square it.")
    expect(found == [0, 0, 2, 8], problem, "Square first, and then multiply by `scale` once.")


def smallest_failure(answer):
    """How many elements did the device get right above? What does that say about its vectors?

    Try prepared.run([np.ones(n, "float32")]) for n = 1, 2, 3 and so on.
    """
    x = float32_row(answer())
    (y,) = Device.prepare(None, "CPU").run([x])
    is_wrong = not np.array_equal(y, -x, equal_nan=True)
    expect(
        is_wrong or (x.size and x[-1] != 0),
        f"the device is right on {x}.",
        "The fault is in the last elements, and a 0 there hides it, since -0 equals 0.",
    )
    expect(is_wrong, f"the device is right on these {x.size} elements.", recipe(smallest_failure))
    expect(x.size == 9, f"{x.size} elements show the fault, but fewer do too.", "Go on shrinking.")


def plan_memory(answer):
    """Which of the tensors that are already placed can be in the way of the next?

    For each tensor, list those already placed whose lifetimes overlap its own. The only offsets
    worth trying are 0 and the end of each of those. Take the lowest that collides with none.
    """
    random = np.random.default_rng(0)
    problems = [[(1, 0, 1), (1, 1, 2), (1, 2, 3), (1, 3, 4)], [(2, 0, 1), (1, 0, 3), (3, 2, 3)]]
    for count in range(3, 23):
        sizes, spans = random.integers(1, 9, count).tolist(), random.integers(1, 4, count).tolist()
        problems.append([(sizes[n], n, n + spans[n]) for n in range(count)])
    used = enough = 0
    for tensors in problems:
        offsets = answer(list(tensors))
        given = f"for {tensors} it gives {offsets}."
        expect(
            np.shape(offsets) == (len(tensors),) and min(offsets) >= 0,
            given,
            "Return a list with one offset for each tensor, in their order. None may be negative.",
        )
        for (a, at), (b, bt) in itertools.combinations(zip(tensors, offsets, strict=True), 2):
            expect(
                a[2] < b[1] or b[2] < a[1] or at + a[0] <= bt or bt + b[0] <= at,
                f"{given} But {a} and {b} are both alive in kernel {b[1]}, and share a byte.",
                "A lifetime includes its last kernel. And a tensor takes all the bytes from its "
                "offset up to offset + size, so test the whole range against every other.",
            )
        used += arena_size(tensors, offsets)
        enough += arena_size(tensors, solutions.plan_memory(tensors))
    problem = f"your plans are safe, but take {used} bytes in all, where {enough} are enough."
    expect(used <= enough * 1.05, problem, recipe(plan_memory))


def arena_size(tensors, offsets):
    return max(offset + tensor[0] for tensor, offset in zip(tensors, offsets, strict=True))


def for_any_size(answer):
    """How many loops does it take, and which of them can have a fixed extent?

    Split the axis by 1024, and the inner of those loops by 16. Of the three loops, the outermost
    gets the threads and the innermost gets the vectors.
    """
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    answer(s := te.create_schedule(B.op), B)
    loops = loops_of(s, [A, B])
    expect(len(s[B].leaf_iter_vars) == 3, "it takes three loops.", recipe(for_any_size))
    expect(loops[0].kind == "parallel", "the outermost loop has no threads.", "Make it parallel.")
    expect(
        [repr(axis.dom.extent) for axis in s[B].leaf_iter_vars[1:]] == ["64", "16"],
        "a thread's piece is not 1,024 elements in vectors of 16.",
        "Use factor=1024 first: nparts would give the number of pieces, and not their size. Then "
        "use factor=16 on the inner loop that it gave you.",
    )
    expect(loops[2].kind == "vectorized", "the innermost loop is scalar.", "Vectorize it.")
    for size in (0, 15, 1024, 3001):
        rc.check(s, [A, B], sizes={n: size})


def gradient_by_hand(answer):
    """Which y[i] move if x[k] is nudged, and by how much does each?

    Every y[i] reads x[k], so dx[k] is a sum over i, and i is now the reduce axis. Each term is
    dy[i] times the derivative of W[i, k] * x[k] * x[k]. Keep every factor inside the te.sum.
    """
    W, x = te.placeholder((3, 5), name="W"), te.placeholder((5,), name="x")
    dy = te.placeholder((3,), name="dy")
    advice = "Each term needs dy[i], W[i, k], and the derivative of x[k] * x[k], which is 2 * x[k]."
    assert_means(answer(W, x, dy), [W, x, dy], lambda w, x, dy: 2 * x * (dy @ w), advice)


def on_a_gpu(answer):
    """Which loops choose a tile, and which choose an element within it?

    s[T].tile returns i_outer, j_outer, i_inner and j_inner. Bind the two outer loops to blockIdx.y
    and blockIdx.x, and the two inner ones to threadIdx.y and threadIdx.x.
    """
    X = te.placeholder((24, 64), name="X")
    T = te.compute((24, 64), lambda i, j: X[i, j] + 1, name="T")
    answer(s := te.create_schedule(T.op), T)
    bound = {loop.thread: extent(loop) for loop in loops_of(s, [X, T])}
    need = expecting_loops(s, [X, T])
    wanted = {"blockIdx.y": 3, "blockIdx.x": 4, "threadIdx.y": 8, "threadIdx.x": 16}
    for name, count in wanted.items():
        need(name in bound, f"no loop is bound to {name}.", recipe(on_a_gpu))
        need(
            bound[name] == count,
            f"{name} has {bound[name]} values, not {count}.",
            f"A tile is 8 by 16. {recipe(on_a_gpu)}",
        )
    rc.check(s, [X, T], target="interp")
