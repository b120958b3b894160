"""`--model` on a transformer's layers, with the shape nodes and Identities that exporters write."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from refcomp import conformance
from tests.graph.text import parse

VENDORS = Path(__file__).with_name("vendors.py")
LAYER = """
    s{n} = Shape(x{n}) f{n} = Identity(s{n}) r{n} = Reshape(x{n}, f{n})
    m{n} = MatMul(r{n}, w) b{n} = Identity(bias) a{n} = Add(m{n}, b{n}) t{n} = Add(a{n}, x{n})
    g{n} = Identity(gain) x{next} = LayerNormalization(t{n}, g{n}, b{n})
"""


def layers(count=2):
    nodes = "".join(LAYER.format(n=n, next=n + 1) for n in range(count))
    model = parse(f"g (float[1, 4, 16] x0) => (float[1, 4, 16] y) {{ {nodes} y = Erf(x{count}) }}")
    random = np.random.default_rng(0)
    for name, shape in {"w": (16, 16), "bias": (16,), "gain": (16,)}.items():
        values = random.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


@pytest.mark.parametrize(
    ("backend", "precision"), [("fused", "float32"), ("bfloat16_fused", "bfloat16")]
)
def test_a_faulty_fusion_is_cut_out_with_no_other_node(backend, precision, tmp_path):
    options = {"precision": precision, "shrink_seconds": 0}
    (finding,) = conformance.locate(f"{VENDORS}:{backend}", layers(), tmp_path, **options).findings
    nodes = [node.op_type for node in finding.case.model.graph.node]
    assert nodes == ["Add", "Add", "LayerNormalization"] and "'x1'" in finding.outcome.message


def test_a_right_back_end_of_a_narrow_precision_has_no_finding(tmp_path):
    report = conformance.locate(f"{VENDORS}:float16", layers(1), tmp_path, precision="float16")
    assert report.ok and report.counts["pass"] == len(report.cases) == 11


def test_the_search_goes_on_past_a_node_that_is_only_inaccurate(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { a = Erf(x) b = Erf(a) c = Exp(b) y = Neg(c) }")
    inputs = {"x": np.float32([0, 0.01, 1, 2])}
    report = conformance.locate(
        f"{VENDORS}:assorted", model, tmp_path, inputs=inputs, shrink_seconds=0
    )
    found = [(finding.rank, *finding.cause.ops, len(finding.cases)) for finding in report.findings]
    assert found == [("wrong value", "Neg", 1), ("inaccurate", "Erf", 2)]
