"""Classic scripts, each in a process of its own, where `import tvm` may mean refcomp."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def run(tmp_path):
    def run_script(script, *arguments):
        if isinstance(script, str):
            (tmp_path / "script.py").write_text(script)
            script = "script.py"
        command = [sys.executable, "-m", "refcomp.compat", script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run_script


@pytest.mark.parametrize(
    "name",
    [
        *("vectors", "flat_names", "gpu", "externs", "templates", "models"),
        *(pytest.param(name, marks=pytest.mark.peers) for name in ("linking", "opencl")),
    ],
)
def test_a_classic_script_runs_unchanged(name, run):
    done = run(SCRIPTS / f"{name}.py")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("no GPU") <= 1


def test_a_script_gets_its_arguments_and_its_neighbours(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("from tvm import te")
    done = run("import sys, neighbour; print(sys.argv, 'onnx' in sys.modules); sys.exit(3)", "-x")
    assert (done.returncode, done.stdout) == (3, "['script.py', '-x'] False\n")


def test_a_missing_script_gets_one_message(run):
    done = run(Path("absent.py"))
    assert (done.returncode, done.stderr) == (2, "refcomp: there is no script absent.py\n")


def test_every_listed_name_exists(run):
    done = run("""
import importlib
from refcomp.compat import tvm_names
for name in (*tvm_names.MODULES, *tvm_names.MOVED):
    module = importlib.import_module(name)
    print(len([getattr(module, member) for member in module.__all__]))
""")
    assert done.returncode == 0, done.stderr
    assert sum(map(int, done.stdout.split())) > 300


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("from tvm import rpc", "tvm.rpc is not covered by refcomp.compat: copy a package"),
        ("import tvm.relax", "tvm.relax is not covered"),
        ("tvm.te.hybrid", "tvm.te.hybrid is not covered"),
        ("tvm.relay.frontend.from_mxnet", "from_mxnet is not covered by refcomp.compat: export"),
        ("tvm.build([], target='metal')", "the target metal is not covered"),
        ("tvm.autotvm.get_config().define_reorder", "cfg.define_reorder is not covered"),
    ],
)
def test_a_name_that_is_not_covered_says_so(line, message, run):
    done = run(f"import tvm\nassert not hasattr(tvm, 'relax')\n{line}")
    assert message in done.stderr.splitlines()[-1]


def test_a_log_of_tvms_own_is_applied_but_not_another_cpus(run, tmp_path):
    def line(value, cost, error=0, **extra):
        config = {"index": 0, "code_hash": None, "entity": [["n", "ot", value]]}
        result = [[cost], error, 1.0, 1.0]
        return json.dumps(
            {"input": ["llvm", "t", [1], {}], "config": config, "result": result, **extra}
        )

    lines = [line(2, 0.5), line(3, 0.2), line(4, 0.1, error=4), line(5, 0.1, cpu="another")]
    (tmp_path / "log").write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8")
    done = run("""
from tvm import autotvm
@autotvm.template("t")
def chosen(size):
    autotvm.get_config().define_knob("n", [1, 2, 3, 4, 5])
    return autotvm.get_config()["n"].val
with autotvm.apply_history_best("log"):
    print(chosen(1), chosen(2))
print(chosen(1))
""")
    assert done.stdout.split() == ["3", "1", "1"], done.stderr


def test_hints_are_taken_and_other_methods_say_that_they_are_not_covered(run):
    done = run("""
import numpy as np, tvm
from tvm import te
A = te.placeholder((4, 4))
B = te.compute((4, 4), lambda i, j: 2 * A[i, j])
s = te.create_schedule(B.op)
copy = s.cache_read(A, "local", [B])
s[copy].double_buffer()
s[copy].storage_align(s[copy].op.axis[0], 8, 1)
f = tvm.build(s.normalize(), [A, B])
a, b = tvm.nd.array(np.ones((4, 4), "float32")), tvm.nd.empty((4, 4))
f(a, b)
print(b.numpy().sum())
for owner, name in ((s, "create_group"), (s[B], "rolling_buffer"), (f, "type_key"), (a, "handle")):
    try:
        getattr(owner, name)
    except tvm.TVMError as error:
        print(error)
""")
    assert done.stdout.startswith("32.0\nSchedule.create_group is not covered"), done.stderr
    assert done.stdout.count("is not covered by refcomp.compat") == 4
