# The examples of schedules.md in release 0.1.0.
import refcomp as rc
from refcomp import te

A = te.placeholder((66, 64), name="A")
P = te.compute((66, 64), lambda y, x: te.exp(A[y, x]), name="P")
Q = te.compute((64, 64), lambda y, x: P[y, x] + P[y + 2, x], name="Q")

s = te.create_schedule(Q.op)
strip, row = s[Q].split(Q.op.axis[0], factor=8)
s[Q].parallel(strip)
s[Q].vectorize(Q.op.axis[1])
s[P].compute_at(s[Q], strip)  # each thread computes the 10 rows that its strip reads

print(rc.lower(s, [A, Q]))
print(rc.check(s, [A, Q]))

k = te.reduce_axis((0, 64), name="k")
R = te.compute((66,), lambda y: te.sum(A[y, k], axis=k), name="R")
s = te.create_schedule(R.op)
try:
    s[R].parallel(k)
except rc.ScheduleError as error:
    assert "rfactor" in str(error)

from refcomp.te import loops

x = te.placeholder((8,), name="x")
doubled = te.compute((8,), lambda i: 2 * x[i])


def by_addition(ins, outs):
    with loops.for_range(0, 8, kind="vectorized") as i:
        outs[0][i] = ins[0][i] + ins[0][i]


D = te.compute(A.shape, lambda y, x: 2 * A[y, x], name="D")
s = te.create_schedule(D.op)
s[D].tensorize(s[D].split(D.op.axis[1], 8)[1], te.decl_tensor_intrin(doubled.op, by_addition))
rc.check(s, [A, D])
