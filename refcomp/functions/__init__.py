"""`rc.jit`: the front end for Python functions, as `refcomp.graph` is that for ONNX models.

decorator.py        `jit`, and the division of a call's arguments into arrays and constants
operators.py        a function with its constants settled: its Plans, and the short way of a call
function_trace.py   from the function to a trace, and the key of that in the cache
array_libraries.py  what a call needs of the caller's library of arrays
torch_tensors.py    the same for PyTorch
torch_calls.py      the way into autograd
torch_operators.py  the way into the graphs of `torch.compile`
gradients.py        the function that gives another's gradients
reports.py          `check` and `explain`
"""

from refcomp.functions.decorator import JitFunction, jit

__all__ = ["JitFunction", "jit"]
