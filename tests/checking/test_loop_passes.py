"""Passes of a user's own, and the mode that names the first wrong one."""

from dataclasses import replace

import numpy as np
import pytest

import refcomp as rc
from refcomp import ir, lowering, te
from refcomp.lowering import DEFAULT_PASSES, pipeline


def program(n=10, dtype="float32"):
    A = te.placeholder((n,), dtype, name="A")
    P = te.compute((n,), lambda i: A[i] * 2, name="P")
    B = te.compute((n,), lambda i: P[i] + 1, name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], 4)
    s[B].vectorize(inner)
    s[P].compute_at(s[B], outer)
    return s, [A, B]


def on_nodes(function, rule):
    return replace(function, body=ir.map_expressions(function.body, lambda n: ir.rewrite(n, rule)))


def on_statements(function, kind, change):
    def rule(statement):
        return change(statement) if isinstance(statement, kind) else [statement]

    return replace(function, body=ir.rewrite_statements(function.body, rule))


def doubling_as(op):
    def rule(node):
        match node:
            case ir.Call("mul", (ir.Load() as x, ir.Const(2))):
                return ir.Call(op, x, x)
        return node

    return rule


def add_twice(function):
    return on_nodes(function, doubling_as("add"))


def square(function):
    return on_nodes(function, doubling_as("mul"))


def drop_guards(function):
    return on_statements(function, ir.If, lambda test: test.body)


def test_a_pass_changes_what_is_lowered_and_built():
    passes = [*DEFAULT_PASSES, square]
    assert "* 2.0" not in str(rc.lower(*program(), passes=passes))
    a, b = np.arange(10, dtype="float32"), np.empty(10, "float32")
    rc.build(*program(), passes=passes)(a, b)
    np.testing.assert_array_equal(b, a * a + 1)
    rc.build(rc.lower(*program()), passes=[add_twice, square])(a, b)
    np.testing.assert_array_equal(b, a + a + 1)


def test_the_default_passes_can_be_left_out():
    assert rc.check(*program(), passes=[]).largest_error < 1e-6


@pytest.mark.parametrize("position", range(len(DEFAULT_PASSES) + 1))
def test_the_first_wrong_pass_is_named_wherever_it_stands(position):
    passes = [*DEFAULT_PASSES[:position], square, *DEFAULT_PASSES[position:], add_twice]
    with pytest.raises(rc.MismatchError, match=r"^square is the first pass(.|\n)*\n\+ .*A\["):
        rc.verify(*program(), passes=passes)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_right_passes_are_all_listed(dtype):
    verdicts = dict(
        rc.verify(
            *program(te.var("n"), dtype), sizes={"n": 10}, passes=[add_twice, *DEFAULT_PASSES]
        ).verdicts
    )
    assert verdicts["add_twice"] == verdicts["vectorize_loops"] == "agrees, interpreted"
    assert verdicts["settle_loop_kinds"] == "changed nothing"


def test_a_narrow_scalar_is_followed_into_its_bits():
    A, x = te.placeholder((5,), "float16"), te.var("x", "float16")
    B = te.compute((5,), lambda i: A[i] * x)
    verdicts = dict(rc.verify(te.create_schedule(B), [A, x, B]).verdicts)
    assert verdicts["emulate_narrow_types"] == "agrees, interpreted"


def test_a_fault_in_one_of_the_targets_own_passes_is_named(monkeypatch):
    monkeypatch.setattr(pipeline, "select_against_constants", square)
    with pytest.raises(rc.MismatchError, match=r"^square is the first pass"):
        rc.verify(*program())


def test_a_program_too_large_to_interpret_is_compiled_after_each_pass():
    verdicts = dict(rc.verify(*program(100_000), passes=[add_twice]).verdicts)
    assert verdicts["add_twice"] == "agrees, compiled"
    with pytest.raises(rc.MismatchError, match=r"^drop_guards is the first.*out of range"):
        rc.verify(*program(100_001), passes=[drop_guards, *DEFAULT_PASSES])


def test_a_race_is_a_fault_although_the_results_may_agree():
    def all_parallel(function):
        return on_statements(function, ir.For, lambda loop: [replace(loop, kind="parallel")])

    A, r = te.placeholder((8,)), te.reduce_axis((0, 8))
    B = te.compute((), lambda: te.sum(A[r], axis=r))
    with pytest.raises(rc.MismatchError, match=r"^all_parallel is the first.*race"):
        rc.verify(te.create_schedule(B), [A, B], passes=[all_parallel])


def test_a_wrong_pass_cannot_write_outside_a_buffer():
    memory = np.zeros(16, "float32")
    with pytest.raises(rc.ArgumentError, match="out of range"):
        rc.build(*program(), passes=[drop_guards])(np.ones(10, "float32"), memory[:10])
    assert not memory[10:].any()


def stores(**changes):
    return lambda f: on_statements(f, ir.Store, lambda store: [replace(store, **changes)])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda f: None, "returned NoneType"),
        (lambda f: replace(f, params=f.params[:1]), "changed the function's parameters"),
        (lambda f: replace(f, body=list(f.body)), "not a tuple of statements"),
        (lambda f: on_statements(f, ir.For, lambda loop: loop.body), "no loop or Let gives i"),
        (lambda f: on_statements(f, ir.Allocate, lambda _: ()), "P is not allocated"),
        (lambda f: stores(buffer=f.params[0])(f), "the input A is written"),
        (lambda f: on_nodes(f, doubling_as("xor")), "'xor' is not an operation on float32"),
        (stores(value=1.0), "where a node must be"),
        (stores(value=ir.Const(1)), "1 is index, not float32"),
        (stores(indices=()), "needs 1 subscripts"),
    ],
)
def test_malformed_ir_is_refused_with_the_name_of_its_pass(fault, message):
    def faulty(function):
        return fault(function)

    with pytest.raises(rc.ExprError, match=f"^the pass faulty .*{message}"):
        rc.lower(*program(), passes=[faulty])


def test_passes_must_be_a_list_of_functions():
    with pytest.raises(rc.ArgumentError, match="a list of functions"):
        rc.lower(*program(), passes=square)


@pytest.mark.parametrize("package", [ir, lowering])
def test_each_public_name_has_a_docstring(package):
    assert [name for name in package.__all__ if not getattr(package, name).__doc__] == []
