"""Automatic schedules on a GPU, beside PyTorch in float32 with TF32 off."""

import sys

import torch

import refcomp as rc
from benchmarks.timing import medians, print_table, require_close
from refcomp import te

SIZE = 4096


def compare(label, define, inputs, peer, expected):
    tensors = [te.placeholder(x.shape) for x in inputs]
    output, result = define(*tensors), torch.empty_like(expected)
    kernel = rc.build(rc.auto_schedule(output, "cuda"), [*tensors, output], target="cuda")
    kernel(*inputs, result)
    require_close(result, expected)

    def theirs():
        peer(result)
        torch.cuda.synchronize()

    ours, other = medians({"refcomp": lambda: kernel(*inputs, result), "peer": theirs}).values()
    return label, f"{1e3 * ours:.3f}", f"{1e3 * other:.3f}", f"{other / ours:.2f}"


def main():
    if not torch.cuda.is_available():
        sys.exit("this needs a GPU, and a build of PyTorch for it")
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = torch.rand((2, SIZE, SIZE), device="cuda")
    x = torch.rand(16 * SIZE**2, device="cuda")
    rows = [
        compare(
            "2x + 1, against a copy", lambda t: 2 * t + 1, [x], lambda y: y.copy_(x), 2 * x + 1
        ),
        compare("matmul", rc.kernels.matmul, [a, b], lambda y: torch.matmul(a, b, out=y), a @ b),
    ]
    print_table([torch.cuda.get_device_name(), "refcomp, ms", "PyTorch, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
