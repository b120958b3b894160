"""Kernels on the OpenCL device beside CLBlast, and two models beside the target numba.

CLBlast is Debian's libclblast1, called through its C interface with the parameters that it ships.
"""

import argparse
import ctypes
import ctypes.util
import tempfile
from pathlib import Path

import numpy as np
import pyopencl.array

import refcomp as rc
from benchmarks import models
from benchmarks.timing import medians, print_table, require_close
from refcomp import kernels, te

# From clblast_c.h.
ROW_MAJOR, AS_IT_IS, TRANSPOSED, CROSS_CORRELATION = 101, 111, 112, 151


def clblast(routine, queue, *arguments):
    """An int is a size, and a tuple holds enums. An array brings its offset."""
    words = []
    for argument in arguments:
        if isinstance(argument, pyopencl.array.Array):
            words += [ctypes.c_void_p(argument.data.int_ptr), ctypes.c_size_t(0)]
        elif isinstance(argument, tuple):
            words += map(ctypes.c_int, argument)
        else:
            words.append(
                (ctypes.c_float if isinstance(argument, float) else ctypes.c_size_t)(argument)
            )
    function = ctypes.CDLL(ctypes.util.find_library("clblast") or "clblast")[f"CLBlastS{routine}"]

    def call():
        if status := function(*words, ctypes.byref(ctypes.c_void_p(queue.int_ptr)), None):
            raise RuntimeError(f"CLBlast's {routine} gave the status {status}")
        queue.finish()

    return call


def product(m, n, k, is_dense=False):
    layout = ROW_MAJOR, AS_IT_IS, TRANSPOSED if is_dense else AS_IT_IS
    right = (n, k) if is_dense else (k, n)
    return (
        kernels.dense if is_dense else kernels.matmul,
        [(m, k), right],
        lambda q, a, b, c: clblast("gemm", q, layout, m, n, k, 1.0, a, k, b, right[1], 0.0, c, n),
    )


def convolution(channels, size):
    # The kernel's height and width, and then the padding, the stride and the dilation along each.
    geometry = (CROSS_CORRELATION,), channels, size, size, 3, 3, *[1] * 6, channels, 1
    return (
        lambda x, w: kernels.conv2d(x, w, padding=1),
        [(1, channels, size, size), (channels, channels, 3, 3)],
        lambda q, *arrays: clblast("convgemm", q, *geometry, *arrays),
    )


def matrix_by_vector(n):
    layout = ROW_MAJOR, AS_IT_IS
    return (
        kernels.matmul,
        [(n, n), (n,)],
        lambda q, a, x, y: clblast("gemv", q, layout, n, n, 1.0, a, n, x, 1, 0.0, y, 1),
    )


CASES = {
    "matmul 1024": product(1024, 1024, 1024),
    "dense 128 x 384 -> 1536": product(128, 1536, 384, is_dense=True),
    "conv 3x3, 128 x 28 x 28": convolution(128, 28),
    "matrix by vector 4096": matrix_by_vector(4096),
}


def kernel_row(label, trials):
    define, shapes, peer = CASES[label]
    queue, random = rc.opencl_queue(), np.random.default_rng(0)
    output = define(*(inputs := [te.placeholder(shape) for shape in shapes]))
    values = [random.standard_normal(shape, np.float32) for shape in shapes]
    expected = rc.evaluate(output, dict(zip(inputs, values, strict=True)))
    arrays = [pyopencl.array.to_device(queue, array) for array in (*values, 0 * expected)]

    def ours(records):
        schedule = rc.auto_schedule(output, "opencl", tuning_records=records)
        module = rc.build(schedule, [*inputs, output], "opencl")
        return lambda: module(*arrays)

    with tempfile.TemporaryDirectory() as folder:
        records = rc.tune(output, "opencl", Path(folder, "records.jsonl"), trials=trials)
        contenders = {"default": ours(None), "tuned": ours(records), "peer": peer(queue, *arrays)}
    for call in contenders.values():
        arrays[-1].set(0 * expected)
        call()
        require_close(arrays[-1].get(), expected)
    times = medians(contenders, turns=3)
    return (
        label,
        *(f"{1e3 * t:.2f}" for t in times.values()),
        f"{times['peer'] / times['tuned']:.2f}",
    )


def model_row(name, length):
    feeds = models.inputs(name, 1, length)
    prepared = {t: rc.backend.prepare(models.path(name), target=t) for t in ("opencl", "numba")}
    require_close(*(each.run(feeds)[0] for each in prepared.values()))
    times = medians({t: lambda t=t: prepared[t].run(feeds) for t in prepared}, turns=3)
    return name, *(f"{1e3 * seconds:.1f}" for seconds in times.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30, help="of the tuner, for each kernel")
    trials, device = parser.parse_args().trials, rc.opencl_queue().device.name
    header = [device, "refcomp, ms", "tuned, ms", "CLBlast, ms", "CLBlast / tuned"]
    print_table(header, [kernel_row(label, trials) for label in CASES])
    rows = [model_row("resnet18", 0), model_row("minilm", 128)]
    print_table([device, "opencl, ms", "numba, ms"], rows)


if __name__ == "__main__":
    main()
