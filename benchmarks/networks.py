"""Whole models, untuned, against ONNX Runtime and OpenVINO.

python -m benchmarks.networks [--batch N] [--avx2] [--chart FILE] [NAME ...]
"""

import argparse
import os
from pathlib import Path

import numpy as np

from benchmarks import chart, models, peers
from benchmarks.timing import THREADS, medians, print_table, require_close

LENGTHS = {"resnet18": 0, "resnet50": 0, "minilm": 128, "distilgpt2": 32, "minilm-int8": 128}


def require_agreement(name, feeds, result, expected):
    """One last bit can change a code, so a quantised model is held to what quantising costs it."""
    if name not in models.UNQUANTISED:
        return f"{require_close(result, expected):.0e}"
    unquantised = peers.onnxruntime(str(models.path(models.UNQUANTISED[name])), feeds)()
    error, noise = (np.linalg.norm(x - expected) for x in (result, unquantised))
    if not error < noise:
        raise AssertionError(
            f"the results differ by {error / noise:.2f} times the float model's error"
        )
    return f"{error / noise:.2f} of the float model's"


def measure(name, batch, target):
    path, feeds = str(models.path(name)), models.inputs(name, batch, LENGTHS.get(name, 128))
    calls = {
        "refcomp": peers.refcomp(path, feeds, target),
        "ONNX Runtime": peers.onnxruntime(path, feeds),
        "OpenVINO": peers.openvino(path, feeds),
    }
    error = require_agreement(name, feeds, calls["refcomp"](), calls["ONNX Runtime"]())
    return medians(calls, seconds=2.0), error


def main(arguments=()):
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=LENGTHS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--avx2", action="store_true", help="ONNX Runtime cannot be limited")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args(arguments)
    if options.avx2:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # for OpenVINO
    target = "numba -mcpu=haswell" if options.avx2 else "numba"
    found = {name: measure(name, options.batch, target) for name in options.names}

    rows = []
    for name, (times, error) in found.items():
        ours, *others = times.values()
        ratios = [f"{1e3 * seconds:.1f} ({seconds / ours:.2f})" for seconds in others]
        rows.append([name, f"{1e3 * ours:.1f}", *ratios, error])
    print(f"batch {options.batch}, {THREADS} threads, {target}\n")
    print_table(["model", "refcomp, ms", "ONNX Runtime", "OpenVINO", "error"], rows)
    if options.chart:
        options.chart.write_text(chart.bars({name: times for name, (times, _) in found.items()}))


if __name__ == "__main__":
    main(None)
