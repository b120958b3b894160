"""Operators that people write by hand, through `rc.jit`, against eager PyTorch and a Numba loop.

    REFCOMP_NUM_THREADS=1 python -m benchmarks.authors [name ...] [--open] [--backward] [--cpu-time]

A ratio is the time of the faster of those two over refcomp's. `--inductor` and `--halide` add
columns for torch.compile and Halide's autoscheduler, where they run; they take minutes to compile.
"""

import argparse
import os
import statistics
import time
import warnings
from contextlib import suppress
from functools import partial

import torch

import refcomp as rc
from benchmarks import timing
from benchmarks.authored import CASES
from benchmarks.timing import THREADS, print_table, require_close


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def least_cpu_times(contenders):
    """For guidance on a busy machine, and on one thread."""

    def seconds(call):
        start = time.thread_time()
        call()
        return time.thread_time() - start

    turns = [{name: seconds(call) for name, call in contenders.items()} for _ in range(7)]
    return {name: min(turn[name] for turn in turns) for name in contenders}


def require_agreement(contenders):
    expected = as_tuple(contenders["PyTorch"]())
    for call in contenders.values():
        for found, wanted in zip(as_tuple(call()), expected, strict=True):
            found, wanted = torch.as_tensor(found).detach(), wanted.detach()
            if wanted.is_floating_point():
                require_close(found, wanted)
            elif (found != wanted).float().mean() > 1e-3:  # rounding may break a tie
                raise AssertionError("the indices differ")


def jitted(case, is_open, run=lambda function, inputs: function(*inputs)):
    function = rc.jit(case.definition)
    if is_open:  # the sizes that a smaller call does not share become open
        run(function, case.inputs(small=True))
    return function


def forward(case, options):
    inputs = case.inputs()
    contenders = {
        "refcomp": partial(jitted(case, options.open), *inputs),
        "PyTorch": partial(case.eager, *inputs),
        "Numba": partial(case.loop, *(tensor.numpy() for tensor in inputs)),
    }
    if options.inductor and case.compiles:
        contenders["torch.compile"] = partial(torch.compile(case.eager), *inputs)
    if options.halide:
        os.environ["HL_NUM_THREADS"] = str(THREADS)
        from benchmarks.authored.halide_peer import compiled

        with suppress(NotImplementedError):
            contenders["Halide"] = compiled(case.definition, [x.numpy() for x in inputs])
    return contenders


def forward_and_backward(case, options):
    heads = {}

    def step(function, inputs):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        results = as_tuple(function(*leaves))
        for result in results:
            if result.shape not in heads:
                heads[result.shape] = torch.randn(result.shape)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        return torch.autograd.grad(results, wanted, [heads[result.shape] for result in results])

    inputs = case.inputs()
    contenders = {
        "refcomp": partial(step, jitted(case, options.open, step), inputs),
        "PyTorch": partial(step, case.eager, inputs),
    }
    if options.inductor and case.compiles:
        contenders["torch.compile"] = partial(step, torch.compile(case.eager), inputs)
    return contenders


def report(title, names, contenders_for, peers, others, options):
    ratios = {}

    def row(name):
        contenders = contenders_for(CASES[name], options)
        require_agreement(contenders)
        times = options.measure(contenders)
        ratios[name] = min(times[peer] for peer in peers) / times["refcomp"]
        shown = (
            f"{1e3 * times[c]:.3g}" if c in times else "" for c in ("refcomp", *peers, *others)
        )
        return name, *shown, f"{ratios[name]:.2f}"

    print_table([f"{title}, ms", "refcomp", *peers, *others, "ratio"], map(row, names))
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
    print(f"geometric mean {mean:.2f}, least {ratios[least]:.2f} ({least})\n")


def one_row(options, calls=200):
    def rms_norm(x, w):
        k = rc.te.reduce_axis((0, x.shape[1]))
        squares = rc.te.compute(x.shape[:1], lambda i: rc.te.sum(x[i, k] ** 2, axis=k))
        scale = rc.te.rsqrt(squares / x.shape[1] + 1e-6)
        return rc.te.compute(x.shape, lambda i, j: x[i, j] * scale[i] * w[j])

    def repeated(function, *args):
        return lambda: [function(*args) for _ in range(calls)][-1]

    x, w, function = torch.randn(1, 1024), torch.randn(1024), rc.jit(rms_norm)
    contenders = {
        "refcomp": repeated(function, x, w),
        "refcomp on NumPy arrays": repeated(function, x.numpy(), w.numpy()),
        "PyTorch": repeated(torch.nn.functional.rms_norm, x, (1024,), w, 1e-6),
    }
    require_agreement(contenders)
    rows = [(name, f"{1e6 * t / calls:.1f}") for name, t in options.measure(contenders).items()]
    print_table(["RMSNorm of one row of 1,024", "microseconds"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}, and row")
    parser.add_argument("--open", action="store_true", help="with open sizes")
    parser.add_argument("--backward", action="store_true", help="also forward plus backward")
    parser.add_argument("--inductor", action="store_true", help="also torch.compile")
    parser.add_argument("--halide", action="store_true", help="also Halide's autoscheduler")
    parser.add_argument("--cpu-time", action="store_true", help=least_cpu_times.__doc__)
    options = parser.parse_args()
    options.measure = (
        least_cpu_times if options.cpu_time else partial(timing.medians, seconds=0.2, turns=4)
    )
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "Sparse")
    chosen = options.names or [*CASES, "row"]
    others = ["torch.compile"] * options.inductor
    if names := [name for name in chosen if name != "row"]:
        report(
            "forward",
            names,
            forward,
            ["PyTorch", "Numba"],
            others + ["Halide"] * options.halide,
            options,
        )
    if options.backward and (names := [name for name in names if CASES[name].trains]):
        report("forward and backward", names, forward_and_backward, ["PyTorch"], others, options)
    if "row" in chosen:
        one_row(options)


if __name__ == "__main__":
    main()
