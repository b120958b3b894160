# The examples of tuning.md in release 0.1.0.
import refcomp as rc
from refcomp import te


def transpose():
    A = te.placeholder((256, 256), name="A")
    B = te.compute((256, 256), lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B.op)
    s[B].tile(*B.op.axis, rc.knob("rows", [1, 8, 16]), rc.knob("columns", [8, 16]))
    return s, [A, B]


records = rc.tune(transpose, tuning_records="transpose.records", trials=3)
fastest = rc.build(*rc.tuned(transpose, records))
