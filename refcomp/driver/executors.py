"""Where independent tasks run: in processes on this machine, or on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import LifoQueue
from threading import Thread
from typing import Any, TypeVar

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.runtime import host, system
from refcomp.runtime.workers import Worker

Task = TypeVar("Task")
Result = TypeVar("Result")

_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.5
_PATIENCE = "distributed.comm.timeouts.connect"  # Dask's own setting: 30 s by default


@dataclass(frozen=True)
class Cluster:
    """An executor, and how many tasks it runs at once.

    `await_worker` returns once there is a worker, and raises if none comes.
    """

    executor: Executor
    slots: int
    await_worker: Callable[[], None] = lambda: None

    def completed(
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Each result as its task ends. `tasks` is read as slots free up, so may be endless."""
        waiting = iter(tasks)
        running: set[Future[Result]] = set()
        while True:
            fresh = islice(waiting, self.slots - len(running))
            running |= {self.executor.submit(function, task) for task in fresh}
            if not running:
                return
            done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            if not done:
                self.await_worker()
            yield from (future.result() for future in done)


class _LocalExecutor(ThreadPoolExecutor):
    """Each thread only waits for a worker, so that leaving can kill the tasks in progress."""

    def __init__(self, jobs: int, environment: Mapping[str, str] | None) -> None:
        super().__init__(jobs)
        self._workers = [Worker(environment=environment) for _ in range(jobs)]
        self._idle: LifoQueue[Worker] = LifoQueue()  # the last one used is already warm
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._call, partial(function, *arguments, **keywords))

    def _call(self, task: Callable[[], Any]) -> Any:
        worker = self._idle.get()
        try:
            return worker.call(task)
        finally:
            self._idle.put(worker)

    def __exit__(self, *_: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        (ending := Thread(target=self.shutdown)).start()
        while ending.is_alive():  # a task that was only starting replaces the process killed
            for worker in self._workers:
                worker.kill()
            ending.join(0.05)
        for worker in self._workers:
            worker.close()


@contextmanager
def open_cluster(
    scheduler: str | None = None,
    jobs: int | None = None,
    environment: Mapping[str, str] | None = None,
    cpu: str | None = None,
) -> Iterator[Cluster]:
    """The Dask cluster at the address `scheduler`, or else `jobs` processes with `environment`.

    Given a `cpu`, only a cluster's workers that have it are used.
    Leaving the block abandons unfinished tasks. Dask runs a task again if its worker is lost.
    """
    if jobs is not None and jobs < 1:
        raise ArgumentError(f"the number of jobs must be at least 1, not {jobs}")
    if scheduler is None:
        jobs = jobs or system.usable_cpus()
        with _LocalExecutor(jobs, environment) as executor:
            yield Cluster(executor, jobs)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise UnsupportedError("a scheduler needs Dask: pip install 'refcomp[cluster]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"no Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        _await_worker(client, None)
        workers = None
        if cpu is not None:
            cpus = client.run(host.cpu)
            if not (workers := [address for address in cpus if cpus[address] == cpu]):
                raise ArgumentError(
                    f"no worker at {scheduler} has the CPU {cpu}; name theirs, "
                    f'as in the target "llvm -mcpu={min(cpus.values())}"'
                )
        slots = jobs or sum(client.nthreads(workers).values())
        yield Cluster(
            client.get_executor(pure=False, workers=workers),
            slots,
            partial(_await_worker, client, workers),
        )


def _await_worker(client: Any, workers: list[str] | None) -> None:
    """Wait for one of `workers`, or for any. A scheduler with none keeps its tasks for ever."""
    from dask import config, utils

    seconds, start = utils.parse_timedelta(config.get(_PATIENCE)), time.monotonic()
    while not client.nthreads(workers):
        if time.monotonic() > start + seconds:
            raise ArgumentError(
                f"the Dask scheduler at {client.scheduler.address} has had no worker for "
                f"{seconds:g} seconds; start one, or raise Dask's setting {_PATIENCE}"
            )
        time.sleep(_POLL_SECONDS)
