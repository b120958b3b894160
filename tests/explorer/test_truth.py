"""What a page asserts, against the real program: its interpreter, and its machine code."""

import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import refcomp as rc
from refcomp import te
from refcomp.conformance.programs import scheduled_programs
from refcomp.explorer.instruction_kinds import usage_of
from refcomp.ir.statements import Buffer
from refcomp.lowering.interpreter import interpret
from tests.explorer.subjects import attention, blur, matmul, views


def interpreted(schedule, args, inputs, sizes):
    """By tensor's name: the loads, the stores, and the elements written in each allocation."""
    function = rc.lower(schedule, args)
    values = {size: sizes[size.name] for size in function.sizes}
    for param, arg in zip(function.params, args, strict=True):
        values[param] = inputs.get(arg, values.get(param))
        if isinstance(param, Buffer) and values[param] is None:
            values[param] = np.zeros(inputs["shapes"][arg], param.dtype)
    counts, written = Counter(), defaultdict(set)

    def observe(kind, buffer, position, statement, bindings):
        counts[f"{kind}s", stem(buffer.name)] += 1
        if kind == "store":
            written[stem(buffer.name), id(memory := bindings[buffer])].add(position)
            alive.append(memory)

    alive = []  # so that no two allocations have one id
    interpret(function, values, observe)
    for (name, _), positions in written.items():
        counts["computed", name] += len(positions)
    return counts


def stem(name):
    """Without the number that the code adds to tell two tensors of one name apart."""
    return re.sub(r"(_\d+)+$", "", name.replace(".", "_"))


def assert_counts_are_real(found, real):
    claims = defaultdict(list)
    for counts in found["totals"]["buffers"]:
        for figure in ("loads", "stores", "computed"):
            claims[figure, stem(counts["name"])].append(counts[figure])
    claims = {key: sum(values) for key, values in claims.items() if None not in values}
    assert claims == {key: real[key] for key in claims}
    for grid in found["log"]["grids"] if found["log"] else ():
        assert grid["counts"] is None or grid["counts"] in found["totals"]["buffers"]
        assert re.search(rf"\b{grid['name']}\b", found["log"]["listing"]["text"])
    return claims


def instructions(listing):
    lines = (line.split("#")[0].strip() for line in listing.split("\n"))
    return [
        re.sub(r"refcomp_\w+", "kernel", x)
        for x in lines
        if re.match(r"[a-z]\S*(\s|$)", x) and x[-1] != ":"
    ]


def assert_verdicts_are_real(found, module):
    listing = found["timeline"][-1]["listing"]["text"]
    if "more lines" in listing:
        return
    assert instructions(listing) == instructions(module.get_source("asm"))
    lines = listing.split("\n")
    for loop in found["loops"]:
        own = "\n".join(lines[number] for number in loop["lines"])
        calls = re.search(r"\t(callq|bl)\t(?!_?mem|_?bzero)", own)
        packed = re.search(r"%[yz]mm|(add|mul|sub|div|min|max)p[sd]|fadd\s+v\d", own)
        if loop["verdict"] == "vector":
            widest = {"%zmm": 512, "%ymm": 256, "%xmm": 128}
            assert not calls and loop["bits"] == next(
                (bits for name, bits in widest.items() if name in own), loop["bits"]
            )
            assert re.search(r"%[xyz]mm|\b[vq]\d", own)
        assert not (loop["verdict"] == "scalar" and packed), own
        assert (loop["verdict"] == "merged") == (not own)


def check_program(case):
    found = views(rc.explain(case.schedule, case.args, inputs=case.inputs, measure=False))
    outputs = rc.evaluate(case.outputs, case.inputs)
    shapes = {tensor: x.shape for tensor, x in zip(case.outputs, outputs, strict=True)}
    inputs = {**case.inputs, "shapes": shapes}
    assert_counts_are_real(found, interpreted(case.schedule, case.args, inputs, found["sizes"]))
    assert_verdicts_are_real(found, rc.build(case.schedule, case.args))
    steps = [n for entry in found["timeline"] for n in entry["steps"]]
    assert sorted(steps) == list(range(len(case.schedule.steps)))


