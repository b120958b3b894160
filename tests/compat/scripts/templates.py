"""An autotvm template, tuned, logged and applied."""

import json
from pathlib import Path

import numpy as np
import tvm
from tvm import autotvm, te


@autotvm.template("example/matmul")
def matmul(n, dtype):
    A, B = te.placeholder((n, n), dtype, "A"), te.placeholder((n, n), dtype, "B")
    k = te.reduce_axis((0, n), name="k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    y, x = s[C].op.axis
    cfg = autotvm.get_config()
    cfg.define_knob("rows", [1, 2, 4])
    cfg.define_split("columns", x, num_outputs=2)
    yo, yi = s[C].split(y, cfg["rows"].val)
    xo, xi = cfg["columns"].apply(s, C, x)
    s[C].reorder(yo, xo, k, yi, xi)
    s[C].vectorize(xi)
    return s, [A, B, C]


task = autotvm.task.create("example/matmul", args=(64, "float32"), target="llvm")
assert len(task.config_space) == 3 * 7
option = autotvm.measure_option(builder="local", runner=autotvm.LocalRunner(number=2))
callbacks = [autotvm.callback.log_to_file("matmul.log")]
autotvm.tuner.RandomTuner(task).tune(n_trial=4, measure_option=option, callbacks=callbacks)

lines = [json.loads(line) for line in Path("matmul.log").read_text().splitlines()]
assert len({line["config"]["index"] for line in lines}) == len(lines) == 4
assert all(line["input"] == ["llvm", "example/matmul", [64, "float32"], {}] for line in lines)
(_, _, rows), (_, _, size) = min(lines, key=lambda line: line["result"][0])["config"]["entity"]

with autotvm.apply_history_best("matmul.log"), tvm.target.Target("llvm"):
    s, args = matmul(64, "float32")
    function = tvm.build(s, args)
assert [int(loop.dom.extent) for loop in s[args[2]].leaf_iter_vars[-2:]] == [rows, size[1]]
a, c = tvm.nd.array(np.ones((64, 64), "float32")), tvm.nd.empty((64, 64))
function(a, a, c)
assert (c.numpy() == 64).all()
