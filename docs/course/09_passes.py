# %% [markdown]
"""
# 9. Passes

**How does a compiler improve a program, and how do you know that it broke nothing?**

In lesson 4 a pass got rid of a guard. A pass is just a Python function. It takes the loop IR, and
returns new loop IR that must give the same results. Most passes look for a pattern in the trees of
expressions, and put something cheaper in its place.

![The tree of x * 8 is replaced by the tree of x << 3.](pictures/09_passes.svg)

## What a tree is made of

Each box of a tree is a *node*. The module `ir` has a class for each kind:

| node | stands for | its parts |
|---|---|---|
| `ir.Const` | a number | `value` |
| `ir.Var` | a variable, such as a loop's index | `name` |
| `ir.Load` | an element, such as `A[i]` | `source`, the buffer; `indices`, a tuple of nodes |
| `ir.Call` | arithmetic | `op`, a name such as "add" or "mul"; `args`, a tuple of nodes |

Every node also has a `dtype`. The trees hang in *statements*, such as loops and stores. A
function's `body` lists its statements, a loop has a `body` too, and a store has a tree as `value`.

`ir.walk` gives the nodes of a tree, from the bottom up. Equal parts are one and the same node, so
`A[i]` comes only once. Ignore the `True`: each load has such a switch, which vectors use to leave
out some lanes.
"""

# %%
from dataclasses import replace

import judges
from display import show
from grading import grade

import refcomp as rc
from refcomp import ir, te
from refcomp.lowering import DEFAULT_PASSES

A = te.placeholder((8,), "int32", name="A")
B = te.compute((8,), lambda i: A[i] * 8 + A[i] // 4, name="B")
s = te.create_schedule(B.op)

function = rc.lower(s, [A, B])
loop = function.body[0]
store = loop.body[0]
for node in ir.walk(store.value):
    print(f"{type(node).__name__:8}{node.op if isinstance(node, ir.Call) else '':10}{node}")

# %% [markdown]
"""
## A pass of your own

To multiply a whole number by 8 is to shift its bits 3 places to the left, which Python writes as
`x << 3` and the IR calls "shl". A shift is cheaper than a multiplication.

Nodes never change, so a pass builds new ones. You write a *rule*: a function that takes one node,
and returns either a better node or the same one. The parts of a node must be nodes too, so the
number 3 is written `ir.Const(3, "int32")`.

`everywhere` applies a rule to a whole function, and you can use it as it is. `ir.map_expressions`
goes through the function's trees, and `ir.rewrite` calls the rule on each node of one tree.

`DEFAULT_PASSES` holds the passes that refcomp runs anyway. Ours goes after them.
"""


# %%
def everywhere(function, rule):
    body = ir.map_expressions(function.body, lambda tree: ir.rewrite(tree, rule))
    return replace(function, body=body)  # a copy of the function, with the new body


def shift_for_multiply(function):
    def rule(node):
        if isinstance(node, ir.Call) and node.op == "mul" and node.dtype == "int32":
            x, y = node.args
            if isinstance(y, ir.Const) and y.value == 8:
                return ir.Call("shl", x, ir.Const(3, "int32"))
        return node

    return everywhere(function, rule)


passes = [*DEFAULT_PASSES, shift_for_multiply]
show("With the new pass", rc.lower(s, [A, B], passes=passes))
show("The check", rc.check(s, [A, B], passes=passes))

# %% [markdown]
"""
## Finding the pass that is wrong

Processors divide by rounding toward zero, which the IR calls "truncdiv". Python's `//`, called
"floordiv", rounds down. Swapping one for the other looks harmless, until a number is negative:
-7 // 4 is -2, and rounding toward zero gives -1.

`rc.check` would only say that the kernel is wrong. `rc.verify` compares with the oracle after every
pass, and so names the one at fault. To run IR that is half lowered, it uses an *interpreter*: a
slow program that carries out the statements one by one, and watches each load and store.
"""


# %%
def careless_division(function):
    def rule(node):
        if isinstance(node, ir.Call) and node.op == "floordiv":
            return ir.Call("truncdiv", *node.args)
        return node

    return everywhere(function, rule)


try:
    rc.verify(s, [A, B], passes=[*passes, careless_division])
except rc.MismatchError as error:
    show("With a faulty pass", error)

# %% [markdown]
"""
## Exercise

A remainder, `x % n`, is a call of "floormod", and is slow. If `n` is a power of two, the remainder
is just the lowest bits of `x`: `x % 4` equals `x & 3`, and `x % 16` equals `x & 15`, even for a
negative `x`. The IR calls `&` "and".

Write a pass that makes this change for int32 nodes, wherever `n` is a constant power of two. It
must leave `x % 6` alone.
"""


# %%
def mask_for_remainder(function):
    raise NotImplementedError


grade(mask_for_remainder, judges.mask_for_remainder)

# %% [markdown]
"""
In refcomp's source, [pipeline.py](../../lowering/pipeline.py) lists the passes in their order.

Next: [10. Models](10_onnx.py)
"""
