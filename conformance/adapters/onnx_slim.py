from functools import partial

import onnxslim

from refcomp.conformance.adapters.optimizer import prepare_optimized

VERSION = onnxslim.__version__
prepare = partial(prepare_optimized, onnxslim.slim)
