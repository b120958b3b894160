"""`refcomp compile` and `refcomp run`."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.deploying import models


def test_a_model_is_compiled_run_and_validated(command):
    onnx.save(models.parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "net.onnx")
    np.savez("in.npz", x=np.float32([1, -5, 2]))
    assert (
        command("compile", "net.onnx", "--input-shapes", "x:[3]", "--dump-code", "ir,ll,c")[0] == 0
    )
    assert "define" in Path("module.tar.ll").read_text()
    flags = "--print-time --repeat 2 --number 2 --profile --print-top 1 --validate net.onnx"
    status, printed = command("run", "module.tar", "-i", "in.npz", "-o", "out.npz", *flags.split())
    assert status == 0
    for expected in ("top 1 of y:\n       1  5.0", "time: mean", "(Neg", "agrees with the oracle"):
        assert expected in printed
    with np.load("out.npz") as saved:
        assert saved["y"].tolist() == [-1, 5, -2]


def test_validating_against_other_weights_is_a_mismatch(command, package):
    other = models.perceptron()
    other.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(models.B + 1, "b"))
    onnx.save(other, "other.onnx")
    status, printed = command("run", package.path, "--validate", "other.onnx")
    assert (status, "the output 'y' differs" in printed) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile net.onnx -f wasm", "the formats are tar, so, c"),
        ("compile net.onnx -o absent/net.tar", "there is no folder absent"),
        ("compile net.onnx --target interp", "runs only in process"),
        ("compile net.onnx --target 'llvm -mtriple=x86_64-unknown-freebsd'", "exported for Linux"),
        ("compile net.onnx --dump-code relay", "cannot dump 'relay'"),
        ("compile net.onnx --tuning-records absent", "no file of tuning records"),
        ("compile net.onnx -f so --params omitted", "this format has embedded"),
        ("compile net.onnx -f c --module-name a;b", "cannot name exported code"),
        ("compile net.onnx -o net.onnx", "would replace the model"),
        ("run absent.tar", "cannot read absent.tar"),
        ("run net.onnx", "not a refcomp package"),
        ("run net.tar --fill-mode noise", "zeros, ones, random"),
        ("run net.tar -i empty.npz", "also needs the input 'x'"),
        ("run net.tar --params net.onnx", "net.onnx"),
        ("run net.tar --validate lookup.onnx -o out.npz", "are not this model's"),
    ],
)
def test_bad_input_gets_one_message(command, package, line, message):
    onnx.save(models.perceptron(), "net.onnx")
    onnx.save(models.lookup(), "lookup.onnx")
    np.savez("empty.npz")
    package.save("net.tar")
    status, printed = command(*shlex.split(line))
    assert status == 2
    assert printed.count("refcomp: ") == 1
    assert message in printed
    assert not Path("out.npz").exists()


@pytest.mark.peers
def test_a_dask_worker_runs_the_package(command, package):
    from distributed import LocalCluster

    np.savez("in.npz", x=models.X)
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remotely = "run", package.path, "--scheduler", cluster.scheduler_address
        assert command(*remotely, "-i", "in.npz", "-o", "out.npz")[0] == 0
        assert command(*remotely, "--fill-mode", "noise")[0] == 2
    with np.load("out.npz") as saved:
        np.testing.assert_equal(dict(saved), models.perceptron_outputs())
