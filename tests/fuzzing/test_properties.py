"""The properties that hold for every program, and seeded bugs that show that they can fail."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refcomp as rc
from refcomp.conformance.programs import (
    programs,
    random_program,
    random_schedule,
    scheduled_programs,
)
from refcomp.ir.algebra import polynomial, simplifier
from refcomp.ir.traversal import walk
from refcomp.lowering import bounds
from refcomp.lowering.codegen import expressions
from refcomp.lowering.interpreter import Trap
from refcomp.lowering.pipeline import to_loops
from refcomp.te.schedule.attach_points import legal_sites
from tests.fuzzing import campaign
from tests.fuzzing.agreement import assert_agrees
from tests.fuzzing.indices import assert_simplifies, random_claim

FEW = settings(max_examples=settings().max_examples // 4)  # for what takes long, or compiles


def assert_covers_every_read(case):
    """Before any pass, the interpreter finds no read out of range or of an unwritten element."""
    assert_agrees(case, ["lowered"], function=to_loops(case.schedule, case.args)[0])


@given(scheduled_programs())
def test_the_interpreter_agrees_with_the_oracle_before_and_after_the_native_passes(case):
    assert_agrees(case, ["lowered", "prepared"])


@FEW
@given(scheduled_programs())
def test_the_source_agrees_with_the_oracle_unjitted_and_through_numba(case):
    assert_agrees(case, ["unjitted", "numba"])


@given(scheduled_programs())
def test_inferred_bounds_cover_every_read(case):
    assert_covers_every_read(case)


@given(programs())
def test_the_automatic_schedule_is_accepted_and_agrees(program):
    assert_agrees(program.rescheduled("rc.auto_schedule"), ["lowered"])


@FEW
@given(programs(), st.randoms())
def test_every_site_that_an_error_lists_is_accepted(program, random):
    for stage in reversed(program.schedule.stages):
        sites = legal_sites(program.schedule.schemes, stage.origin_op)
        if sites and isinstance(stage.op, rc.te.ComputeOp):
            parent, position = random.choice(sites)
            parent = program.schedule[parent]
            stage.compute_at(parent, parent.leaf_iter_vars[position])
    assert_agrees(program, ["lowered"])


@FEW
@given(scheduled_programs(max_stages=2))
def test_a_case_prints_as_a_script_that_runs(case):
    exec(repr(case).replace("inputs=inputs", "'interp', inputs=inputs"), {})


def test_the_campaign_resumes_where_it_stopped(tmp_path, capsys):
    options = ["--numba", "0", "--jobs", "1", "--folder"]
    reports = []
    for folder, runs in (("once", [["30"]]), ("twice", [["10"], ["30", "--resume"]])):
        for run in runs:
            capsys.readouterr()
            assert campaign.main([*options, str(tmp_path / folder), "--pairs", *run]) == 0
        reports.append([line for line in capsys.readouterr().out.splitlines() if "%" in line])
    assert reports[0] == reports[1] != []


def check_random_cases(check, count=200):
    """Seeds stand in for Hypothesis here, since the failure is expected and needs no shrinking."""
    for seed in range(count):
        try:
            check(random_schedule(Random(seed), random_program(Random(seed))))
        except rc.ScheduleError:
            continue


def test_a_region_that_is_one_element_short_is_caught(monkeypatch):
    def short_span(*arguments, span=bounds._span):
        found = span(*arguments)
        last = polynomial(found.start) + found.extent - 2
        return replace(found, highs=(*found.highs, last.node()))

    monkeypatch.setattr(bounds, "_span", short_span)
    with pytest.raises(Trap, match="read before it is written"):
        check_random_cases(assert_covers_every_read)


def test_a_simplifier_that_floors_a_truncating_division_is_caught(monkeypatch):
    def careless(node, op, facts, rule=simplifier._on_indices):
        return rule(node, op.replace("trunc", "floor"), facts)

    monkeypatch.setattr(simplifier, "_on_indices", careless)
    with pytest.raises(AssertionError, match="became"):
        for seed in range(500):
            assert_simplifies(*random_claim(Random(seed)))


@pytest.mark.parametrize("way", ["unjitted", "numba"])
def test_a_code_generator_that_swaps_operands_is_caught(way, monkeypatch, tmp_path):
    def is_hit(node):  # only floats, so that no subscript goes astray
        return getattr(node, "op", None) == "sub" and node.dtype.startswith("float")

    def swapping(speller, node, spell=expressions.PythonSpeller._operation):
        return spell(speller, node.with_args(node.args[::-1]) if is_hit(node) else node)

    def check(case):
        values = (v for op in case.schedule.schemes for v in getattr(op, "values", ()))
        if any(is_hit(node) for value in values for node in walk(value)):  # saves compiling
            assert_agrees(case, [way])

    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))  # keeps the faulty kernels apart
    monkeypatch.setattr(expressions.PythonSpeller, "_operation", swapping)
    with pytest.raises(AssertionError, match=f"{way} gave"):
        check_random_cases(check, 2000)
