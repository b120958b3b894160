"""The index algebra is sound, and strong enough for what splits and fuses leave behind."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refcomp import te
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import ZERO, Call, Checked, Const, Var
from refcomp.ir.traversal import walk
from refcomp.te.expr import as_index
from tests.fuzzing.indices import assert_relaxes, assert_simplifies, random_claim

MANY = settings(max_examples=5 * settings().max_examples)
claims = st.integers(0, 2**32).map(Random).map(random_claim)


@MANY
@given(claims)
def test_the_simplifier_keeps_values(claim):
    assert_simplifies(*claim)


@MANY
@given(claims)
def test_a_relaxed_index_stays_within_its_bounds(claim):
    assert_relaxes(*claim)


@pytest.mark.parametrize(
    ("text", "simple"),
    [
        ("(4 * i + 3) - 4 * i", "3"),
        ("(8 * i + j) // 8", "i"),
        ("(8 * i + j) % 8", "j"),
        ("(8 * i + j) // 32", "i // 4"),
        ("i // 7 * 7 + i % 7", "i"),
        ("i // 2 // 3", "i // 6"),
        ("i // 4 % 3 * 4 + i % 4", "i % 12"),
        ("(i % 7 * 4 + j) // 14 * 14 + (i % 7 * 4 + j) % 14", "i % 7 * 4 + j"),
        ("(i // 4 // 4 * 4 + i // 4 % 4) * 4 + i % 4", "i"),
        ("(j * n + i) // n", "j"),
        ("te.min(8 * i + j, 8 * n)", "i * 8 + j"),
        ("te.if_then_else(8 * i + j < 8 * n, i, j)", "i"),
        ("te.truncdiv(8 * i + j, 8)", "i"),
        ("te.truncdiv(8 * i - j, 8)", "truncdiv(i * 8 - j, 8)"),
    ],
)
def test_what_simplifies_for_i_under_n_and_j_under_8(text, simple):
    n, i, j = map(te.var, "nij")
    facts = Facts([n.symbol]).within(i.symbol, ZERO, n.symbol).within(j.symbol, ZERO, Const(8))
    index = as_index(eval(text, {"te": te, "n": n, "i": i, "j": j}))
    assert repr(simplify(index, facts)) == simple


def test_a_float_operation_is_left_alone():
    x = te.var("x", "float32")
    node = (x * 0 + (x - x) + (x + 1 - 1)).node
    assert simplify(node, Facts()) is node


def test_recombining_ends_beside_a_checked_remainder_by_one():
    i, j = Checked(Var("i"), Const(1), "i"), Checked(Var("j"), Const(70), "j")
    row = polynomial(i) * 5 + Call("floormod", i, Const(1))
    column = polynomial(Call("floordiv", j, Const(5))) * 5 + Call("floormod", j, Const(5))
    assert {i, j} <= set(walk(simplify(row + column, Facts())))
