"""Fourteen operators, each written three times: for `rc.jit`, in eager PyTorch and as a loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import rand, randint, randn

from benchmarks.authored import definitions, eager, loops


@dataclass(frozen=True)
class Case:
    """`draw` gives the inputs from the sizes that would change from call to call."""

    name: str
    draw: Callable
    sizes: tuple[int, ...]
    trains: bool = True
    compiles: bool = True  # torch.compile would unroll a long loop in Python

    def __post_init__(self):
        for role, home in {"definition": definitions, "eager": eager, "loop": loops}.items():
            object.__setattr__(self, role, getattr(home, self.name))

    def inputs(self, small=False):
        return self.draw(*(size // 2 or 2 if small else size for size in self.sizes))


def offsets(rows, count):
    inner = randint(count, (rows - 1,)).sort().values
    return torch.cat([torch.tensor([0]), inner, torch.tensor([count])])


def scan_inputs(batch, steps):
    u, step, decay = randn(batch, steps, 256), 0.1 * rand(batch, steps, 256), -rand(256, 16)
    return u, step, decay, randn(batch, steps, 16), randn(batch, steps, 16)


def logits_and_labels(rows):
    labels = randint(8192, (rows,))
    labels[::7] = -100
    return randn(rows, 8192), labels


def bag_inputs(words, count, bags):
    return randn(words, 64), randint(words, (count,)), offsets(bags, count)


def sparse_inputs(rows, count):
    return offsets(rows, count).int(), randint(rows, (count,)).int(), randn(count), randn(rows, 64)


def int4_inputs(rows):
    return randint(256, (2048, 1024), dtype=torch.uint8), 0.01 * rand(2048, 16), randn(rows, 2048)


_CASES = [
    Case("rms_norm", lambda n: (randn(n, 1024), randn(n, 1024), randn(1024)), (512,)),
    Case("swiglu", lambda n: (randn(n, 2048),), (512,)),
    Case("rope", lambda b, t: (randn(b, t, 8, 64), randn(t, 32), randn(t, 32)), (2, 512)),
    Case("attention", lambda h, t: tuple(randn(h, t, 64) for _ in "qkv"), (4, 512)),
    Case("selective_scan", scan_inputs, (2, 256), compiles=False),
    Case("cross_entropy", logits_and_labels, (256,)),
    Case("embedding_bag", bag_inputs, (20000, 40000, 2000)),
    Case("segment_sum", lambda n: (randn(n, 64), randint(1000, (n,))), (20000,)),
    Case("csr_matmul", sparse_inputs, (4000, 80000), trains=False, compiles=False),
    Case("int4_matvec", int4_inputs, (1,), trains=False),
    Case("nearest", lambda n, m: (randn(n, 64), randn(m, 64)), (4096, 256), trains=False),
    Case("harris", lambda h, w: (rand(h, w),), (1028, 1028)),
    Case("heat", lambda n: (randn(n, n, n),), (64,)),
    Case("time_warp", lambda n, m: (randn(n), randn(m)), (1000, 1000), False, False),
]
CASES = {case.name: case for case in _CASES}
