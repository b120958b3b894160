"""The calls on processes that differ by operating system.

Only Linux has them all. Elsewhere a worker has no limit on its memory, and on Windows the
processes that it started outlive it.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any


def apart(lifeline: int) -> dict[str, Any]:
    """Options of `Popen` for a group of processes that the terminal's Ctrl-C does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0, "pass_fds": (lifeline,)}


def kill_group(leader: int) -> None:
    """End a process that was started `apart`, and all that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)  # which is TerminateProcess there
        else:
            os.killpg(leader, signal.SIGKILL)


def confine(lifeline: int, memory: int) -> None:
    """Let this process allocate `memory` bytes, or any if that is 0, and end with its parent.

    The parent holds the other end of the pipe `lifeline`. When that closes, the kernel sends this
    whole group a fatal SIGIO, even while native code holds the GIL and no thread could act.
    """
    if sys.platform != "linux":
        return
    import fcntl
    import resource

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if memory:
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = memory if ceiling == resource.RLIM_INFINITY else min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
