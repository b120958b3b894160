"""Seconds from starting a process to its first result, and that process's peak memory."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import models, peers
from benchmarks.timing import print_table

NAMES = ("resnet18", "minilm")


def first_result(runtime, name, path, cache):
    command = [sys.executable, "-m", __spec__.name, runtime, name, path]
    start = time.perf_counter()
    environment = os.environ | {"REFCOMP_CACHE_DIR": cache}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        kilobytes = int(child.stdout.readline())
        return time.perf_counter() - start, kilobytes / 1024


def measure(name):
    path = str(models.path(name))
    with tempfile.TemporaryDirectory() as cache:
        found = {
            "refcomp, empty cache": first_result("refcomp", name, path, cache),
            "TVM, untuned": first_result("tvm", name, path, cache),
        }
        for label, runtime in peers.RUNTIMES.items():
            runs = [first_result(runtime.__name__, name, path, cache) for _ in range(3)]
            found[label] = [statistics.median(column) for column in zip(*runs, strict=True)]
    return {label: f"{seconds:.2f} s, {size:.0f} MB" for label, (seconds, size) in found.items()}


def main():
    columns = [measure(name) for name in NAMES]
    print_table(["runtime", *NAMES], [[row, *(c[row] for c in columns)] for row in columns[0]])


def child(runtime, name, path):
    getattr(peers, runtime)(path, models.inputs(name))()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


if __name__ == "__main__":
    child(*sys.argv[1:]) if sys.argv[1:] else main()
