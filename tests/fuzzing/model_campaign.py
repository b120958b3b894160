"""The long campaign of random models: each is compiled with all passes, and checked."""

import argparse
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import refcomp as rc
from refcomp.checking.models import ModelChecker
from tests.fuzzing.models import random_model


def try_model(seed, size_count=1, target="numba"):
    """A report for each of the model's first sizes. Every eighth model is compiled `strict`."""
    model = random_model(seed)
    checker = ModelChecker(rc.load(model.proto).network, target, strict=seed % 8 == 7)
    feeds = (model.inputs(model.sizes(number)) for number in range(size_count))
    reports = [checker.check(inputs, is_timed=False) for inputs in feeds]
    assert checker.plans <= 1, f"these sizes took {checker.plans} plans"
    return reports


def save_failure(seed, size_count, folder):
    """Files for `refcomp check SEED.onnx -i SEED-0.npz`."""
    model = random_model(seed)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model.proto, folder / f"{seed}.onnx")
    for number in range(size_count):
        np.savez(folder / f"{seed}-{number}.npz", **model.inputs(model.sizes(number)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", default=2000, help="the seed after the last")
    parser.add_argument("--sizes", type=int, default=3, help="how many sizes to run each model at")
    parser.add_argument("--target", default="numba")
    parser.add_argument("--failures", type=Path, default=Path("build/model-failures"))
    options = parser.parse_args()
    counts, began = Counter(), time.monotonic()
    for seed in range(options.first, options.stop):
        counts["models"] += 1
        try:
            reports = try_model(seed, options.sizes, options.target)
        except Exception:
            counts["failures"] += 1
            print(f"seed {seed}, {random_model(seed).description}", flush=True)
            print(traceback.format_exc(limit=-3), flush=True)
            save_failure(seed, options.sizes, options.failures)
            continue
        counts["kernels"] += sum(report.kernels for report in reports)
        counts["models with an undecided output"] += any(report.undecided for report in reports)
        counts.update({f"changed by {name}" for report in reports for name in report.passes})
        if seed % 50 == 49:
            print(f"seed {seed}: {counts['failures']} failures so far", flush=True)
    print(*(f"{count:7} {name}" for name, count in counts.items()), sep="\n")
    print(f"{counts['failures']} failures in {time.monotonic() - began:.0f} s")
    return bool(counts["failures"])


if __name__ == "__main__":
    sys.exit(main())
