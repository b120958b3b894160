import operator
import os
import select
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import count, islice

import pytest

from refcomp.driver.executors import open_cluster
from refcomp.driver.workers import Worker, WorkerCrash, WorkerError, WorkerTimeout, kept_worker
from refcomp.errors import ArgumentError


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
        "from refcomp.driver.workers import Worker\n"
        "open('log', 'a').write('ran ')\n"
        "print(Worker().call(abs, -3))\n"
    )
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert (printed, (tmp_path / "log").read_text()) == ("3\n", "ran ")


def test_a_hung_worker_and_its_children_die_with_their_parent(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    code = (
        "import os; from refcomp.driver.workers import Worker\n"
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


def test_a_cluster_reads_endless_tasks_lazily():
    with open_cluster(jobs=1) as cluster:
        assert list(islice(cluster.completed(operator.neg, count()), 3)) == [0, -1, -2]


def test_leaving_a_cluster_ends_the_tasks_in_progress():
    with open_cluster(jobs=1) as cluster:
        process = cluster.executor.submit(os.getpid).result()
        cluster.executor.submit(time.sleep, 1000)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


def test_leaving_a_cluster_ends_a_task_that_had_no_process_yet(monkeypatch):
    start = Worker.start
    monkeypatch.setattr(Worker, "start", lambda worker: time.sleep(0.3) or start(worker))
    with open_cluster(jobs=1) as cluster:
        task = cluster.executor.submit(time.sleep, 60)
        while not task.running():
            time.sleep(0.001)
    assert isinstance(task.exception(), WorkerCrash)


def test_a_cluster_needs_a_job():
    with pytest.raises(ArgumentError, match="at least 1"), open_cluster(jobs=0):
        pass
