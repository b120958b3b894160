"""The loop IR prints as readable Python."""

import ast

import pytest
from hypothesis import given

import refcomp as rc
from refcomp import te
from refcomp.conformance.programs import scheduled_programs
from tests.running import matmul, pipeline


def test_a_reduction_starts_outside_its_first_reduce_loop():
    s, A, B, C = matmul(te.var("m"), 8, 3)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    s[C].reorder(k, j)
    s[C].parallel(i)
    s[C].vectorize(j)
    assert str(rc.lower(s, [A, B, C], name="matmul")).splitlines() == [
        "def matmul(A: float32[m, 3], B: float32[3, 8], C: float32[m, 8]):",
        "    for i in parallel(m):",
        "        for j in vectorized(8):",
        "            C[i, j] = 0.0",
        "        for k in range(3):",
        "            for j_1 in vectorized(8):",
        "                C[i, j_1] = C[i, j_1] + A[i, k] * B[k, j_1]",
    ]


def test_an_attached_stage_shows_its_allocation():
    s, A, P, Q = pipeline((8,))
    s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], 4)[0])
    assert str(rc.lower(s, [A, Q])).splitlines()[1:] == [
        "    for i_outer in range(2):",
        "        P = allocate(float32[4])  # 16 bytes",
        "        for i0 in range(4):",
        "            P[i0] = 2.0 * A[i_outer * 4 + i0]",
        "        for i_inner in range(4):",
        "            Q[i_outer * 4 + i_inner] = P[i_inner] + 1.0",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a - (b - c)",
        "a - b - c",
        "(a + b) * c",
        "a // (b * c)",
        "-(a + b) % c",
        "(a < b) == (b < c)",
        "(a | b) & c << 2",
    ],
)
def test_parentheses_stand_only_where_python_needs_them(text):
    assert repr(eval(text, {name: te.var(name) for name in "abc"})) == text


def test_names_become_distinct_identifiers():
    names = ["a.b", "a_b", "for", "0\n"]
    inputs = [te.placeholder((), name=name) for name in names]
    total = te.compute((), lambda: sum(x[()] for x in inputs), "a b")
    tree = ast.parse(str(rc.lower(te.create_schedule(total), [*inputs, total], name="my f")))
    assert [arg.arg for arg in tree.body[0].args.args] == ["a_b", "a_b_1", "for_1", "v0", "a_b_2"]


def test_a_shared_part_is_printed_once():
    x = te.var("x", "float32")
    for _ in range(100):
        x = x * x
    assert len(repr(x)) < 5000


@given(scheduled_programs(max_stages=2))
def test_any_function_prints_in_pythons_syntax(case):
    (definition,) = ast.parse(str(rc.lower(case.schedule, case.args))).body
    assert len(definition.args.args) == len(case.args)
