"""Trains a small network twice from the same weights: on layers from `rc.jit`, and on PyTorch's.

Only the forward formulas are written. The task is to tell three spirals apart.
"""

import math

import torch
from torch.nn import functional

import refcomp as rc
from refcomp import te


@rc.jit
def dense(x, weight, bias):
    k = te.reduce_axis((0, x.shape[1]))
    shape = x.shape[0], weight.shape[0]
    return te.compute(shape, lambda i, j: te.sum(x[i, k] * weight[j, k], axis=k)) + bias


@rc.jit
def hidden(x, weight, bias):
    """A dense layer, RMS normalisation and SiLU."""
    y, k = dense(x, weight, bias), te.reduce_axis((0, weight.shape[0]))
    squares = te.compute(y.shape[:1], lambda i: te.sum(y[i, k] ** 2, axis=k))
    normed = te.compute(y.shape, lambda i, j: y[i, j] * te.rsqrt(squares[i] / y.shape[1] + 1e-6))
    return normed * te.sigmoid(normed)


@rc.jit
def cross_entropy(logits, labels):
    scores, i = rc.kernels.log_softmax(logits), te.reduce_axis((0, labels.shape[0]))
    return te.compute((), lambda: te.sum(-scores[i, labels[i]] / labels.shape[0], axis=i))


def eager_hidden(x, weight, bias):
    return functional.silu(functional.rms_norm(x @ weight.T + bias, bias.shape, eps=1e-6))


def spirals(count=300):
    labels, radius = torch.arange(count) % 3, torch.linspace(0.1, 1, count)
    angle = 2 * math.pi * labels / 3 + 4 * radius
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1), labels


def train(hidden, dense, cross_entropy, steps=200):
    """The loss at each step."""
    torch.manual_seed(0)
    first, last = torch.nn.Linear(2, 32), torch.nn.Linear(32, 3)
    optimiser = torch.optim.SGD([*first.parameters(), *last.parameters()], lr=0.1, momentum=0.9)
    (points, labels), losses = spirals(), []
    for _ in range(steps):
        features = hidden(points, first.weight, first.bias)
        loss = cross_entropy(dense(features, last.weight, last.bias), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    ours = train(hidden, dense, cross_entropy)
    theirs = train(eager_hidden, functional.linear, functional.cross_entropy)
    for step in (0, 10, 50, 100, 199):
        print(f"step {step:3}: refcomp {ours[step]:.5f}, PyTorch {theirs[step]:.5f}")
