"""The manual's way in from MXNet, against the real one. `make mxnet` makes its environment."""

import os
import subprocess

import numpy as np
import pytest

import refcomp as rc
from tests.test_docs import ROOT, blocks

pytestmark = [
    pytest.mark.peers,
    pytest.mark.skipif("MXNET_PYTHON" not in os.environ, reason="run by `make mxnet`"),
]

RESULTS = """
import numpy as np
x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")
np.savez("mxnet.npz", x=x, y=net(mx.nd.array(x)).asnumpy())
"""


@pytest.mark.parametrize("name", ["resnet18_v1", "mobilenet1.0", "squeezenet1.1"])
def test_an_exported_model_gives_mxnets_results(name, tmp_path):
    (example,) = blocks(ROOT / "docs" / "onnx.md", "python mxnet")
    script = example.replace("resnet18_v1", name) + RESULTS
    python = os.path.abspath(os.environ["MXNET_PYTHON"])
    subprocess.run([python, "-I", "-c", script], cwd=tmp_path, check=True)
    x, expected = np.load(tmp_path / "mxnet.npz").values()
    (found,) = rc.backend.prepare(tmp_path / "net.onnx").run({"data": x})
    found, expected = found.astype(float), expected.astype(float)
    assert found.shape == expected.shape == (1, 1000)
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)
