import operator
import os
import time
from itertools import count, islice

import pytest

from refcomp.driver.executors import open_cluster
from refcomp.errors import ArgumentError
from refcomp.runtime.workers import Worker, WorkerCrash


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


@pytest.mark.peers
def test_a_scheduler_without_workers_is_given_up():
    import dask
    from distributed import LocalCluster

    with (
        LocalCluster(
            n_workers=1, host="127.0.0.1", processes=False, protocol="tcp", dashboard_address=None
        ) as dask_cluster,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
    ):
        address = dask_cluster.scheduler_address
        with open_cluster(address) as cluster, pytest.raises(ArgumentError, match="no worker"):
            dask_cluster.scale(0)
            list(cluster.completed(time.sleep, [0.1] * 600))
        with pytest.raises(ArgumentError, match="no worker for 1 seconds"), open_cluster(address):
            pass
