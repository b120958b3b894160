"""Grades the exercise of a lesson by running it. With --solution, it grades the solution."""

import sys

import numpy as np
import solutions

import refcomp as rc
from refcomp import ir, te


def grade(exercise, judge):
    """`judge(exercise)` raises an error that says what is wrong, if anything is."""
    if "--solution" in sys.argv:
        exercise = getattr(solutions, exercise.__name__)
    try:
        judge(exercise)
    except NotImplementedError as error:
        print(f"\nNot yet: {str(error) or f'write the function {exercise.__name__}'}")
    except (AssertionError, rc.RefcompError) as error:
        print(f"\nNot yet: {error}")
    else:
        print(f"\nRight: {exercise.__name__} passes.")


def assert_means(tensor, inputs, meaning):
    """Compiled, `tensor` agrees with the oracle, and the oracle with a NumPy function."""
    assert isinstance(tensor, te.Tensor), "return the tensor that te.compute gives"
    rc.check(te.create_schedule(tensor.op), [*inputs, tensor])
    random = np.random.default_rng(0)
    arrays = [random.integers(-9, 9, x.shape).astype(x.dtype) for x in inputs]
    found, wanted = rc.evaluate(tensor, dict(zip(inputs, arrays, strict=True))), meaning(*arrays)
    assert found.shape == wanted.shape, f"the shape is {found.shape}, not {wanted.shape}"
    assert np.allclose(found, wanted), f"it gives\n{found}\nbut should give\n{wanted}"


def statements(schedule, args, kind):
    """The statements of one class in the lowered function, outermost first."""
    body = rc.lower(schedule, args).body
    return [statement for statement in ir.walk_statements(body) if isinstance(statement, kind)]
