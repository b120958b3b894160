"""The domain com.microsoft: what ONNX Runtime's builder, optimisers and quantisers write for a CPU.

Its specification is ContribOperators.md, in ONNX Runtime's repository. Most of these operators
are several standard ones in one node, and are defined so. Fusing them is the compiler's job.
"""

from functools import partial
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.kernels.registry import operator

DOMAIN = "com.microsoft"
contrib_operator = partial(operator, domain=DOMAIN)

# Attributes that no definition here reads, with the value at which they ask for nothing. The onnx
# package has no schemas for this domain, so it cannot say that.
IDLE_ATTRIBUTES: dict[str, Any] = {
    "channels_last": 0,
    "do_rotary": 0,
    "is_packed_batching": 0,
    "k_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "ndim": 1,
    "past_present_share_buffer": 0,
    "qk_output": 0,
    "quant_type": "int",
    "rotary_embedding_dim": 0,
    "scale": 1.0,
    "state_window": 0,
    "swiglu_limit_after_activation": 0,
    "training_mode": 0,
    "use_sparse_mixer": 0,
    "v_quant_type": "NONE",
    "weight_prepacked": 0,
    "weights_prepacked": -1,
}


def refuse_inputs(**inputs: Any) -> None:
    """Name those of these optional inputs that the node gives."""
    if given := [name for name, tensor in inputs.items() if tensor is not None]:
        raise UnsupportedError(f"the input {', '.join(given)} is not implemented")
