# The examples of targets.md in release 0.1.0.
import numpy as np
import refcomp as rc
from refcomp import te

n = te.var("n")
A = te.placeholder((n,), name="A")
B = te.compute((n,), lambda i: te.exp(A[i]), name="B")
s = te.create_schedule(B.op)
outer, inner = s[B].split(B.op.axis[0], factor=16)
s[B].vectorize(inner)
s[B].parallel(outer)

f = rc.build(s, [A, B])
a = np.linspace(-3, 3, 100, dtype="float32")
b = np.empty_like(a)
f(a, b)
np.testing.assert_allclose(b, np.exp(a), rtol=1e-6)

print(f.get_source())  # Python; "ll" and "asm" give LLVM IR and assembly
f.unjitted(a, b)  # the same Python on NumPy, where pdb can step through it
print(f.time_evaluator(number=100, repeat=3)(a, b))
