"""No GPU schedule that is accepted changes a result, races, or misses a barrier."""

import os
from collections import Counter
from random import Random

import refcomp as rc
from refcomp.conformance.programs import random_program
from refcomp.conformance.programs.threads import random_gpu_schedule
from refcomp.ir.statements import Allocate, Barrier, For, walk_statements
from refcomp.lowering.gpu.unbinding import run_threads_as_loops, without_bindings
from tests.fuzzing.agreement import assert_computes, interpreted

PROGRAMS = 3000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 80


def features(function):
    for statement in walk_statements(function.body):
        match statement:
            case Barrier():
                yield "barrier"
            case For(thread="vthread"):
                yield "virtual thread"
            case Allocate(buffer) if buffer.name.endswith(".slots"):
                yield "cross-thread reduction"


def check_program(seed, counts):
    program = random_program(Random(seed))
    expected = rc.evaluate(program.outputs, program.inputs)
    for serial in range(3 * seed, 3 * seed + 3):
        case = random_gpu_schedule(Random(serial), program)
        try:
            function = rc.lower(case.schedule, case.args)
        except rc.ScheduleError:
            continue
        counts.update(["accepted", *set(features(function))])
        ways = {"on threads": function}
        if serial % 3 == 1:
            ways["unbound"] = rc.lower(without_bindings(case.schedule), case.args)
        if not any(isinstance(s, Barrier) and s.shares for s in walk_statements(function.body)):
            ways["as loops"] = run_threads_as_loops(function)
        for way, lowered in ways.items():
            try:
                assert_computes(case, expected, interpreted(case, lowered), way)
            except (AssertionError, rc.RefcompError) as error:
                error.add_note(f"{way}: {case!r}")
                raise


def test_random_gpu_schedules_keep_their_results():
    counts = Counter()
    for seed in range(PROGRAMS):
        check_program(seed, counts)
    assert counts["accepted"] > 1.5 * PROGRAMS
    for feature in ("barrier", "virtual thread", "cross-thread reduction"):
        assert counts[feature] > PROGRAMS / 20, counts
