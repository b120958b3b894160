"""Another interpreter that calls functions for this one: both ends of the pipes between them.

`multiprocessing` would either fork a process that has threads or run the user's main script again,
so this starts a fresh interpreter. Functions travel by name, and must be importable.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, BinaryIO, TypeVar

from refcomp.errors import RefcompError
from refcomp.runtime import system

Result = TypeVar("Result")

_OUTPUT_KEPT = 2000
_GREETING = b"refcomp is listening\n"  # what comes before it was printed as Python started
_BOOTSTRAP = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; "
    "serve(*map(int, sys.argv[1:3]))"
)


class WorkerError(RefcompError):
    """A call failed in a worker. `output` is its traceback, or the end of what it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Process:
    """Serves calls in the order in which they are submitted. It ends when this process does.

    `memory` limits the bytes that it may allocate. `environment` adds to this process's.
    """

    def __init__(self, memory: int | None, environment: Mapping[str, str]) -> None:
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        (requests, self._requests), (answers, replies) = _pipe(), _pipe()
        lifeline, self._lifeline = _pipe()
        with requests, replies, lifeline:
            settings = [str(lifeline.fileno()), str(memory or 0), *map(os.path.abspath, sys.path)]
            self.popen = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *settings],
                stdin=requests,
                stdout=replies,
                stderr=self._output,
                env={**os.environ, **environment},
                **system.apart(lifeline.fileno()),
            )
        # A thread reads the answers, since not every system can wait on a pipe for a set time.
        self._expected: SimpleQueue[Future[Any] | None] = SimpleQueue()
        self._stop_reading = weakref.finalize(self, self._expected.put, None)
        threading.Thread(target=_read, args=(answers, self._expected), daemon=True).start()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """`function(*arguments)`, to come. If the process ends first, that raises EOFError.

        A `RefcompError` is raised as it is, others as `WorkerError`. One thread at a time may call.
        """
        request = pickle.dumps((function, arguments))
        with suppress(OSError):  # then no reply comes either
            _send(self._requests, request)
        answer: Future[Result] = Future()
        self._expected.put(answer)
        return answer

    def last_output(self) -> str:
        """What it has printed since `forget_output`. Of a long text, only the start and the end."""
        half, size = _OUTPUT_KEPT // 2, self._output.seek(0, os.SEEK_END)
        self._output.seek(0)
        start = self._output.read(half)  # the cause of a crash comes before its backtrace
        gap = b"\n" * (self._output.seek(max(len(start), size - half)) > half)
        return (start + gap + self._output.read(half)).decode(errors="replace").strip()

    def forget_output(self) -> None:
        self._output.seek(0)
        self._output.truncate()

    def kill(self) -> None:
        """End it and all that it started. Any thread may; the calls in progress fail."""
        system.kill_group(self.popen.pid)

    def close(self) -> None:
        """End it, and release what it held."""
        self.kill()
        self.popen.wait()
        self._stop_reading()
        for file in (self._requests, self._lifeline, self._output):
            with suppress(OSError):  # a request may be left unsent
                file.close()


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


def _send(pipe: BinaryIO, message: bytes) -> None:
    pipe.writelines([len(message).to_bytes(8), message])
    pipe.flush()


def _receive(pipe: BinaryIO) -> bytes:
    size = int.from_bytes(pipe.read(8))
    if not size or len(message := pipe.read(size)) < size:
        raise EOFError
    return message


def _read(answers: BinaryIO, expected: SimpleQueue[Future[Any] | None]) -> None:
    with answers:
        any(line.endswith(_GREETING) for line in answers)
        while answer := expected.get():
            try:
                error, result = pickle.loads(_receive(answers))
            except Exception as failure:
                error = failure
            if error is None:
                answer.set_result(result)
            else:
                answer.set_exception(error)


def serve(lifeline: int, memory: int) -> None:
    """The main loop of the other process."""
    # The pipes move aside, so that a call can print, and a child of it cannot hide a crash.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    replies.write(_GREETING)
    waiting: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                waiting.put(_receive(requests))
        finally:  # the parent has gone, or a request does not fit in memory
            system.kill_group(os.getpid())

    system.confine(lifeline, memory)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        _send(replies, _reply(waiting.get()))


def _reply(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return pickle.dumps((None, function(*arguments)))
    except RefcompError as error:
        return pickle.dumps((error, None))
    except Exception as error:  # as text: the parent may be unable to import its class
        message = f"{type(error).__name__}: {error}"
        return pickle.dumps((WorkerError(message, traceback.format_exc()), None))
