"""ResNet-18 on the oracle and on `onnx.reference`: time and peak memory, a process each."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from threadpoolctl import threadpool_limits

from benchmarks import models, peers
from benchmarks.timing import THREADS, medians, print_table, require_close


def _oracle(path, feeds):
    return peers.refcomp(path, feeds, target="numpy")


def _reference(path, feeds):
    import onnx
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(onnx.load(path))
    return lambda: evaluator.run(None, feeds)[0]


def _measure(evaluator, path):
    run = evaluator(path, models.inputs("resnet18"))
    with threadpool_limits(THREADS):
        seconds = medians({"run": run}, turns=1)["run"]
    # Linux counts this in KiB.
    return run(), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    path = models.path("resnet18")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, theirs = pool.map(_measure, (_oracle, _reference), (path, path))
    require_close(ours[0], theirs[0])
    rows = [
        [name, f"{seconds * 1e3:.0f}", f"{seconds / theirs[1]:.2f}", f"{memory / 1e6:.0f}"]
        for name, (_, seconds, memory) in (("the oracle", ours), ("onnx.reference", theirs))
    ]
    print_table(["ResNet-18, batch 1", "time, ms", "ratio", "peak memory, MB"], rows)


if __name__ == "__main__":
    main()
