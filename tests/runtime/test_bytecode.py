"""The machine's arithmetic is that of the IR, and a plan survives being stored."""

import json

import numpy as np
import pytest

from refcomp.ir.constants import ARITIES, value_at
from refcomp.ir.nodes import Call, Const, Select, Var
from refcomp.runtime.executor import Executor
from refcomp.runtime.formats.plan_json import from_document, to_document
from refcomp.runtime.plans import Entry, Output, Plan


@pytest.mark.parametrize("op", [*ARITIES, "select"])
def test_each_operation_gives_what_the_ir_defines(op):
    m, n = Var("m"), Var("n")
    a, b = Call("sub", m, Const(3)), Call("sub", n, Const(3))
    value = Select(Call("lt", a, b), a, b) if op == "select" else Call(op, *[a, b][: ARITIES[op]])
    x = Entry("x", "int8", (0, m, n))
    shifted = Entry("y", "int8", (0, Call("add", Const(50), value)))
    document = json.dumps(to_document(Plan((x,), (), (), (Output(shifted, x),))))
    executor = Executor(from_document(json.loads(document)), {}.__getitem__)
    for i, j in np.ndindex(7, 7):
        (y,) = executor([np.empty((0, i, j), "int8")])
        assert y.shape[1] - 50 == value_at(value, {m: i, n: j})
