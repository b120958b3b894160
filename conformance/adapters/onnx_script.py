from functools import partial

import onnxscript.optimizer

from refcomp.conformance.adapters.optimizer import prepare_optimized

VERSION = onnxscript.__version__
prepare = partial(prepare_optimized, onnxscript.optimizer.optimize)
