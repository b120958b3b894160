"""Compiling many sources at once.

Numba holds the GIL and llvmlite a lock of its own, so the work is spread over processes. Each is
a new interpreter that runs this module, not the user's script, and speaks a line of JSON for each
job. This process compiles too, and takes back the job of a worker that dies.
"""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import astuple
from queue import SimpleQueue

from refcomp.lowering.codegen.source import Source
from refcomp.lowering.target import Target
from refcomp.runtime import host

_TEXT_FOR_A_WORKER = 12_000  # characters of source that take as long as starting a process
_MOST_WORKERS = 7


def compile_all(jobs: Mapping[str, Source], target: Target) -> Iterator[tuple[str, bytes]]:
    """Each symbol in `jobs` with its object code, in the order in which they are finished."""
    waiting = deque(sorted(jobs, key=lambda symbol: -len(jobs[symbol].text)))
    finished: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
    worth = sum(len(source.text) for source in jobs.values()) // _TEXT_FOR_A_WORKER
    with ExitStack() as stack:
        for _ in range(min(worth, len(jobs) - 1, host.thread_count() - 1, _MOST_WORKERS)):
            with suppress(OSError):  # no process to be had: this one does the work
                worker = stack.enter_context(_start())
                arguments = worker, jobs, target, waiting, finished
                feeder = threading.Thread(target=_feed, args=arguments, daemon=True)
                feeder.start()
                stack.callback(feeder.join)
                stack.callback(worker.kill)
        for _ in jobs:
            symbol = _take(waiting) if finished.empty() else None
            symbol, code = (symbol, b"") if symbol else finished.get()
            yield symbol, code or _compile(jobs[symbol], symbol, target)


def _take(waiting: deque[str]) -> str | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _compile(source: Source, symbol: str, target: Target) -> bytes:
    from refcomp.lowering.codegen.native import emit

    return emit(source, symbol, target)


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def _feed(
    worker: "subprocess.Popen[bytes]",
    jobs: Mapping[str, Source],
    target: Target,
    waiting: deque[str],
    finished: SimpleQueue[tuple[str, bytes]],
) -> None:
    assert worker.stdin and worker.stdout
    alive = worker.stdout.readline() == b"ready\n"
    while alive and (symbol := _take(waiting)):
        code = b""
        with suppress(OSError, ValueError):
            job = astuple(jobs[symbol]), symbol, astuple(target)
            worker.stdin.write(json.dumps(job).encode() + b"\n")
            worker.stdin.flush()
            code = bytes.fromhex(json.loads(worker.stdout.readline()))
        finished.put((symbol, code))
        alive = bool(code)
    with suppress(OSError):
        worker.stdin.close()


def _serve() -> None:
    from refcomp.lowering.codegen.native import emit

    print("ready", flush=True)
    for line in sys.stdin:
        source, symbol, (kind, cpu, features, triple) = json.loads(line)
        code = emit(Source(*source), symbol, Target(kind, cpu, tuple(features), triple))
        print(json.dumps(code.hex()), flush=True)


if __name__ == "__main__":
    _serve()
