"""Vector loads and stores of every pattern touch their own elements, and no others."""

import ctypes
import mmap

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.te import loops

SIZE = 21  # two vectors of 8, and a tail


def fenced(values, at_end):
    """A copy of `values` that begins or ends at a page that cannot be touched."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), "uint8")
    for fence in (memory[:page], memory[2 * page :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    start = 2 * page - values.nbytes if at_end else page
    array = memory[start : start + values.nbytes].view(values.dtype)
    array[:] = values
    return array


def vectorized(output, arguments):
    schedule = te.create_schedule(output.op)
    schedule[output].vectorize(schedule[output].split(output.op.axis[0], factor=8)[1])
    module = rc.build(schedule, arguments)
    assert "span(" in module.get_source()
    return module


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
@pytest.mark.parametrize("stride", [1, 2, 3, 5, -1, -4])
def test_strided_reads_stay_inside_their_array(dtype, stride):
    n, length = te.var("n"), (SIZE - 1) * abs(stride) + 1
    source = te.placeholder(((n - 1) * abs(stride) + 1,), dtype)
    picked = te.compute((n,), lambda i: source[(i if stride > 0 else i - (n - 1)) * stride])
    module = vectorized(picked, [source, picked])
    values = (np.arange(length) % 7).astype(dtype)
    for run, at_end in ((module, False), (module, True), (module.unjitted, True)):
        result = fenced(np.ones(SIZE, dtype), at_end)
        run(fenced(values, at_end), result)
        assert result.tolist() == values[::stride].tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
@pytest.mark.parametrize(
    "index", [lambda i: i // 2, lambda i: i % 4, lambda i: i // 2 * 3 + i % 2, lambda i: i // 4 * 9]
)
def test_reads_in_a_pattern_stay_inside_their_array(dtype, index):
    at = index(np.arange(SIZE))
    values = (np.arange(at.max() + 1) % 7).astype(dtype)
    source = te.placeholder(values.shape, dtype)
    picked = te.compute((SIZE,), lambda i: source[index(i)])
    module = vectorized(picked, [source, picked])
    for run, at_end in ((module, False), (module, True), (module.unjitted, True)):
        run(fenced(values, at_end), result := np.ones(SIZE, dtype))
        assert result.tolist() == values[at].tolist()


@pytest.mark.parametrize("at_end", [False, True])
def test_the_arm_that_is_not_taken_reads_nothing(at_end):
    source = te.placeholder((SIZE,))
    padded = te.compute(
        (SIZE + 6,), lambda i: te.if_then_else((i >= 3) & (i < SIZE + 3), source[i - 3], -1)
    )
    values, result = np.arange(SIZE, dtype="float32"), np.zeros(SIZE + 6, "float32")
    vectorized(padded, [source, padded])(fenced(values, at_end), result)
    assert result.tolist() == np.pad(values, 3, constant_values=-1).tolist()


def test_a_gather_checks_only_the_lanes_that_read():
    table, at = te.placeholder((5,), name="table"), te.placeholder((SIZE,), "int64")
    taken = te.compute((SIZE,), lambda i: te.if_then_else(at[i] < 0, 0, table[at[i]]))
    module = vectorized(taken, [table, at, taken])
    values, result = fenced(np.arange(1, 6, dtype="float32"), True), np.zeros(SIZE, "float32")
    indices = np.resize([4, -(2**62), 0], SIZE)
    for run in (module, module.unjitted):
        run(values, indices, result)
        assert result.tolist() == [5, 0, 1] * 7
        with pytest.raises(rc.ArgumentError, match="table"):
            run(values, np.append(indices[:-1], 5), result)


def test_a_masked_scatter_leaves_the_other_elements():
    out = loops.buffer((3 * SIZE - 2,), "int16")

    def body():
        with loops.for_range(0, SIZE, kind="vectorized") as i, loops.if_(i % 2 == 0):
            out[3 * i] = 7

    module = rc.build(loops.function([out], body))
    for run in (module, module.unjitted):
        result = fenced(np.ones(3 * SIZE - 2, "int16"), True)
        run(result)
        assert result.tolist() == [1 if n % 6 else 7 for n in range(len(result))]


def test_an_allocation_that_cannot_be_met_raises():
    n, out = te.var("n"), loops.buffer((), "float64")
    rc.register_func("memory.fill", lambda array: array.fill(2), override=True)

    def body():
        scratch = loops.allocate((n, n, n), "float64")
        loops.call_packed("memory.fill", scratch)
        out[()] = scratch[0, 0, 0]

    module, result = rc.build(loops.function([n, out], body)), np.zeros(())
    for run in (module, module.unjitted):
        with pytest.raises(MemoryError):
            run(2**18, result)
        run(3, result)
        assert result == 2


@pytest.mark.parametrize(
    ("dtype", "length", "width"),
    [("float32", 7, 9), ("int32", 5, 16), ("float64", 3, 6), ("float32", 19, 32)],
)
def test_a_padded_row_whose_last_register_is_all_padding(dtype, length, width):
    A = te.placeholder((7, length), dtype, name="A")

    def padded(i, j):
        is_inside = te.all(i >= 1, i < 8, j >= 1, j <= length)
        return te.if_then_else(is_inside, A[i - 1, j - 1], te.const(0, dtype))

    B = te.compute((9, width), padded, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    a, b = np.arange(1, 7 * length + 1, dtype=dtype).reshape(7, -1), np.ones((9, width), dtype)
    rc.build(s, [A, B])(a, b)
    np.testing.assert_array_equal(b, np.pad(a, [(1, 1), (1, width - length - 1)]))
