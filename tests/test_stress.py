"""A whole model under hard conditions. `runtime/` and `lowering/codegen/` have a kernel's."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import refcomp as rc
from tests.graph.text import parse

TEXT = """g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, -4}> {
    p = MatMul(x, w) r = Relu(p) q = MatMul(r, w) y = Add(q, x)
}"""
W = np.float32([[1, 2], [3, -4]])


def rows(count):
    return np.arange(2 * count, dtype="float32").reshape(count, 2) % 7


def expected(x):
    return (np.maximum(x @ W, 0) @ W + x).tolist()


@pytest.fixture(scope="module")
def prepared():
    return rc.backend.prepare(parse(TEXT))


@pytest.fixture(scope="module")
def package():
    return rc.compile(rc.load(parse(TEXT), {"x": (6, 2)}))


def command(folder, *words, environment=None, **options):
    onnx.save(parse(TEXT.replace("[n, 2]", "[6, 2]")), folder / "mon modèle.onnx")
    return subprocess.run(
        [sys.executable, "-m", "refcomp", *words],
        **{"cwd": folder, "capture_output": True, "text": True, **options},
        env={k: v for k, v in (os.environ | (environment or {})).items() if v is not None},
    )


def test_threads_share_one_model_at_several_shapes(prepared):
    inputs = [rows(count) for count in (6, 7, 40_000) * 8]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda x: prepared.run([x])[0].tolist(), inputs)
    assert list(results) == [expected(x) for x in inputs]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_after_use_runs_and_compiles(prepared, package):
    def child():
        for x in (rows(40_000), rows(3)):
            assert prepared.run([x])[0].tolist() == expected(x)
        assert rc.run(package, {"x": rows(6)}).outputs["y"].tolist() == expected(rows(6))

    prepared.run([rows(40_000)]), rc.run(package)
    (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.parametrize(
    "x",
    [rows(12)[::2], rows(6)[::-1], np.asfortranarray(rows(6)), rows(6).astype(">f4")],
    ids=["strided", "reversed", "Fortran", "big-endian"],
)
def test_a_model_takes_an_input_in_any_layout(x, prepared, package):
    assert prepared.run([x])[0].tolist() == expected(x)
    assert rc.run(package, {"x": x}).outputs["y"].tolist() == expected(x)


def test_ten_thousand_calls_keep_no_memory(prepared, package):
    x, executor = rows(6), package.executor()

    def call(times):
        for _ in range(times):
            prepared.run([x]), executor.run(x=x), executor.get_output(0)

    tracemalloc.start()
    call(3000)  # which fills Python's own lists of free objects
    before = tracemalloc.get_traced_memory()[0]
    call(10_000)
    kept = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert kept < 10_000


def test_paths_may_have_spaces_and_accents(tmp_path):
    (folder := tmp_path / "mes modèles").mkdir()
    environment = {"REFCOMP_CACHE_DIR": str(folder / "la cachette à noyaux"), "TMPDIR": str(folder)}
    for words in (
        ["compile", "mon modèle.onnx", "-o", "le paquet é.tar"],
        ["run", "le paquet é.tar", "-o", "résultat à.npz", "--validate", "mon modèle.onnx"],
        ["explain", "mon modèle.onnx", "-o", "la page é.html", "--no-measure"],
    ):
        done = command(folder, *words, environment=environment)
        assert done.returncode == 0, done.stderr
        assert (folder / words[3]).exists()


def test_a_home_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "home").touch()  # not even root can make a folder in a file
    unset = dict.fromkeys(("REFCOMP_CACHE_DIR", "XDG_CACHE_HOME"))
    environment = {"HOME": str(tmp_path / "home"), **unset}
    done = command(tmp_path, "check", "mon modèle.onnx", environment=environment)
    assert done.returncode == 0 and "agrees with the oracle" in done.stdout


def test_a_full_disk_gives_one_message_and_keeps_the_old_file(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (tmp_path / "net.tar").write_text("old")
    environment = {"REFCOMP_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    words = "compile", "mon modèle.onnx", "-o", "net.tar"
    done = command(tmp_path, *words, environment=environment, preexec_fn=limit)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "net.tar" in done.stderr
    assert (tmp_path / "net.tar").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} <= {"net.tar", "mon modèle.onnx", "cache"}


def test_ctrl_c_ends_a_campaign_without_a_traceback(tmp_path):
    words = "conform", "--backend", "numpy", "--ops", "Abs", "--sources", "nodes", "--minutes", "5"
    journal, deadline = tmp_path / "conform" / "journal.jsonl", time.monotonic() + 120
    with subprocess.Popen(
        [sys.executable, "-m", "refcomp", *words],
        **{"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while time.monotonic() < deadline and not (
            journal.exists() and "pass" in journal.read_text()
        ):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130 and '"pass"' in journal.read_text()
