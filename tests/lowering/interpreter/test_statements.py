"""The interpreter runs every form of the loop IR, and traps what has no meaning."""

import numpy as np
import pytest

from refcomp.errors import ArgumentError
from refcomp.ir.nodes import (
    ONE,
    ZERO,
    Broadcast,
    Call,
    Cast,
    Checked,
    Const,
    Load,
    Ramp,
    Select,
    Var,
)
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Barrier,
    Buffer,
    CallPacked,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Store,
    While,
)
from refcomp.lowering.interpreter import Trap, interpret
from refcomp.runtime.global_functions import register_func

i, j, k = Var("i"), Var("j"), Var("k")
A, B, T = (Buffer(name, (Const(8),), "index") for name in "ABT")
SHARED = Buffer("S", (Const(4),), "index", "shared")
INPUT = [10, 11, 12, 13, 14, 15, 16, 17]


def node(value):
    return Const(value) if isinstance(value, int) else value


def op(name, *args):
    return Call(name, *map(node, args))


def at(buffer, *indices):
    return Load(buffer, tuple(map(node, indices)))


def put(buffer, index, value):
    return Store(buffer, (node(index),), node(value))


def loop(var, stop, *body, kind="serial"):
    if kind in ("serial", "parallel", "vectorized", "unrolled"):
        return For(var, ZERO, node(stop), body, kind)
    return For(var, ZERO, node(stop), body, "thread", kind)


def run(*body, observer=None):
    output = np.full(8, -1)
    interpret(Function("f", (A, B), (B,), body), {A: np.array(INPUT), B: output}, observer)
    return output.tolist()


CONCURRENT = ["parallel", "vectorized", "vthread", "threadIdx.x", "blockIdx.x"]


@pytest.mark.parametrize("kind", ["serial", "unrolled", *CONCURRENT])
def test_every_kind_of_loop_covers_its_range(kind):
    assert run(loop(i, 7, put(B, i, at(A, i)), kind=kind)) == [*INPUT[:7], -1]


def test_sizes_scalars_constants_and_flat_indices():
    n, scale = Var("n"), Var("scale", "float32")
    x, y = Buffer("x", (n, Const(2)), "float32"), Buffer("y", (n, Const(2)), "float32")
    table = Buffer("table", (), "float32")
    value = op("add", op("mul", at(x, i, j), scale), at(table))
    body = (loop(i, n, loop(j, 2, put(y, op("add", op("mul", i, 2), j), value))),)
    function = Function("f", (x, scale, y), (y,), body, (), ((table, np.array(0.3, "float32")),))
    given, result = np.arange(6, dtype="float32").reshape(3, 2), np.zeros((2, 3), "float32").T
    interpret(function, {x: given, y: result, n: 3, scale: 0.1})
    np.testing.assert_array_equal(result, given * np.float32(0.1) + np.float32(0.3))


def test_while_if_and_let():
    count = at(T, 0)
    step = If(op("lt", k, 2), (put(B, k, 1),), (put(B, k, 2),))
    body = While(op("lt", count, 4), (Let(k, count), put(T, 0, op("add", count, 1)), step))
    assert run(Allocate(T), put(T, 0, 0), Prefetch(A, (Const(99),)), body)[:5] == [1, 1, 2, 2, -1]


def test_masked_lanes_are_neither_read_nor_written():
    lanes, vector = Ramp(Const(6), ONE, 4), Var("v", lanes=4)
    inside = op("lt", lanes, Broadcast(Const(8), 4))
    stores = Store(B, (Ramp(ZERO, ONE, 4),), vector), Store(B, (lanes,), vector, inside)
    assert run(Let(vector, Load(A, (lanes,), inside)), *stores) == [16, 17, 0, 0, -1, -1, 16, 17]


def test_a_vector_is_read_before_it_is_written():
    shift = put(B, Ramp(ONE, ONE, 4), at(B, Ramp(ZERO, ONE, 4)))
    assert run(loop(i, 8, put(B, i, i)), shift) == [0, 0, 1, 2, 3, 5, 6, 7]


def test_select_reads_only_the_arm_taken():
    value = Select(op("lt", i, 7), at(A, op("add", i, 1)), ZERO)
    assert run(loop(i, 8, put(B, i, value))) == [*INPUT[1:], 0]


def test_deep_shared_and_lazy_expressions_read_each_load_once():
    value, seen = at(A, 0), []
    for _ in range(3000):
        value = Select(op("lt", at(A, 1), 0), at(A, 99), op("add", op("max", value, value), 1))
    assert run(put(B, 0, value), observer=lambda *event: seen.append(event[:3]))[0] == 3010
    assert seen == [("load", A, 1), ("load", A, 0), ("store", B, 0)]


GRID = Buffer("G", (Const(2), Const(3)), "index")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([loop(i, 9, put(B, 0, at(A, i)))], r"A\[8\] is out of range.*at i = 8"),
        ([put(B, -1, 0)], r"B\[-1\] is out of range"),
        ([Allocate(GRID), Store(GRID, (ZERO, Const(3)), ONE)], r"G\[0, 3\] is out of range"),
        ([Allocate(GRID), put(B, 0, at(GRID, 4))], r"G\[1, 1\] is read before it is written"),
        ([put(B, 0, at(B, 1))], r"B\[1\] is read before"),
        ([loop(i, 2, Allocate(T), put(T, i, 0), put(B, i, at(T, 0)))], "read before.*i = 1"),
        ([put(A, 2, 0)], r"A\[2\] is written, but belongs to an input"),
    ],
)
def test_bad_accesses_trap(body, message):
    with pytest.raises(Trap, match=message):
        run(*body)


