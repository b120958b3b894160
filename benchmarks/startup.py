"""Seconds from starting a process to its first result, and that process's peak memory.

python -m benchmarks.startup [--against PATH_OR_REVISION] [--runs N] [NAME ...]

With `--against`, only the cold start is measured: of this checkout and of another, in turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import models, peers
from benchmarks.timing import print_table, require_close

NAMES = ("resnet18", "minilm", "efficientnet")
HERE = Path(__file__).resolve().parents[1]


class Start(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float  # with those of its workers

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def first_result(runtime, name, cache, checkout=HERE):
    """What one new process took, and its result."""
    settings = {"REFCOMP_CACHE_DIR": cache, "PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.npy")
        arguments = [runtime, name, models.path(name), checkout, result]
        code = f"import sys; from {__spec__.name} import child; child(*sys.argv[1:])"
        before, start = sum(os.times()[2:4]), time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", code, *arguments],
            cwd=HERE,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
        ) as process:
            kilobytes = int(process.stdout.readline())
            seconds = time.perf_counter() - start
        return Start(seconds, kilobytes / 1024, sum(os.times()[2:4]) - before), np.load(result)


def child(runtime, name, path, checkout, result):
    sys.path.insert(0, checkout)
    feeds = models.inputs(name)
    fixed = {"shape_dict": {port: array.shape for port, array in feeds.items()}}
    output = getattr(peers, runtime)(path, feeds, **fixed if runtime == "refcomp" else {})()
    status = Path("/proc/self/status").read_text()  # `getrusage` would count the parent's memory
    print(status.partition("VmHWM:")[2].split()[0], flush=True)
    if runtime == "refcomp" and not Path(sys.modules[runtime].__file__).is_relative_to(checkout):
        sys.exit(f"refcomp was not imported from {checkout}")
    np.save(result, output)


def median(starts):
    return Start(*map(statistics.median, zip(*starts, strict=True)))


def beside_peers(names, runs):
    def measure(name):
        with tempfile.TemporaryDirectory() as cache:
            found = {
                "refcomp, empty cache": first_result("refcomp", name, cache)[0],
                "TVM, untuned": first_result("tvm", name, cache)[0],
            }
            for label, runtime in peers.RUNTIMES.items():
                starts = [first_result(runtime.__name__, name, cache)[0] for _ in range(runs)]
                found[label] = median(starts)
        return found

    columns = [measure(name) for name in names]
    print_table(["runtime", *names], [[row, *(c[row] for c in columns)] for row in columns[0]])


def beside_checkout(names, runs, other, label):
    for checkout in (HERE, other):  # or the first run would also compile Python to bytecode
        packages = [checkout / name for name in ("refcomp", "lowering", "kernels")]
        subprocess.run([sys.executable, "-m", "compileall", "-q", *packages], check=True)
    rows = []
    for name in names:
        starts, results = {HERE: [], other: []}, []
        for checkout in [HERE, other] * runs:
            with tempfile.TemporaryDirectory() as cache:
                start, result = first_result("refcomp", name, cache, checkout)
            starts[checkout].append(start)
            results.append(result)
            require_close(result, results[0])
        ours, theirs = median(starts[HERE]), median(starts[other])
        cells = [f"{start}, {start.cpu_seconds:.1f} s of CPU" for start in (ours, theirs)]
        rows.append([name, *cells, f"{theirs.seconds / ours.seconds:.2f}"])
    print_table(["empty cache", "this checkout", label, "times as fast"], rows)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--against", help="the path of another checkout, or a git revision")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if not (other := options.against):
        return beside_peers(options.names, options.runs)
    if Path(other, "refcomp").is_dir():
        return beside_checkout(options.names, options.runs, Path(other).resolve(), other)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", "--end-of-options", other], cwd=HERE)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return beside_checkout(options.names, options.runs, Path(folder).resolve(), other)


if __name__ == "__main__":
    main()
