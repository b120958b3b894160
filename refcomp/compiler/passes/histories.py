"""Leaves each scan only the rows that are read, before the graph is cut into kernels."""

from collections.abc import Sequence

from refcomp.compiler.passes.fusion import fuse_if_changed
from refcomp.kernels.scheduling.scans import stream_scans
from refcomp.te import Tensor


def shorten_histories(outputs: Sequence[Tensor]) -> list[Tensor]:
    new = stream_scans(outputs, with_outer_loops=False)
    return fuse_if_changed(outputs, [new.get(tensor, tensor) for tensor in outputs])
