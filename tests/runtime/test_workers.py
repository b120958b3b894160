import operator
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pytest

from refcomp.runtime.processes import Process, WorkerError
from refcomp.runtime.workers import Worker, WorkerCrash, WorkerTimeout, kept_worker


@pytest.fixture
def worker():
    with Worker(setup=partial(os.chdir, "/"), memory=2**28) as worker:
        yield worker


def test_calls_share_one_other_process(worker):
    assert worker.call(os.getpid) == worker.call(os.getpid) != os.getpid()


def test_a_crash_costs_one_call_and_the_next_process_is_set_up_again(worker):
    with pytest.raises(WorkerCrash, match="SIGSEGV"):
        worker.call(signal.raise_signal, signal.SIGSEGV)
    assert worker.call(os.getcwd) == "/"


def test_a_crash_comes_with_what_the_process_printed(worker):
    worker.call(os.write, 2, b"earlier")
    with pytest.raises(WorkerCrash, match="status 1") as caught:
        worker.call(sys.exit, "last words")
    assert caught.value.output == "last words"


def test_a_hang_costs_one_call(worker):
    with pytest.raises(WorkerTimeout):
        worker.call(time.sleep, 1000, seconds=0.1)
    assert worker.call(operator.add, 1, 2) == 3


def test_memory_is_limited(worker):
    with pytest.raises(WorkerError, match="MemoryError"):
        worker.call(bytearray, 2**29)


def test_an_exception_leaves_the_process_running(worker):
    before = worker.call(os.getpid)
    with pytest.raises(WorkerError, match="ZeroDivisionError"):
        worker.call(operator.truediv, 1, 0)
    assert worker.call(os.getpid) == before


def test_a_kept_worker_lasts_until_the_key_changes():
    first = kept_worker("a", Worker)
    assert kept_worker("a", Worker) is first
    assert kept_worker("b", Worker) is not first


def test_an_unguarded_main_script_runs_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from refcomp.runtime.workers import Worker\n"
        "open('log', 'a').write('ran ')\n"
        "print(Worker().call(abs, -3))\n"
    )
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert (printed, (tmp_path / "log").read_text()) == ("3\n", "ran ")


def test_a_hung_worker_and_its_children_die_with_their_parent(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    code = (
        "import os; from refcomp.runtime.workers import Worker\n"
        "Worker().call(os.system, '(echo up; sleep 200) > fifo')"
    )
    # A blocking open would have no time limit.
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as fifo:

        def next_bytes():
            return fifo.read(8) if select.select([fifo], [], [], 60)[0] else None

        with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as parent:
            greeting = next_bytes()
            parent.kill()
        assert (greeting, parent.returncode) == (b"up\n", -signal.SIGKILL)
        assert next_bytes() == b"", "the fifo still has a writer"


def test_what_python_prints_as_it_starts_and_what_a_call_prints_are_not_answers(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('a banner', end='', flush=True)")
    with Worker(environment={"PYTHONPATH": str(tmp_path)}) as worker:
        assert worker.call(os.write, 1, b"12345678") == 8
        assert worker.call(os.read, 0, 1) == b""


def test_large_calls_can_be_submitted_before_any_is_answered():
    with closing(Process(None, {})) as process:
        answers = [process.submit(bytes.upper, letter * 2**20) for letter in (b"a", b"b", b"c")]
        assert [set(answer.result()) for answer in answers] == [{65}, {66}, {67}]


def test_a_worker_without_the_calls_of_linux_serves_and_ends_with_its_pipe(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, subprocess, tempfile\n"
        "sys.platform = 'other'\n"
        "sys.modules.update(fcntl=None, resource=None)"
    )
    process = Process(2**28, {"PYTHONPATH": str(tmp_path)})
    assert process.submit(abs, -3).result() == 3
    hung, popen = process.submit(time.sleep, 1000), process.popen
    with pytest.warns(ResourceWarning):
        del process
    assert isinstance(hung.exception(60), EOFError) and popen.wait() == -signal.SIGKILL
