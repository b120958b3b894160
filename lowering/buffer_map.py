"""Where the elements of each tensor lie, once a buffer holds only its stage's region.

P's region starts at 4 * i.outer,     so     P[x]     lies at     buffer[x - 4 * i.outer]
"""

from collections.abc import Mapping, Sequence

from refcomp.ir.nodes import ONE, ZERO, Call, Load, Node
from refcomp.ir.statements import Allocate, Body, Buffer
from refcomp.ir.traversal import replace_loads
from refcomp.lowering.gpu.placement import scope_at
from refcomp.lowering.skeleton import Skeleton
from refcomp.te import ComputeOp, Operation, ScanOp, Tensor


class BufferMap:
    """The buffer of each tensor, and the index in the tensor of the buffer's first element."""

    def __init__(self, given: Mapping[Tensor, Buffer]) -> None:
        self.buffers = dict(given)
        self.starts: dict[Tensor, list[Node]] = {}
        self.windows: dict[Tensor, int] = {}  # the dimension in which a buffer is used in turns

    def share_with_steps(self, scan: ScanOp, skeletons: Mapping[Operation, Skeleton]) -> None:
        """Put each state in its output. An update that computes one row puts it there too."""
        for n, (output, time) in enumerate(zip(scan.outputs, scan.order.dimensions, strict=True)):
            update, fixed = scan.update[n], (*range(len(scan.axis)), time)
            is_row = update.op in scan.cell and all(
                skeletons[update.op].region[d].extent is ONE for d in fixed
            )
            for tensor in (scan.state_placeholder[n], *[update] * is_row):
                self.buffers[tensor] = self.buffers[output]
                self.windows.update({tensor: time} if scan.order.windows[n] else {})

    def allocate(self, skeleton: Skeleton) -> Body:
        """Make buffers for the results of a stage that are not arguments."""
        new = [tensor for tensor in skeleton.key.outputs if tensor not in self.buffers]
        scheme, site = skeleton.scheme, skeleton.sites[0]
        scope = scope_at(scheme, site) if site.launch else scheme.scope
        for tensor in new:
            extents = tensor.extents
            if isinstance(skeleton.scheme.op, ComputeOp):
                extents = tuple(span.extent for span in skeleton.region)
                self.starts[tensor] = [span.start for span in skeleton.region]
            self.buffers[tensor] = Buffer(tensor.name, extents, tensor.dtype, scope, tensor)
        return tuple(Allocate(self.buffers[tensor]) for tensor in new)

    def element(self, tensor: Tensor, indices: Sequence[Node]) -> Load:
        """The place of an element of `tensor` in its buffer."""
        starts = self.starts.get(tensor) or [ZERO] * len(indices)
        offsets = [
            i if s is ZERO else Call("sub", i, s) for i, s in zip(indices, starts, strict=True)
        ]
        if (time := self.windows.get(tensor)) is not None:
            offsets[time] = Call("floormod", offsets[time], self.buffers[tensor].extents[time])
        return Load(self.buffers[tensor], offsets)

    def lowered(self, node: Node) -> Node:
        """`node`, reading buffers in place of tensors."""
        return replace_loads(node, lambda load: self.element(load.source, load.indices))
