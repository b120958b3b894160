"""Matrix products under `auto_schedule`, against NumPy's OpenBLAS."""

from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import refcomp as rc
from benchmarks.timing import THREADS, medians, print_table, require_close
from refcomp import te

SHAPES = {
    "square": [((n, n), (n, n)) for n in (128, 256, 512, 1024, 2048)],
    "odd": [((1000, 777), (777, 513)), ((257, 1023), (1023, 255)), ((97, 101), (101, 103))],
    "skinny": [
        ((16, 1024), (1024, 4096)),
        ((4096, 1024), (1024, 16)),
        ((64, 8192), (8192, 64)),
        ((2048, 32), (32, 2048)),
    ],
    "batched": [((12, 128, 64), (12, 64, 128)), ((8, 300, 200), (8, 200, 300))],
    "vector": [((4096, 4096), (4096,)), ((4096,), (4096, 4096)), ((1000, 500), (500,))],
}


def measure(left, right):
    A, B = te.placeholder(left, name="A"), te.placeholder(right, name="B")
    C = rc.kernels.matmul(A, B)
    product = rc.build(rc.auto_schedule(C), [A, B, C])
    rng = np.random.default_rng(0)
    a, b = rng.random(left, np.float32), rng.random(right, np.float32)
    expected = a @ b
    c = np.empty_like(expected)
    product(a, b, c)
    require_close(c, expected)
    times = medians({"refcomp": lambda: product(a, b, c), "OpenBLAS": lambda: np.matmul(a, b, c)})
    return {name: 2e-9 * c.size * left[-1] / seconds for name, seconds in times.items()}


def main():
    with threadpool_limits(THREADS):
        print(*(f"{i['internal_api']} for {i.get('architecture')}\n" for i in threadpool_info()))
        rates = {(kind, *pair): measure(*pair) for kind in SHAPES for pair in SHAPES[kind]}
    ratios = {case: rate["refcomp"] / rate["OpenBLAS"] for case, rate in rates.items()}
    rows = [
        [kind, f"{a} @ {b}", *map(round, rates[kind, a, b].values()), f"{ratio:.2f}"]
        for (kind, a, b), ratio in ratios.items()
    ]
    rows.append(["geometric mean", "", "", "", f"{geometric_mean(ratios.values()):.2f}"])
    print_table(["kind", "shapes", "refcomp, GFLOP/s", "OpenBLAS, GFLOP/s", "ratio"], rows)


if __name__ == "__main__":
    main()
