"""Every figure in the docs. Each benchmark has a process of its own, and runs alone."""

import os
import subprocess
import sys

# The threads, and then the module with its arguments.
RUNS = [
    (2, "jobs"),
    (2, "networks --chart docs/images/models.svg"),
    (1, "networks"),
    (2, "networks --batch 8"),
    (2, "networks --avx2"),
    (2, "networks resnet50-qdq minilm-fused"),
    (2, "decoding"),
    (1, "authors --open --backward"),
    (2, "authors --open --backward"),
    *((2, name) for name in ("matmul", "operators", "ladder", "startup", "tuning", "overheads")),
    (2, "startup --against 191f219"),  # the first release
    *((2, name) for name in ("oracle", "deployment", "math_accuracy", "seeded_bugs")),
    (2, "planted_faults"),
    (2, "opencl --trials 10"),
]

# A forced kernel for another CPU would slow the peer down.
environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
for threads, command in RUNS:
    print(f"## {command}, REFCOMP_NUM_THREADS={threads}\n", flush=True)
    module, *arguments = command.split()
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{module}", *arguments],
        env=environment | {"REFCOMP_NUM_THREADS": str(threads)},
        check=True,
    )
