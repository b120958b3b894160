"""Each usual mistake, planted in a solution, is refused with the advice that fits it."""

import importlib
from pathlib import Path

import pytest

SOLUTIONS = Path(__file__).parents[2] / "docs" / "course" / "solutions.py"

MISTAKES = [
    ("framed", "return te.compute((5, 6)", "te.compute((5, 6)", "End it with `return"),
    ("framed", "(5, 6), element", "(6, 6), element", "should be (5, 6)"),
    ("framed", "i <= 3", "i < 3", "Check each < and <="),
    ("framed", "te.all(i >= 1, i <= 3,", "te.all(1 <= i <= 3,", "in line 13"),
    ("framed", "X[i - 1, j - 1]", "Y[i - 1, j - 1]", "NameError"),
    ("revealing_input", 'ones(4096, "float32")', "ones(4096)", "astype"),
    ("revealing_input", "ones(4096,", "zeros(4096,", "Use no zeros"),
    ("revealing_input", "ones(4096,", "full(4096, 0.1,", "Use whole numbers"),
    ("running_totals", "total[()] = 0", "total[()] = 1", "Set it to 0"),
    ("running_totals", "i, j] = total[()]", "i, j] = total[()] - ins[0][i, j]", "element first"),
    ("running_totals", "        total[()] = 0\n", "", "Store a first value"),
    ("in_tiles", "[1], 8, 16)\n\n", "[1], 16, 8)\n\n", "first axis with factor=8"),
    (
        "in_tiles",
        "s[T].tile(T.op.axis[0], T.op.axis[1], 8, 16)\n\n",
        "s[T].split(T.op.axis[0], 8), s[T].split(T.op.axis[1], 16)\n\n",
        "Reorder the loops",
    ),
    ("in_strips", "strip, _ =", "_, strip =", "use the outer loop"),
    ("in_strips", "s[P].compute_at(s[Q], strip)", "pass", "still at root"),
    ("every_eighth", "_, turn = s[C]", "turn, _ = s[C]", "125 partial sums"),
    ("every_eighth", "_, turn = s[C].split(k, factor", "turn, _ = s[C].split(k, nparts", "nparts"),
    ("in_lanes", "s[partial].reorder(step, lane)", "pass", "reorder"),
    ("in_lanes", "s[partial].vectorize(lane)", "pass", "still scalar"),
    ("in_registers", "4, 32)", "32, 32)", "1024 sums"),
    ("in_registers", "s[sums].unroll(row)", "pass", "unroll(row)"),
    ("mask_for_remainder", "Const(n.value - 1,", "Const(n.value,", "The mask for 4 is 3"),
    ("mask_for_remainder", "n.value > 0 and", "n.value == 4 and", "16 is a power of two"),
    ("mask_for_remainder", " and n.value & (n.value - 1) == 0", "", "Change only"),
    ("mask_for_remainder", "n.value > 0 and", "", "Change only"),
    ("squared_relu", "te.max(x[i], 0) * te.max(x[i], 0)", "x[i] * x[i]", "before you square"),
    ("squared_relu", "scale * te.max", "te.max", "by `scale`"),
    ("squared_relu", "lambda *i: scale", "lambda i: scale", "lambda *i"),
    ("smallest_failure", "ones(9,", "ones(10,", "Go on shrinking"),
    ("smallest_failure", "ones(9,", "zeros(9,", "a 0 there hides it"),
    ("smallest_failure", "ones(9,", "ones(8,", "right on these 8"),
    ("plan_memory", "first <= end", "first < end", "includes its last kernel"),
    ("plan_memory", "begin <= last and first <= end", "True", "safe, but"),
    ("for_any_size", "factor=1024", "factor=512", "factor=1024 first"),
    ("for_any_size", "s[B].parallel(piece)", "pass", "no threads"),
    ("for_any_size", "factor=1024", "nparts=1024", "number of pieces"),
    ("framed", "te.all(i >= 1, i <= 3,", "te.all(i > 0 & i < 4,", "brackets"),
    ("in_tiles", "in_tiles(s, T):", "in_tiles(_, T):\n    s = te.create_schedule(T.op)", "new one"),
    ("in_strips", "s[Q], strip)", "s[Q], Q.op.axis[0])", "loops that it returned"),
    ("every_eighth", "    s.rfactor(C, turn)", "    s[C].rfactor(turn)", "not on s[C]"),
    ("in_lanes", "reorder(step, lane)", "reorder(step, turn)", "another stage's axis"),
    ("mask_for_remainder", "        return node\n", "", "`return node`"),
    ("mask_for_remainder", 'ir.Const(n.value - 1, "int32")', "n.value - 1", "Write the number"),
    ("mask_for_remainder", "isinstance(n, ir.Const) and ", "", "not always a constant"),
    ("squared_relu", "scale * te.max(", "scale * np.maximum(", "Use those of te"),
    ("my_lowering", "set(inputs), []", "set(), []", "Give it no loops"),
    ("my_lowering", "({extent} + {factor - 1}) // {factor}", "{extent / factor}", "int(extent)"),
    (
        "my_lowering",
        "    compute_producers(output)",
        "    lines.append(f'Y = allocate({output.shape})')",
        "the output are arguments",
    ),
    ("gradient_by_hand", "* 2 * x[k]", "* x[k]", "which is 2 * x[k]"),
    ("on_a_gpu", 's[T].bind(j, te.thread_axis("threadIdx.x"))', "pass", "bound to threadIdx.x"),
    ("on_a_gpu", "[1], 8, 16)\n    s", "[1], 8, 8)\n    s", "blockIdx.x has 8 values"),
    ("my_lowering", 'f"({x} {SYMBOLS[node.op]} {y})"', 'f"{x} {SYMBOLS[node.op]} {y}"', "stone 1"),
    ("my_lowering", " or '()'", "", "milestone 2"),
    ("my_lowering", '"le": "<="', '"le": "<"', "milestone 3"),
    ("my_lowering", 'lines = [f"{place} = 0.0", *lines]', "pass", "before anything was stored"),
    ("my_lowering", "range({start}, ", "range(0, ", "milestone 4"),
    ("my_lowering", "done.add(tensor)", "pass", "more buffers than there are producers"),
    ("my_lowering", "factor if position == 0 else None", "None", "no loop over range(5)"),
    ("my_lowering", "if {name} < {extent}:", "if True:", "no element [10]"),
    ("my_lowering", "({extent} + {factor - 1})", "{extent}", "milestone 6"),
]


@pytest.mark.parametrize(("exercise", "right", "wrong", "advice"), MISTAKES)
def test_a_mistake_gets_its_advice(exercise, right, wrong, advice):
    source, names = SOLUTIONS.read_text("utf-8"), {}
    assert right in source
    exec(compile(source.replace(right, wrong), str(SOLUTIONS), "exec"), names)
    judges = importlib.import_module("project_judge" if exercise == "my_lowering" else "judges")
    said = importlib.import_module("grading").feedback(names[exercise], getattr(judges, exercise))
    assert said.startswith("Not yet: ") and "\nTry next: " in said
    assert advice in said
