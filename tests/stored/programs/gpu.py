# The examples of gpu.md in release 0.1.0.
import refcomp as rc
from refcomp import te

A = te.placeholder((130,), name="A")
B = te.compute((128,), lambda i: A[i] + A[i + 2], name="B")
s = te.create_schedule(B.op)
window = s.cache_read(A, "shared", [B])

block, thread = s[B].split(B.op.axis[0], factor=32)
s[B].bind(block, te.thread_axis("blockIdx.x"))
s[B].bind(thread, te.thread_axis("threadIdx.x"))
s[window].compute_at(s[B], thread)
s[window].bind(s[window].split(s[window].op.axis[0], 32)[1], te.thread_axis("threadIdx.x"))

print(rc.check(s, [A, B], target="interp"))  # needs no GPU
print(rc.build(s, [A, B], target="cuda").imported_modules[0].get_source())
