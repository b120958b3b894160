"""Loop IR by hand: whole functions, and the bodies of `te.extern`."""

from contextlib import ExitStack

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.te import loops
from tests.running import counting, run

TARGETS = pytest.mark.parametrize("target", ["interp", "numba"])


@TARGETS
def test_a_running_total_with_a_symbolic_size_and_a_scalar(target):
    n, start = te.var("n"), te.var("start", "float32")
    x, y = loops.buffer((n,), name="x"), loops.buffer((n,), name="y")

    def body():
        total = loops.allocate((), "float32")
        total[()] = start
        with loops.for_range(0, n) as i:
            total[()] += x[i]
            y[i] = total[()]

    result = np.empty(4, "float32")
    rc.build(loops.function([x, start, y], body), target=target)(counting(4), 10, result)
    assert result.tolist() == [10, 11, 13, 16]


@TARGETS
def test_while_if_and_else_count_the_steps_of_collatz(target):
    starts, steps = loops.buffer((3,), "int64"), loops.buffer((3,), "int32")

    def body():
        with loops.for_range(0, 3, kind="parallel") as i:
            value = loops.allocate((), "int64")
            value[()], steps[i] = starts[i], 0
            with loops.while_(value[()] > 1):
                with loops.if_(value[()] % 2 == 0):
                    value[()] //= 2
                with loops.else_():
                    value[()] = 3 * value[()] + 1
                steps[i] += 1

    result = np.empty(3, "int32")
    rc.build(loops.function([starts, steps], body), target=target)(np.array([1, 6, 27]), result)
    assert result.tolist() == [0, 8, 111]


@TARGETS
def test_let_keeps_a_value_across_a_store(target):
    pair = loops.buffer((2,), "int32")

    def body():
        pair[0], pair[1] = 1, 2
        first = loops.let(pair[0])
        pair[0] = pair[1]
        pair[1] = first

    result = np.empty(2, "int32")
    rc.build(loops.function([pair], body), target=target)(result)
    assert result.tolist() == [2, 1]


@TARGETS
def test_a_function_may_update_its_argument(target):
    x = loops.buffer((4,))

    def body():
        with loops.for_range(1, 4) as i:
            x[i] += x[i - 1]

    array = counting(4)
    rc.build(loops.function([x], body), target=target)(array)
    assert array.tolist() == [0, 1, 3, 6]


@TARGETS
def test_a_vectorized_loop_may_branch_and_keep_values_in_each_lane(target):
    x, y = loops.buffer((8,), "int32"), loops.buffer((8,), "int32")

    def body():
        with loops.for_range(0, 8, kind="vectorized") as i:
            half = loops.let(x[i] // 2)
            with loops.if_(half > 1):
                y[i] = half
            with loops.else_():
                y[i] = -1

    result = np.empty(8, "int32")
    rc.build(loops.function([x, y], body), target=target)(np.arange(8, dtype="int32"), result)
    assert result.tolist() == [-1, -1, -1, -1, 2, 2, 3, 3]


@TARGETS
def test_a_store_out_of_range_and_a_failed_requirement_raise(target):
    at, y = te.var("at"), loops.buffer((4,), name="y")

    def body():
        loops.require(at != 2, "not two")
        y[at] = 1

    function, memory = rc.build(loops.function([at, y], body), target=target), np.zeros(8, "f4")
    with pytest.raises(rc.ArgumentError, match="not two"):
        function(2, memory[:4])
    with pytest.raises(rc.ArgumentError, match="dimension 0 of y is out of range"):
        function(4, memory[:4])
    assert not memory.any()


def escaped_variable(y):
    with loops.for_range(0, 4) as i:
        pass
    y[i] = 0


def lone_else(y):
    with loops.else_():
        pass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (escaped_variable, "used outside the block"),
        (lone_else, "must directly follow"),
        (lambda y: y.__setitem__(0, loops.buffer((1,), "int32")[0]), "is not a parameter"),
        (lambda y: y.__setitem__(0, 0.5), "cannot store float32"),
        (lambda y: loops.for_range(0, 4, kind="fast").__enter__(), "not 'fast'"),
    ],
)
def test_a_malformed_body_is_refused(body, message):
    y = loops.buffer((4,), "int32")
    with pytest.raises(rc.ExprError, match=message):
        loops.function([y], lambda: body(y))


def test_a_statement_needs_a_body_to_stand_in():
    with pytest.raises(rc.ExprError, match="belongs in the body"):
        loops.buffer((1,))[0] = 1


@pytest.mark.parametrize("target", ["numpy", "interp", "numba"])
def test_an_extern_calls_a_registered_function_between_stages(target):
    rc.register_func("test_loops.sort", lambda x, y: np.copyto(y, np.sort(x)), override=True)
    A = te.placeholder((3,))
    B = te.extern(
        (3,), [-A], lambda ins, outs: loops.call_packed("test_loops.sort", *ins, *outs),
        reference=np.sort,
    )  # fmt: skip
    C = B * 2
    assert run(te.create_schedule(C), [A, C], [2, 1, 3], target=target).tolist() == [-6, -4, -2]


def test_an_extern_without_a_reference_builds_but_has_no_oracle():
    A = te.placeholder((1,))
    B = te.extern((1,), [A], lambda ins, outs: outs[0].__setitem__(0, ins[0][0] + 1))
    s = te.create_schedule(B)
    assert run(s, [A, B], [1]) == 2
    with pytest.raises(rc.UnsupportedError, match="reference"):
        rc.check(s, [A, B], "interp")


def test_an_extern_cannot_store_to_its_input():
    with pytest.raises(rc.ExprError, match="stores to its input"):
        te.extern((1,), [te.placeholder((1,))], lambda ins, outs: ins[0].__setitem__(0, 1))


def nested(block, depth):
    y = loops.buffer((1,), "int32")

    def body():
        with ExitStack() as blocks:
            for _ in range(depth):
                blocks.enter_context(block(y))
            y[0] = 2

    return loops.function([y], body)


@pytest.mark.parametrize(
    ("block", "limit"),
    [(lambda y: loops.for_range(0, y[0]), 100), (lambda y: loops.if_(y[0] > 0), 160)],
)
def test_blocks_nest_up_to_their_limit_and_no_further(block, limit):
    rc.build(nested(block, limit), target="interp")(result := np.ones(1, "int32"))
    assert result == 2
    with pytest.raises(rc.ExprError, match=f"more than {limit} loops"):
        nested(block, 2000)
