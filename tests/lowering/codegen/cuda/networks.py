"""ResNets with random weights. The defaults are those of ResNet-18."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def residual_network(widths=(64, 128, 256, 512), blocks=2, size=224, classes=1000):
    random, nodes, weights = np.random.default_rng(0), [], []

    def weight(*shape, least=-1):
        array = (
            random.uniform(least, 1, shape).astype("float32")
            / np.float32(np.prod(shape[1:])) ** 0.5
        )
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def apply(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x, before, after, kernel, stride):
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        x = apply("Conv", x, weight(after, before, kernel, kernel), **window)
        return apply("BatchNormalization", x, *(weight(after, least=0.5) for _ in range(4)))

    x, before = apply("Relu", convolve("image", 3, widths[0], 7, 2)), widths[0]
    x = apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width in (width for width in widths for _ in range(blocks)):
        stride = 1 + (width != before)
        y = convolve(apply("Relu", convolve(x, before, width, 3, stride)), width, width, 3, 1)
        x = convolve(x, before, width, 1, stride) if stride > 1 else x
        x, before = apply("Relu", apply("Add", y, x)), width
    x = apply("Flatten", apply("GlobalAveragePool", x))
    logits = apply("Gemm", x, weight(classes, before), weight(classes), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, size, size])
    result = helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, classes])
    graph = helper.make_graph(nodes, "resnet", [image], [result], weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
