# The examples of README.md in release 0.1.0.
import numpy as np
import refcomp as rc
from refcomp import te

A, B = te.placeholder((256, 128), name="A"), te.placeholder((128, 64), name="B")
k = te.reduce_axis((0, 128), name="k")
C = te.compute((256, 64), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
s = rc.auto_schedule(C)  # or split, vectorize and parallelize it yourself

print(rc.check(s, [A, B, C]))  # compiled, run, and compared with the oracle
a, b, c = (np.ones(T.shape, "float32") for T in (A, B, C))
rc.build(s, [A, B, C])(a, b, c)
