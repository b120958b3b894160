"""Small things to tune, and records with made-up times."""

import numpy as np
from onnx import numpy_helper

import refcomp as rc
from refcomp import te
from refcomp.kernels.scheduling import Choices
from refcomp.kernels.scheduling.keys import schedule_key
from refcomp.kernels.scheduling.records import Measurement, Record, Setting
from refcomp.runtime import host
from tests.graph.text import parse

# The times do not matter to a test, and no limit may be reached on a loaded machine.
QUICK = {"repeat": 1, "min_repeat_ms": 0, "timeout": 600}


def doubling(widths=(1, 4, 8)):
    A = te.placeholder((64,), name="A")
    B = te.compute((64,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B)
    s[B].vectorize(s[B].split(B.op.axis[0], rc.knob("width", widths))[1])
    return s, [A, B]


def dense():
    model = parse("g (float[16, 32] x) => (float[16, 32] y) { h = MatMul(x, w) y = Softmax(h) }")
    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def record(task, picks, ratio=0.5, confirmed=True, **changes):
    """As a document, to which `changes` apply."""
    setting = Setting(task.key, host.cpu(), host.cpu(), host.thread_count(), False)
    keys = (schedule_key(task.program(Choices(p)).schedule) for p in (picks, {}))
    return Record(setting, picks, *keys, Measurement(ratio, 1.0, confirmed)).to_document() | changes
