"""The `c` target. Its scalar operations are tested with the others, in test_arithmetic.py."""

import subprocess

import numpy as np
import pytest
from hypothesis import given

import refcomp as rc
from refcomp import backend, te
from refcomp.conformance.programs import scheduled_programs
from tests.deploying import models
from tests.fuzzing.agreement import assert_agrees

pytestmark = pytest.mark.peers


@given(scheduled_programs())
def test_any_schedule_of_any_program_gives_the_oracles_result(case):
    assert_agrees(case, ["c"])


def test_the_source_stands_alone_whatever_the_names(tmp_path):
    n = te.var("int")
    names = ["expf", "NULL", "rc_slot", "a */ b", "size_t", "slots", "t1", "t1"]
    inputs = [te.placeholder((n,), name=name) for name in names]
    at = te.placeholder((n,), "int32", name="*/")
    total = te.compute((n,), lambda i: te.exp(sum(x[i] for x in inputs)), name="free")
    out = te.compute((n,), lambda start: total[at[start]], name="runtime")
    schedule = te.create_schedule(out.op)
    schedule[out].parallel(out.op.axis[0])
    module = rc.build(schedule, [*inputs, at, out], target="c", strict=True)
    zeros, result = np.zeros(3, "float32"), np.zeros(3, "float32")
    module(*8 * [zeros], np.int32([2, 0, 1]), result)
    assert result.tolist() == [1, 1, 1]
    with pytest.raises(rc.ArgumentError, match="out of range"):
        module(*8 * [zeros], np.int32([2, 3, 1]), result)
    module.save(tmp_path / "kernel.c")
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *flags, "-O2", "-c", "kernel.c"], cwd=tmp_path, check=True)


def test_it_calls_python():
    rc.register_func("c.scale", lambda x, y, k: np.multiply(x, k, out=y), override=True)
    x = te.placeholder((2, te.var()))
    y = te.extern(x.shape, [x], lambda i, o: te.loops.call_packed("c.scale", i[0], o[0], 1.5))
    result = np.zeros_like(models.X)
    rc.build(te.create_schedule(y.op), [x, y], target="c")(models.X, result)
    np.testing.assert_equal(result, 1.5 * models.X)


def test_it_runs_models_and_fills_packages():
    expected = models.perceptron_outputs()
    outputs = backend.prepare(models.perceptron(), target="c").run([models.X])
    np.testing.assert_equal(list(outputs), list(expected.values()))
    package = rc.compile(models.perceptron(), "c")
    np.testing.assert_equal(rc.run(package, {"x": models.X}).outputs, expected)


def test_a_kernel_of_another_compiler_or_other_flags_is_not_reused(tmp_path, monkeypatch):
    wrapper, A = tmp_path / "compiler", te.placeholder((1,), "float64")
    B = te.compute((1,), lambda i: te.sin(A[i]))

    def result(command, flag=""):
        wrapper.write_text(f'#!/bin/sh\nexec cc -include "{tmp_path}/swap.h" {flag} "$@"\n')
        wrapper.chmod(0o755)
        monkeypatch.setenv("CC", command)
        rc.build(te.create_schedule(B), [A, B], target="c")(np.zeros(1), y := np.empty(1))
        return y.item()

    (tmp_path / "swap.h").write_text("#include <math.h>\n#ifdef SWAP\n#define sin cos\n#endif\n")
    assert [result("cc"), result(str(wrapper)), result(str(wrapper), "-DSWAP")] == [0, 0, 1]
    assert result(f"cc -include {tmp_path}/swap.h -DSWAP") == 1
