# %% [markdown]
"""
# 11. Testing a back end

**How do you find a fault that nobody has thought of?**

A *back end* is anything that can run a model: refcomp, another compiler, or the software of a new
chip. Tests that are written by hand try only what their author imagined. But with an oracle you
need not know the answers, so a program can make up the tests. Each is a small random model with
inputs for it, and is called a *case*. Testing on random cases is *fuzzing*.

A random case that fails is often large and confusing. So the tester tries smaller and simpler ones,
and keeps each that still fails. That is *shrinking*.

![Draw a case, run it both ways, and shrink it if they differ.](pictures/11_testing_a_back_end.svg)

## A back end that seems to work

`Device`, in [faulty_device.py](faulty_device.py), runs one operator: Neg, which changes the sign of
each element. It has a fault, so don't read it yet. Like every back end for ONNX, it has a function
`prepare` that takes a model, and gives something with a method `run`.
"""

# %%
import tempfile

import judges
import numpy as np
import onnx.parser
from display import show
from faulty_device import Device
from grading import grade

from refcomp import conformance

negate = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    negate (float[n] x) => (float[n] y) { y = Neg(x) }""")  # n: any length will do
prepared = Device.prepare(negate, "CPU")
show("A test by hand", prepared.run([np.float32([1, -2, 3, 0])])[0])

# %% [markdown]
"""
## Thirty random cases

*Conformance* means doing what a standard says, here ONNX's. `conformance.conform` draws cases,
compares the back end with the oracle, shrinks what fails, and writes its report to a folder. The
back end runs in a process of its own, so even a crash costs only one case.

The options below ask for 30 cases of Neg on float32, each a model of a single node, one at a time.
"""

# %%
with tempfile.TemporaryDirectory() as folder:
    report = conformance.conform(
        Device, folder, cases=30, ops="Neg", dtypes="float32", sources="nodes", jobs=1
    )
show("The report", report)

# %% [markdown]
"""
Many cases failed, but they seem to have one cause, so they are reported once, as a *finding*. The
report calls the model's input `x0` and its output `y0`. It also names a script that shows the fault
again, which we have thrown away with the temporary folder.

Here is the finding's case after shrinking. Its values have all become 1, so the fault needs no
special ones. But it does seem to need a certain number of elements.
"""

# %%
case = report.findings[0].case
x = case.inputs["x0"]
show("The input", x)
show("What the back end gives", Device.prepare(case.model, "CPU").run([x])[0])

# %% [markdown]
"""
The first few elements are right, and the last ones were never negated. The device works in
vectors, and forgets what is left over. That is the other way to get lesson 4's tail wrong: it does
not run past the end, but stops short. Such faults are common, so the tester draws many sizes near
those of vectors.

## Exercise

Shrinking makes a case small, but not always the smallest. Return the shortest float32 array of one
dimension on which the device is wrong. You can experiment with `prepared.run`.
"""


# %%
def smallest_failure():
    raise NotImplementedError


grade(smallest_failure, judges.smallest_failure)

# %% [markdown]
"""
In refcomp's source, [shrinking.py](../../conformance/shrinking.py) makes a case small.

Next: [12. Fusion and memory](12_fusion_and_memory.py)
"""
