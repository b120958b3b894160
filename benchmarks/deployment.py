"""ResNet-18 as a package and as a shared library: its speed, and a new process's first result.

Then the first result of each job in `benchmarks.jobs`, from a package and with a warm cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import jobs, models, peers
from benchmarks.timing import THREADS, medians, print_table, require_close

NAME = "resnet18"
_STARTS = 5
# Whole programs, so that each pays for its own imports and no others.
_READ = "import sys, numpy; feeds = dict(numpy.load(sys.argv[2]))\n"
_PROGRAMS = {
    "refcomp": "import refcomp; refcomp.run(sys.argv[1], feeds)",
    "prepare": "from refcomp import backend; backend.prepare(sys.argv[1]).run(feeds)",
    "onnxruntime": (
        "import onnxruntime as ort; options = ort.SessionOptions()\n"
        f"options.intra_op_num_threads = {THREADS}\n"
        "ort.InferenceSession(sys.argv[1], options).run(None, feeds)"
    ),
}


def speeds(source, package, library, feeds):
    import refcomp as rc

    executor, function = rc.Package(package).executor(), rc.load_module(library)
    expected = peers.onnxruntime(source, feeds)()
    output = np.empty_like(expected)
    contenders = {
        "in process": peers.refcomp(source, feeds),
        "package": lambda: executor.run(**feeds) or executor.get_output(0),
        "shared library": lambda: function(*feeds.values(), output) or output,
    }
    for call in contenders.values():
        require_close(call(), expected)
    times = medians(contenders, seconds=2, turns=5)
    rows = [[k, f"{1e3 * t:.2f}", f"{t / times['in process']:.3f}"] for k, t in times.items()]
    print_table([NAME, "ms", "as a share of in process"], rows)


def first_result(program, path, inputs):
    script = f"{_READ}{_PROGRAMS[program]}\nprint(flush=True)"
    start = time.perf_counter()
    command = [sys.executable, "-c", script, path, inputs]
    # An installed package has its bytecode, whatever this shell says.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": inputs.parent}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        if not child.stdout.readline():
            raise RuntimeError(f"{program} gave no result")
        return time.perf_counter() - start


def median_starts(contenders, inputs):
    """Each is a program and its file. They take turns, and the first turn only warms the caches."""
    turns = [[first_result(*c, inputs) for c in contenders] for _ in range(1 + _STARTS)]
    return [statistics.median(column[1:]) for column in zip(*turns, strict=True)]


def starts(source, package, library, inputs):
    contenders = {
        "ONNX Runtime, from the .onnx file": ("onnxruntime", source),
        "package": ("refcomp", package),
        "shared library": ("refcomp", library),
    }
    times = median_starts(contenders.values(), inputs)
    rows = [
        [k, f"{1e3 * t:.0f}", f"{t / times[0]:.2f}"] for k, t in zip(contenders, times, strict=True)
    ]
    print_table(["first result of a new process", "ms", "as a share of ONNX Runtime's"], rows)


def job_starts(folder):
    import refcomp as rc

    rows, package, inputs = [], Path(folder, "job.tar"), Path(folder, "job.npz")
    for name, job in jobs.JOBS.items():
        source, feeds = str(models.path(name)), next(job())
        np.savez(inputs, **feeds)
        result = rc.run(rc.compile(source, package_path=package), feeds)
        expected = peers.onnxruntime_session(source).run(None, feeds)[0]
        jobs.require_within_noise(result.get_output(0), expected, source, feeds)
        contenders = [("onnxruntime", source), ("refcomp", package), ("prepare", source)]
        theirs, *ours = median_starts(contenders, inputs)
        rows.append([name, f"{theirs:.2f}", *(f"{t:.2f} ({t / theirs:.2f})" for t in ours)])
    print_table(["first result, s", "ONNX Runtime", "package", "warm cache"], rows)


def main():
    import refcomp as rc

    source, feeds = str(models.path(NAME)), models.inputs(NAME)
    model = rc.load(source, {name: array.shape for name, array in feeds.items()})
    with tempfile.TemporaryDirectory() as folder:
        package, library, inputs = (Path(folder, n) for n in ("net.tar", "net.so", "inputs.npz"))
        np.savez(inputs, **feeds)
        for path in (package, library):
            rc.compile(model, package_path=path)
        speeds(source, package, library, feeds)
        starts(source, package, library, inputs)
        job_starts(folder)


if __name__ == "__main__":
    main()
