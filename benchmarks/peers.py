"""Each runtime as a function from a model and its inputs to a call that runs it, in float32."""

import sys

from benchmarks.timing import THREADS


def refcomp(model, feeds, target="numba", **options):
    from refcomp import backend

    prepared = backend.prepare(model, target=target, **options)
    return lambda: prepared.run(feeds)[0]


def onnxruntime_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime(model, feeds):
    session = onnxruntime_session(model)
    return lambda: session.run(None, feeds)[0]


def openvino(model, feeds):
    sys.modules["openvino.tools.ovc"] = None  # its converter reports usage over the network
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: array.shape for name, array in feeds.items()})
    settings = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",  # it would take bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds)[0]


def tvm(model, feeds):
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.load(model), {name: list(a.shape) for name, a in feeds.items()})
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return lambda: machine["main"](*map(tvm.runtime.tensor, feeds.values())).numpy()


RUNTIMES = {"refcomp": refcomp, "ONNX Runtime": onnxruntime, "OpenVINO": openvino}
