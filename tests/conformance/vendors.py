"""Back ends that run a node at a time on the oracle, each with one habit or one fault."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
from onnx import numpy_helper

from refcomp import backend


class Vendor:
    """`step(node, inputs, run)` gives a node's outputs, where `run(inputs)` gives the right ones.

    The node has its `opset`, the `constants` of its model, and the `makers` of each value.
    """

    def __init__(self, step):
        self.step = step

    def prepare(self, model, device="CPU"):
        return SimpleNamespace(run=lambda inputs: self._run(model, inputs))

    def _run(self, model, inputs):
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        facts = {"constants": set(values), "opset": model.opset_import[0].version, "makers": {}}
        values |= zip((p.name for p in model.graph.input if p.name not in values), inputs)  # noqa: B905
        for proto in model.graph.node:
            node = SimpleNamespace(op=proto.op_type, inputs=list(proto.input), proto=proto, **facts)
            names = list(dict.fromkeys(filter(None, proto.input)))

            def run(arrays, proto=proto):
                options = {"target": "numpy", "opset_version": facts["opset"]}
                return list(backend.run_node(proto, arrays, **options))

            with np.errstate(all="ignore"):
                results = self.step(node, [values[name] for name in names], run)
            values |= zip(filter(None, proto.output), map(np.asarray, results), strict=True)
            facts["makers"] |= dict.fromkeys(proto.output, node)
        return [values[port.name] for port in model.graph.output]


def rounding(narrow, step=lambda node, inputs, run: run(inputs)):
    def rounded(arrays):
        return [x.astype(narrow).astype(x.dtype) if x.dtype == "float32" else x for x in arrays]

    return Vendor(lambda node, inputs, run: rounded(step(node, rounded(inputs), run)))


def changing(**changes):
    """A step in which each of some operators has a function applied to its result."""
    return lambda node, inputs, run: [changes.get(node.op, np.asarray)(y) for y in run(inputs)]


def _fused(node, inputs, run):
    """An Add, an Add and a LayerNormalization become one kernel, which is 5% off."""
    before = node.makers.get(node.inputs[0]) if node.op == "LayerNormalization" else None
    earlier = [node.makers.get(name) for name in before.inputs] if before else []
    fuses = before and before.op == "Add" and any(n and n.op == "Add" for n in earlier)
    return [y * np.float32(1.05) if fuses else y for y in run(inputs)]


def _tailless(node, inputs, run):
    """A shared loop forgets what its vectors of 8 leave over. Sign has its own, of 16.

    Exp and Cos are wrong at any size.
    """
    (y,), width = run(inputs), 16 if node.op == "Sign" else 8
    if node.op != "Identity" and y.size > width:
        y.reshape(-1)[y.size // width * width :] = 7
    return [y + np.float32(1) if node.op in ("Exp", "Cos") else y]


def _without_compiler(node, inputs, run):
    frames = "".join(
        f"\n  {n}: acme::passes::step_{n}\n     at src/step.rs:{n}:1" for n in range(60)
    )
    raise RuntimeError(f"cannot build {node.op}{frames}\nCaused by: clang is absent{frames}")


def _two_crashes(node, inputs, run):
    if node.op == "Abs":
        raise IndexError("list index out of range")
    raise IndexError("list index out of range")


def _limited(node, inputs, run):
    if node.opset > 18 or node.op == "Det" or any(x.dtype == "float64" for x in inputs):
        raise RuntimeError("no rule matches")
    if node.op == "Reshape" and node.inputs[1] not in node.constants:
        raise RuntimeError("the target must be known")
    return run(inputs)


def _refusing(node, inputs, run):
    raise RuntimeError("internal error: unsupported layout")


float16, bfloat16 = rounding(np.float16), rounding(ml_dtypes.bfloat16)
bfloat16_fused = rounding(ml_dtypes.bfloat16, _fused)
fused, tailless, limited, refusing = map(Vendor, (_fused, _tailless, _limited, _refusing))
without_compiler, two_crashes = Vendor(_without_compiler), Vendor(_two_crashes)
assorted = Vendor(
    changing(Erf=lambda y: y + np.float32(8e-7), Neg=np.abs, Abs=lambda y: y.no_such_thing)
)
