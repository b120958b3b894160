# %% [markdown]
"""
# 15. GPUs

**What changes when there are thousands of threads?**

A *GPU*, or graphics processor, runs so many threads that each element can have its own. They all
run the same kernel, and differ only in the numbers that tell each one who it is. The threads come
in groups called *blocks*. `blockIdx.x` is the number of a thread's block, and `threadIdx.x` is its
number within that block.

You need no GPU for this lesson. The interpreter of lesson 9 can play the part of one.

![The threads of a block copy, wait for each other, and compute.](pictures/15_gpus.svg)

## Loops become threads

The formula stays the same, and only the schedule is new. To *bind* a loop is to give each of its
rounds a block, or a thread, of its own. `te.thread_axis` names which. Here 128 elements go to
4 blocks of 32 threads.

A *target* says what a kernel is built for. The default is your own processor, and "interp" is the
interpreter.
"""

# %%
from dataclasses import replace

import judges
from display import show
from grading import grade

import refcomp as rc
from refcomp import ir, te

A = te.placeholder((130,), name="A")
B = te.compute((128,), lambda i: A[i] + A[i + 1] + A[i + 2], name="B")
s = te.create_schedule(B.op)

block, thread = s[B].split(B.op.axis[0], factor=32)
s[B].bind(block, te.thread_axis("blockIdx.x"))
s[B].bind(thread, te.thread_axis("threadIdx.x"))
show("The loops", rc.lower(s, [A, B]))
show("The check", rc.check(s, [A, B], target="interp"))

# %% [markdown]
"""
The target "opencl" writes the kernel in *OpenCL*, a language for GPUs that looks like C. Here is
the heart of it, which has no loop. A thread asks for its block with `get_group_id`
and for its own number with `get_local_id`, and then computes one element. (`const int64_t` is how C
introduces a whole number.)
"""

# %%
source = rc.build(s, [A, B], target="opencl").get_source()
show("In OpenCL", source[source.index("    const int64_t block_x") : source.index("}")])

# %% [markdown]
"""
## Sharing

Each element of `A` is loaded by three threads, from the GPU's large and slow memory. But each block
has a small and fast *shared memory*, which all its threads can use. They could copy their 34
elements there once.

`s.cache_read(A, "shared", [B])` makes a stage that copies `A`, and has `B` read the copy. It is the
threads that do the copying, so place it inside the thread loop with `compute_at`. The word "shared"
makes its buffer one for the whole block all the same, large enough for what all its threads read.
Then bind the copy's own loop, labelled `ax0`, so that each thread fetches a part.
"""

# %%
copy = s.cache_read(A, "shared", [B])
s[copy].compute_at(s[B], thread)
rounds, fetcher = s[copy].split(s[copy].op.axis[0], factor=32)
s[copy].bind(fetcher, te.thread_axis("threadIdx.x"))
show("With shared memory", rc.lower(s, [A, B]))

# %% [markdown]
"""
Read a bound loop as "which one am I?", and not as a repetition. So the second loop over
`threadIdx.x` does not make 32 x 32 threads: in thread `t`, both `i_inner` and `ax0_inner` are just
`t`. And the `allocate` happens once for the block. This is all that thread `t` of block `b` does:

    A_shared[t] = A[32 * b + t]
    if t < 2:
        A_shared[32 + t] = A[32 * b + 32 + t]
    barrier()
    B[32 * b + t] = A_shared[t] + A_shared[t + 1] + A_shared[t + 2]

The compiler has added the *barrier*: a line at which each thread waits, until all the threads of
its block have got there. Without it, a quick thread would read an element that its neighbour has
not yet copied. That is a race, and on a real GPU it might show once in a million runs. The
interpreter notices it every time. To see that, take the barrier out with a pass.
`ir.rewrite_statements` replaces each statement by a list of them, here an empty one.
"""


# %%
def without_barriers(function):
    def rule(statement):
        return [] if isinstance(statement, ir.Barrier) else [statement]

    return replace(function, body=ir.rewrite_statements(function.body, rule))


show("With the barrier", rc.check(s, [A, B], target="interp"))
try:
    rc.check(s, [A, B], target="interp", passes=[without_barriers])
except rc.RefcompError as error:
    show("Without it", error)

# %% [markdown]
"""
## Exercise

Blocks and threads can be numbered in two directions: there are also `blockIdx.y` and `threadIdx.y`.

`T` has 24 rows and 64 columns. Give each block a tile of 8 rows and 16 columns, and each thread one
element. Use `y` for the rows and `x` for the columns: a GPU is fastest when threads that are
neighbours in `x` touch neighbours in memory. You need no shared memory.
"""


# %%
def on_a_gpu(s, T):
    raise NotImplementedError


grade(on_a_gpu, judges.on_a_gpu)

# %% [markdown]
"""
In refcomp's source, [barriers.py](../../lowering/gpu/barriers.py) deals with barriers.
[GPUs](../gpu.md) says how to run on a real one.

Next: [16. Project: a lowering of your own](16_project.py)
"""
