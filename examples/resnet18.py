"""Build ResNet-18 as an ONNX model from pretrained weights, compile it, and run it.

    pip install "refcomp[hub]"
    python examples/resnet18.py [resnet18.onnx]

Given a path, it also saves the model there, for `refcomp check` and `refcomp summary`.
"""

import sys
import time

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from refcomp import backend


def resnet18(weights):
    """The network, for weights that are named as timm and torchvision name them."""
    nodes = []

    def apply(operator, name, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(x, conv, norm, stride):
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        x = apply("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[margin] * 4)
        statistics = [f"{norm}.{n}" for n in ("weight", "bias", "running_mean", "running_var")]
        return apply("BatchNormalization", norm, x, *statistics)

    def block(x, name, stride):
        y = apply("Relu", f"{name}.relu1", convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return apply("Relu", f"{name}.relu2", apply("Add", f"{name}.add", y, x))

    x = apply("Relu", "relu", convolve("image", "conv1", "bn1", 2))
    x = apply("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, stride in enumerate((1, 2, 2, 2), start=1):
        x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
    x = apply("Flatten", "features", apply("GlobalAveragePool", "average", x))
    apply("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def main():
    model = resnet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    if sys.argv[1:]:
        onnx.save(model, sys.argv[1])
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)

    compiled = backend.prepare(model, target="numba")
    (logits,) = compiled.run([image])
    start = time.perf_counter()
    compiled.run([image])
    seconds = time.perf_counter() - start

    (expected,) = backend.prepare(model, target="numpy").run([image])
    error = np.abs(logits - expected).max() / np.abs(expected).max()
    print(f"the five likeliest classes of a random image: {np.argsort(-logits[0])[:5].tolist()}")
    print(f"one run takes {seconds * 1e3:.1f} ms, and differs from the oracle by {error:.1e}")


if __name__ == "__main__":
    main()
