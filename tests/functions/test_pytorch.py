"""`rc.jit` on PyTorch's tensors: autograd, `torch.compile` and `opcheck`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import refcomp as rc
from refcomp import te

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@rc.jit
def gated(x, w, *, power=2):
    """Three results, of which one has a size that no input has, and one is no float."""
    half = x.shape[1] // 2
    y = te.compute((x.shape[0], half), lambda i, j: te.sin(x[i, j]) * x[i, half + j] * w[j])
    return y, te.compute((x.shape[0] + 1,), lambda i: w[i % half] ** power), x > 0


def eager_gated(x, w, *, power=2):
    a, b = x.chunk(2, 1)
    return (
        a.sin() * b * w,
        w[x.new_ones(x.shape[0] + 1).long().cumsum(0).sub(1) % 2] ** power,
        x > 0,
    )


@rc.jit
def write_rows(cache, rows, ids):
    return te.scatter(cache, rows.shape, lambda i, j: ((ids[i], j), rows[i, j]))


def leaves(torch, rows):
    return [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((rows, 4), (2,))]


def test_views_parameters_and_narrow_floats_give_tensors(torch):
    widen = rc.jit(lambda x, w: (x * w).astype(torch.float64))
    x, w = torch.randn(3, 3), torch.nn.Parameter(torch.randn(3), requires_grad=False)
    negated = torch.complex(x, x).conj().imag[:1, :1]  # its sign is only a flag
    for a, b in [(x.T, w), (x[:1].expand(3, 3), w), (x.bfloat16(), w.bfloat16()), (negated, w)]:
        torch.testing.assert_close(widen(a, b), (a * b).double(), rtol=0, atol=0)
    torch.testing.assert_close(widen(x.numpy(), w), (x * w).double())
    assert widen.check(x.bfloat16(), w.bfloat16()).errors == {"result 0": 0}


def test_messages_speak_of_pytorch(torch):
    with pytest.raises(rc.ArgumentError, match=r"x in gated is on the device meta; call \.cpu"):
        gated(torch.ones(1, 2, device="meta"), torch.ones(1))
    with pytest.raises(rc.ArgumentError, match=r"call \.to_dense"):
        gated(torch.ones(1, 2).to_sparse(), torch.ones(1))
    with pytest.raises(rc.ArgumentError, match=r"dtype torch\.complex64"):
        gated(torch.ones(1, 2, dtype=torch.complex64), torch.ones(1))


def test_first_and_second_derivatives_agree_with_finite_differences(torch):
    for rows in (2, 3):
        assert torch.autograd.gradcheck(lambda *xs: gated(*xs)[:2], leaves(torch, rows))
    f = rc.jit(lambda x, w: gated(x, w)[0], target="interp")
    assert torch.autograd.gradgradcheck(f, leaves(torch, 1))


def test_a_gradient_that_cannot_be_derived_is_refused_by_name(torch):
    def loops(ins, outs):
        outs[0][0] = ins[0][0]

    y = rc.jit(lambda x: te.extern((1,), [x], loops, "by_hand"))(torch.ones(1, requires_grad=True))
    with pytest.raises(rc.UnsupportedError, match="gradient of by_hand"):
        y.backward()


def test_a_tangent_is_refused_and_not_lost(torch):
    from torch.autograd.forward_ad import dual_level, make_dual

    x, w = (leaf.detach() for leaf in leaves(torch, 2))
    with dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        gated(make_dual(x, x), w)


def test_autograd_knows_of_a_write_in_place(torch):
    cache, w = torch.zeros(4, 2), torch.ones(1, 2, requires_grad=True)
    stale = (cache * w).sum()
    with pytest.raises(rc.ArgumentError, match="no_grad"):
        write_rows(cache, w, torch.tensor([1]), out=cache)
    assert write_rows(cache, w.detach(), torch.tensor([1]), out=cache) is cache
    assert cache.sum(1).tolist() == [0, 2, 0, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_it_passes_opcheck(torch):
    inputs = leaves(torch, 2)
    outcomes = torch.library.opcheck(gated.torch_operator(*inputs), inputs)
    assert set(outcomes.values()) == {"SUCCESS"} and len(outcomes) >= 4


def test_it_stays_in_one_graph_whose_batch_becomes_open(torch):
    from torch._dynamo.testing import CompileCounterWithBackend

    def loss(f, x, w, power):
        y, z, is_positive = f(x * 2, w, power=power)
        return y.sum() * z.sum() + is_positive.sum()

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, fullgraph=True, backend=counter)
    for rows, power, graphs in [(2, 2, 1), (3, 2, 2), (7, 2, 2), (7, 3, 3)]:
        inputs = leaves(torch, rows)
        ours, theirs = compiled(gated, *inputs, power), loss(eager_gated, *inputs, power)
        found, expected = ([x, *torch.autograd.grad(x, inputs)] for x in (ours, theirs))
        torch.testing.assert_close(found, expected)
        assert counter.frame_count == graphs


def test_a_compiled_graph_writes_to_out(torch):
    def step(cache, rows, ids):
        return write_rows(cache, rows, ids, out=cache).sum()

    cache, compiled = torch.zeros(4, 2), torch.compile(step, fullgraph=True, backend="aot_eager")
    assert [compiled(cache, torch.ones(1, 2), torch.tensor([n])) for n in (1, 3)] == [2, 4]


def test_tracers_other_than_dynamo_see_the_operator(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    def f(x, w):
        return gated(x, w)

    graphs = [make_fx(f, tracing_mode=mode)(*leaves(torch, 2)) for mode in ("real", "symbolic")]
    for graph in (*graphs, torch.jit.trace(f, leaves(torch, 2))):
        inputs = leaves(torch, 2)
        torch.testing.assert_close(graph(*inputs), eager_gated(*inputs))


def test_the_example_trains_to_the_loss_that_pytorch_reaches():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/training.py", None, "__main__")
    np.testing.assert_allclose(example["ours"], example["theirs"], rtol=1e-3)
    assert example["ours"][-1] < 0.1 * example["ours"][0]
