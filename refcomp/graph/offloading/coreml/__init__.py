"""Core ML as a back end. A model is written with coremltools anywhere, and runs only on macOS.

layers.py    for each operator: whether Core ML can honour a node, and the layers for it
models.py    a region as a Core ML model
"""

from refcomp.graph.offloading.backends import register_backend
from refcomp.graph.offloading.coreml.layers import CONVERTERS, convert
from refcomp.graph.offloading.coreml.models import compile_region
from refcomp.graph.offloading.patterns import is_op

register_backend(
    "coreml", {name: is_op(name).where(convert) for name in CONVERTERS}, compile_region
)
