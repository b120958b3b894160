"""Python source that release 0.1.0 generated imports `numpy_intrinsics` under this name."""

from refcomp.lowering.codegen.numpy_intrinsics import *  # noqa: F403
