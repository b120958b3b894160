"""The property behind the fuzzing: every way of running a program gives the oracle's result."""

from functools import cache

import numpy as np

import refcomp as rc
from refcomp.ir.statements import Barrier, walk_statements
from refcomp.lowering import pipeline
from refcomp.lowering.builders import build_function
from refcomp.lowering.interpreter import interpret
from refcomp.lowering.passes.narrow_formats import CARRIERS
from refcomp.lowering.target import Target

MARGIN = 256  # bytes on each side of an array, which nothing may write
POISON = 0xA5


def guarded(array):
    """A copy of `array`, and the poisoned memory that it lies in the middle of."""
    memory = np.full(array.nbytes + 2 * MARGIN, POISON, np.uint8)
    inner = memory[MARGIN:-MARGIN].view(array.dtype).reshape(array.shape)
    inner[...] = array
    return inner, memory


def unlike(array):
    """An array that differs from `array` in every element."""
    return np.asarray(array == np.zeros((), array.dtype)).astype(array.dtype)


def assert_computes(program, expected, call, label):
    """`call(*arguments)` writes `expected` to the outputs, and nothing anywhere else."""
    wanted = dict(zip(program.outputs, expected, strict=True))
    initial = {**program.inputs, **{tensor: unlike(array) for tensor, array in wanted.items()}}
    arrays = {
        key: guarded(value) for key, value in initial.items() if isinstance(value, np.ndarray)
    }
    call(*(arrays[arg][0] if arg in arrays else initial[arg] for arg in program.args))
    for tensor, (actual, memory) in arrays.items():
        margins = memory[:MARGIN], memory[-MARGIN:]
        assert all((m == POISON).all() for m in margins), f"{label} wrote outside {tensor.name}"
        right = wanted.get(tensor, initial[tensor])
        same = (actual == right) | ((actual != actual) & (right != right))
        assert same.all(), f"{label} gave {tensor.name} =\n{actual}\nand not\n{right}"


def as_stored(value, param, arg):
    """After the passes for a CPU, a narrow type is its bits."""
    if hasattr(arg, "symbol"):
        return (value.view(param.dtype) if arg.dtype in CARRIERS else value).item()
    return value.view(param.dtype)


def interpreted(program, function, eager=False):
    """`function` as something to call. Unlike a build, this runs no pass on it first."""
    sizes = {key.symbol: value for key, value in program.inputs.items() if hasattr(key, "symbol")}

    def call(*arguments):
        storage = [
            as_stored(np.asarray(value, arg.dtype), param, arg)
            for param, arg, value in zip(function.params, program.args, arguments, strict=True)
        ]
        interpret(function, sizes | dict(zip(function.params, storage, strict=True)), eager=eager)

    return call


def needs_a_gpu(function):
    """Whether threads wait for each other, so that only the interpreter can run `function`."""
    return any(isinstance(s, Barrier) and s.shares for s in walk_statements(function.body))


def assert_agrees(program, ways=("lowered", "prepared"), expected=None, function=None):
    """Run in each of `ways`. "lowered" and "prepared" are interpreted, before and after the passes
    for a CPU; "unjitted" and "numba" are the generated source, and "c" is the generated C.
    """
    if expected is None:
        expected = rc.evaluate(program.outputs, program.inputs)
    function = function or rc.lower(program.schedule, program.args)
    target = Target.parse("numba")
    module = cache(lambda: build_function(function, target, strict=False))
    calls = {
        "lowered": lambda: interpreted(program, function),
        "prepared": lambda: interpreted(program, pipeline.prepare(function, target), eager=True),
        "unjitted": lambda: module().unjitted,
        "numba": module,
        "c": lambda: build_function(function, Target.parse("c"), strict=False),
    }
    for way in ["lowered"] if needs_a_gpu(function) else ways:
        assert_computes(program, expected, calls[way](), way)
