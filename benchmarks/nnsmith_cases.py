"""Write NNSmith's models and inputs to a folder, for some CPU seconds.

    python nnsmith_cases.py FOLDER SECONDS SEED

It needs nnsmith, torch and onnx, and nothing of refcomp's. As in `nnsmith.fuzz` with its defaults,
a graph has at most 5 operators, and PyTorch gives the expected outputs; that time counts too.
"""

import sys
import time
import warnings
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import torch
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset
from nnsmith.util import set_seed


def main(folder, seconds, seed):
    warnings.simplefilter("ignore")
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)  # the exporter it was written for
    kind = Model.init("onnx")
    kind.add_seed_setter()
    operators = auto_opset(kind, vulops=False)
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.process_time() + seconds
    for number in count():
        if time.process_time() > deadline:
            break
        set_seed(own := 100_000 * seed + number)
        try:
            graph = model_gen(opset=operators, seed=own, max_nodes=5, timeout_ms=10_000)
            model = kind.from_gir(graph.make_concrete())
            model.refine_weights()
            inputs, exported = model.make_oracle().input, model.native_model
        except Exception as error:  # its fuzzer also goes on to the next
            print(f"{number}: {error!r:.100}", file=sys.stderr)
            continue
        onnx.save(exported, folder / f"{number:06}.onnx")
        np.savez(folder / f"{number:06}.npz", **inputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
