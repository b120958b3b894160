"""Generated source: whatever the names, and past the limits of Python's own syntax."""

import traceback
from contextlib import ExitStack
from functools import reduce

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from refcomp.te import loops

NAMES = (
    *("", "for", "None", "range", "float32", "select", "runtime", "status", "start", "t", "kernel"),
    *("a.b", "a_b", "a/b:0", "0", "__builtins__", "größe", "\0", "\ud800", "x" * 5000),
    *('"""', "x\nraise SystemExit", "x\rraise SystemExit #\\", "{x}%s", "kernel__parallel1"),
)


def test_any_names_serve_for_tensors_sizes_and_axes():
    size = te.var("range")
    inputs = [te.placeholder((size,), name=name) for name in NAMES]
    k = te.reduce_axis((0, 2), name="lambda")
    total = te.compute((size,), lambda stop: te.sum(sum(x[stop] for x in inputs), k), name="for")
    schedule = te.create_schedule(total.op)
    schedule[total].parallel(total.op.axis[0])
    module = rc.build(schedule, [*inputs, total], name="exp\n")
    for run in (module, module.unjitted):
        result = np.zeros(3, "float32")
        run(*(np.full(3, n, "float32") for n in range(len(NAMES))), result)
        assert result.tolist() == [2 * sum(range(len(NAMES)))] * 3


def test_messages_and_the_names_of_callees_stay_text():
    choice, called = te.var("choice"), []
    for name in NAMES:
        rc.register_func(name, lambda name=name: called.append(name), override=True)

    def body():
        for number, name in enumerate(NAMES):
            loops.require(choice != number, name)
            loops.call_packed(name)

    module = rc.build(loops.function([choice], body))
    for run in (module, module.unjitted):
        for number, name in enumerate(NAMES):
            called.clear()
            with pytest.raises(rc.ArgumentError) as failure:
                run(number)
            assert (str(failure.value), tuple(called)) == (name, NAMES[:number])


def test_a_traceback_shows_the_line_of_unjitted_source():
    rc.register_func("source.fail", lambda: 1 / 0, override=True)
    with pytest.raises(ZeroDivisionError) as failure:
        rc.build(loops.function([], lambda: loops.call_packed("source.fail"))).unjitted()
    assert "status = call_packed(" in "".join(traceback.format_exception(failure.value))


def test_loops_nest_deeper_than_python_allows():
    n, count = te.var("n"), loops.buffer((), "int32")

    def body():
        with ExitStack() as nest:
            for depth in range(40):
                nest.enter_context(loops.for_range(0, n + int(depth % 10 == 0)))
            count[()] += 1

    module = rc.build(loops.function([n, count], body))
    for run in (module, module.unjitted):
        result = np.zeros((), "int32")
        run(1, result)
        assert result == 2**4


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_very_long_expression_is_cut_into_functions(lanes):
    def chain(x):
        return reduce(lambda value, n: (value * 3) ^ (x + n), range(1000), x)

    source = te.placeholder((8,), "uint32")
    mixed = te.compute((8,), lambda i: chain(source[i]))
    schedule = te.create_schedule(mixed.op)
    schedule[mixed].vectorize(schedule[mixed].split(mixed.op.axis[0], factor=lanes)[1])
    module, x = rc.build(schedule, [source, mixed]), np.arange(8, dtype="uint32")
    assert module.get_source().count("def ") > 1
    for run in (module, module.unjitted):
        result = np.zeros_like(x)
        run(x, result)
        assert result.tolist() == chain(x).tolist()


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(
    ("dtype", "number"),
    [("float32", 0.1), ("float32", -0.0), ("float64", 0.1), ("int8", -128), ("uint64", 2**64 - 1)],
)
def test_a_plain_number_takes_the_dtype_of_the_other_operand(dtype, number, lanes):
    source, constant = te.placeholder((4,), dtype), te.const(number, dtype)
    chosen = te.compute((4,), lambda i: te.if_then_else(i < 3, constant * source[i], constant))
    schedule = te.create_schedule(chosen.op)
    schedule[chosen].vectorize(schedule[chosen].split(chosen.op.axis[0], factor=lanes)[1])
    module, x = rc.build(schedule, [source, chosen]), np.array([3, 9, 13, 7], dtype)
    assert f"{dtype}(" not in module.get_source()
    expected = np.array([number] * 4, dtype) * np.array([3, 9, 13, 1], dtype)
    for run in (module, module.unjitted):
        result = np.ones_like(x)
        run(x, result)
        assert result.tobytes() == expected.tobytes()