@settings(max_examples=settings().max_examples // 10, phases=[Phase.generate])
@given(scheduled_programs())
def test_the_page_of_a_random_program_is_true(case):
    check_program(case)


@pytest.mark.peers
@settings(phases=[Phase.generate])
@given(scheduled_programs())
def test_the_pages_of_many_random_programs_are_true(case):
    check_program(case)


def real_counts(schedule, args):
    shapes = {tensor: tuple(map(int, tensor.shape)) for tensor in args}
    return interpreted(schedule, args, {"shapes": shapes}, {})


def test_counts_are_those_of_the_whole_program_and_not_of_the_miniature():
    found = views(rc.explain(*blur(rows=400, columns=500), measure=False))
    counts = next(grid["counts"] for grid in found["log"]["grids"] if grid["name"] == "P")
    assert "small copy" in found["log"]["caption"]
    assert (counts["computed"], counts["elements"]) == (100 * 100 * 6 * 5, 402 * 500)
    assert (counts["loads"], counts["bytes"]) == (3 * 400 * 500, 120)


@pytest.mark.peers
@pytest.mark.parametrize("make", [attention, lambda: matmul(20, 40, 30)])
def test_a_scheduled_kernel_is_counted_as_it_is_interpreted(make):
    found = views(rc.explain(*(program := make()), measure=False))
    assert len(assert_counts_are_real(found, real_counts(*program))) > 10
    assert_verdicts_are_real(found, rc.build(*program))
    names = [grid["name"] for grid in found["log"]["grids"]]
    assert len(set(names)) == len(names) and len(found["log"]["caption"]) < 200


def test_the_share_of_vector_code_is_of_all_the_loops():
    A = last = te.placeholder((64,))
    for _ in range(18):
        last = te.compute((64,), lambda i, x=last: x[i] + 1)
    s = te.create_schedule(last.op)
    for stage in s.stages[1:]:
        stage.vectorize(stage.op.axis[0])
    assert "vector code make 100%" in str(rc.explain(s, [A, last], measure=False))


def test_what_data_decides_is_not_counted():
    A, B = (te.placeholder((8,), name=name) for name in "AB")
    C = te.compute((8,), lambda i: te.if_then_else(A[i] > 0, B[i], 0.0), name="C")
    found = views(rc.explain(te.create_schedule(C.op), [A, B, C], measure=False))
    assert {c["name"]: c["loads"] for c in found["totals"]["buffers"]} == {
        "A": 8,
        "B": None,
        "C": 0,
    }


def test_the_verdicts_on_a_tiled_blur_are_those_of_its_assembly():
    found = views(rc.explain(*blur(), measure=False))
    assert_verdicts_are_real(found, rc.build(*blur()))
    has_vectors = re.search(r"addps|fadd\s+v", found["timeline"][-1]["listing"]["text"])
    assert any(loop["verdict"] == "vector" for loop in found["loops"]) == bool(has_vectors)


@pytest.mark.parametrize(
    ("formula", "dtype", "verdict"),
    [
        (lambda a, b: a * b + 1, "float32", "vector"),
        (lambda a, b: te.power(a, b) + 1, "float32", "lane by lane"),
        (lambda a, b: a // b + 1, "int64", "lane by lane"),
    ],
)
def test_a_marked_loop_is_vector_code_only_if_its_lanes_work_at_once(formula, dtype, verdict):
    A, B = (te.placeholder((64,), dtype) for _ in range(2))
    C = te.compute((64,), lambda i: formula(A[i], B[i]))
    s = te.create_schedule(C.op)
    s[C].vectorize(s[C].split(C.op.axis[0], 4)[1])
    (loop,) = views(rc.explain(s, [A, B, C], measure=False, strict=True))["loops"]
    assert loop["verdict"] == verdict


@pytest.mark.parametrize(
    ("line", "bits"),
    [
        ("vaddps %xmm1, %xmm0, %xmm0", 128),
        ("vmovups %ymm1, (%rsp,%r10) {%k2}", 256),
        ("vaddss %xmm1, %xmm0, %xmm0", 0),
        ("vmovaps %xmm1, %xmm0", 0),
        ("vandps .LCPI0_0(%rip), %xmm0, %xmm0", 0),
        ("fmla v0.4s, v1.4s, v2.s[0]", 128),
        ("fadd.2s v0, v0, v1", 64),
        ("str q0, [x1, x8]", 128),
        ("mov v0.16b, v1.16b", 0),
        ("fadd s0, s0, s1", 0),
    ],
)
def test_a_single_number_in_a_vector_register_is_no_vector(line, bits):
    assert usage_of([f"\t{line}"]).bits == bits