@pytest.mark.parametrize(
    "statement",
    [Assert(op("lt", at(A, 0), 0), "no"), put(B, Checked(at(A, 0), Const(8), "no"), 0)],
)
def test_run_time_checks_blame_the_arguments(statement):
    with pytest.raises(ArgumentError, match=r"^no(: it is 10, .* from A\[0\])?$"):
        run(statement)


def test_missing_and_misshapen_arguments_are_refused():
    with pytest.raises(ArgumentError, match="needs a value for A"):
        interpret(Function("f", (A,), (), ()), {})
    with pytest.raises(ArgumentError, match=r"shape \(3,\)"):
        interpret(Function("f", (A,), (), ()), {A: np.arange(3)})


@pytest.mark.parametrize("kind", CONCURRENT)
@pytest.mark.parametrize(
    "body",
    [
        [put(B, 0, i)],
        [put(B, 0, op("add", at(B, 0), 1))],
        [put(B, i, op("add", at(B, op("add", i, 1)), 1))],
        [put(B, op("add", i, 1), op("add", at(B, i), 1))],
        [If(op("eq", i, 0), (put(B, 0, 3),)), put(B, 0, 5)],
        [put(B, 0, 5), If(op("eq", i, 1), (put(B, 0, 3),))],
        [loop(j, 2, put(B, j, i), kind="vectorized")],
    ],
)
def test_races_trap(kind, body):
    with pytest.raises(Trap, match="race with another"):
        run(loop(k, 8, put(B, k, 0)), loop(i, 2, *body, kind=kind))


@pytest.mark.parametrize("kind", CONCURRENT)
def test_equal_stores_private_scratch_and_later_loops_are_no_race(kind):
    private = Allocate(T), put(T, 0, i), put(B, 7, 5), put(B, i, op("add", at(T, 0), at(B, 7)))
    later = loop(i, 3, put(B, op("add", i, 3), at(B, op("sub", 2, i))), kind=kind)
    assert run(loop(i, 3, *private, kind=kind), later) == [5, 6, 7, 7, 6, 5, -1, 5]


def test_zeros_of_two_signs_race():
    out = Buffer("out", (), "float32")
    zero = op("mul", Cast(op("sub", i, 1), "float32"), Const(0, "float32"))
    function = Function("f", (out,), (out,), (loop(i, 2, Store(out, (), zero), kind="parallel"),))
    with pytest.raises(Trap, match=r"out\[\(\)\] is written in a race"):
        interpret(function, {out: np.zeros((), "float32")})


def test_an_output_in_place_shares_its_inputs_memory():
    twice = loop(k, 2, loop(i, 8, put(B, i, op("add", at(A, i), 1))))
    array = np.arange(8)
    interpret(Function("f", (A, B), (B,), (twice,), ((A, B),)), {A: array, B: array})
    assert array.tolist() == list(range(2, 10))


def test_packed_calls_get_arrays_and_numbers():
    register_func("interpreter.scale", lambda x, by, y: np.multiply(x, by, out=y), override=True)
    first, second = (CallPacked("interpreter.scale", (x, Const(2), y)) for x, y in [(A, T), (T, B)])
    assert run(Allocate(T), first, put(T, 0, 1), second) == [2, *(4 * x for x in INPUT[1:])]


def reversal(*barrier, outer="blockIdx.x", after=()):
    place = op("add", op("mul", k, 4), i)
    fetch = loop(j, 4, put(SHARED, j, at(A, op("add", op("mul", k, 4), j))), kind="threadIdx.x")
    use = put(B, place, at(SHARED, op("sub", 3, i)))
    block = loop(k, 2, Allocate(SHARED), fetch, *barrier, use, *after, kind=outer)
    return loop(i, 4, block, kind="threadIdx.x")


def test_a_barrier_lets_threads_exchange_through_shared_memory():
    expected = [13, 12, 11, 10, 17, 16, 15, 14]
    assert run(reversal(Barrier())) == expected
    assert run(reversal(Barrier(), outer="serial", after=[Barrier()])) == expected


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (reversal(), "read before it is written"),
        (reversal(Barrier(), outer="serial"), "no barrier in between"),
        (reversal(If(op("lt", i, 3), (Barrier(),))), "race.*threadIdx.x = 3"),
        (reversal(Barrier(), after=[If(op("lt", i, 3), (Barrier(),))]), "misses a barrier.*x = 3"),
        (reversal(If(op("lt", i, 3), (Barrier(),), (Barrier(),))), "misses a barrier"),
        (reversal(Barrier(), after=[Barrier(), put(B, 0, k)]), "another block"),
    ],
)
def test_missing_and_divergent_barriers_trap(kernel, message):
    with pytest.raises(Trap, match=message):
        run(kernel)


def test_a_launch_is_as_wide_as_its_widest_loop():
    width = Var("width")
    row = loop(i, width, put(B, op("add", op("mul", k, 4), i), i), kind="threadIdx.x")
    kernel = loop(k, 2, Let(width, op("add", k, 2)), row, kind="blockIdx.x")
    assert run(kernel) == [0, 1, -1, -1, 0, 1, 2, -1]
