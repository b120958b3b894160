# %% [markdown]
"""
# 12. Fusion and memory

**A model makes hundreds of tensors between its input and its output. Where do they all go?**

Those tensors are its *intermediates*. The compiler does two things about them. It joins stages into
one kernel, so that most intermediates are never stored whole. That is *fusion*. (The call `fuse` of
lesson 4 is another thing: it joins two loops.) Then it lets those that are left take turns in the
same memory. That is *memory planning*.

![Four tensors, alive at different times, share two places.](pictures/12_fusion_and_memory.svg)

## Fusion

Here are the MatMul, the Add and the Relu of lesson 10, as three stages. With the plain schedule,
two whole matrices are stored, only to be loaded again.
"""

# %%
import judges
import onnx.parser
from display import show
from grading import grade

import refcomp as rc
from refcomp import te

X = te.placeholder((64, 64), name="X")
W = te.placeholder((64, 64), name="W")
Z = te.placeholder((64,), name="Z")
k = te.reduce_axis((0, 64), name="k")
P = te.compute((64, 64), lambda i, j: te.sum(X[i, k] * W[k, j], axis=k), name="P")
Q = te.compute((64, 64), lambda i, j: P[i, j] + Z[j], name="Q")
Y = te.compute((64, 64), lambda i, j: te.max(Q[i, j], 0), name="Y")

s = te.create_schedule(Y.op)
show("Apart", rc.lower(s, [X, W, Z, Y]))

# %% [markdown]
"""
You know the cure from lesson 5. Inline the Add, and compute each sum just before it is used. Each
element of `P` and `Q` is read only once, so this costs no recomputation.
"""

# %%
s[Q].compute_inline()
s[P].compute_at(s[Y], Y.op.axis[1])
show("Fused", rc.lower(s, [X, W, Z, Y]))

# %% [markdown]
"""
32,768 bytes of intermediates have become 4. For a model, refcomp does this by itself.

Why not fuse everything? If a second MatMul followed, it would read each element of `Y` 64 times.
Inlined, each of those reads would work out a whole sum again. So there the compiler ends the
kernel, and stores `Y`.

## Memory planning

The next model is a chain of five MatMuls, with Relus between them. Each Relu is fused with the
MatMul before it. That leaves five kernels, numbered 0 to 4, and the four intermediates `a`, `b`,
`c` and `d`.

A tensor's *lifetime* runs from the kernel that writes it to the last kernel that reads it. Two
tensors whose lifetimes do not overlap can lie in the same place. So the compiler takes a single
piece of memory, the *arena*, and gives each tensor an *offset*: the byte at which it starts.

`rc.explain`, from lesson 5, also takes a model and tells what the compiler did with it. The code
prints just its sentence about the arena. Each intermediate takes 64 x 64 x 4 bytes, or 16 KiB,
so the four together take 64 KiB.
"""

# %%
chain = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    chain (float[64, 64] x, float[64, 64] w) => (float[64, 64] y) {
        p = MatMul(x, w)  a = Relu(p)
        q = MatMul(a, w)  b = Relu(q)
        r = MatMul(b, w)  c = Relu(r)
        s = MatMul(c, w)  d = Relu(s)
        y = MatMul(d, w)
    }""")
lines = str(rc.explain(rc.load(chain), measure=False)).splitlines()  # nothing is timed
show("The memory", next(line for line in lines if "arena" in line).split(". ")[0])

# %% [markdown]
"""
The arena has room for only two of the four, as in the picture. `a` is written by kernel 0 and read
by kernel 1, so its place is free when kernel 2 writes `c`. But `b` cannot use it: kernel 1 is still
reading `a` while it writes `b`.

## Exercise

Write a memory planner. `tensors` is a list of `(size, first, last)`: a size in bytes, and the first
and the last kernel that use the tensor. Return a list with an offset for each. For the picture, in
units of one tensor:

    plan_memory([(1, 0, 1), (1, 1, 2), (1, 2, 3), (1, 3, 4)])  # gives [0, 1, 0, 1]

Tensors that are alive at the same time must not share a byte. The best plan is hard to find, and
you need not. It is enough to take the tensors in order, and give each the lowest offset that fits.
"""


# %%
def plan_memory(tensors):
    raise NotImplementedError


grade(plan_memory, judges.plan_memory)

# %% [markdown]
"""
In refcomp's source, [pipeline.py](../../refcomp/compiler/pipeline.py) lists the passes on a model's
graph, and [arena.py](../../refcomp/compiler/arena.py) plans its memory.

Next: [13. Open sizes](13_open_sizes.py)
"""
