"""Grades the exercise of a lesson by running it. With --solution, it grades the solution."""

import inspect
import sys
import traceback

import numpy as np
import solutions

import refcomp as rc
from refcomp import ir, te


class NotYet(AssertionError):
    """What is wrong with an answer, and what to try next."""

    def __init__(self, problem, advice):
        super().__init__(problem)
        self.advice = advice


def expect(condition, problem, advice):
    if not condition:
        raise NotYet(problem, advice)


def grade(exercise, judge):
    """Print whether `exercise` is right, and if not, what to try next."""
    if "--solution" in sys.argv:
        exercise = getattr(solutions, exercise.__name__)
    print(f"\n{feedback(exercise, judge)}")


def feedback(exercise, judge):
    """`judge(exercise)` raises if anything is wrong. Its docstring is the advice of last resort."""
    try:
        judge(exercise)
    except Exception as error:  # a student's code may raise anything
        advice = error.advice if isinstance(error, NotYet) else inspect.getdoc(judge)
        problem = f"Not yet: {describe(error, exercise)}"
        return f"{problem}\nTry next: {' '.join(advice.split())}" if advice else problem
    return f"Right: {exercise.__name__} passes."


def describe(error, exercise):
    """The error in a sentence, with the student's own line if it was raised there."""
    if isinstance(error, NotImplementedError):
        return str(error) or f"the function {exercise.__name__} is still to be written."
    if isinstance(error, AssertionError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == exercise.__code__.co_filename]
    place = f"\n  in line {own[-1].lineno}: {own[-1].line}" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def assert_means(tensor, inputs, meaning, advice="Compare the two, element by element."):
    """Compiled, `tensor` agrees with the oracle, and the oracle with a NumPy function."""
    expect(
        isinstance(tensor, te.Tensor),
        f"your function returns {tensor!r}, which is not a tensor.",
        "End it with `return te.compute(...)`.",
    )
    random = np.random.default_rng(0)
    arrays = [random.integers(1, 10, x.shape).astype(x.dtype) for x in inputs]
    wanted = meaning(*arrays)
    expect(
        tuple(tensor.shape) == wanted.shape,
        f"the shape is {tuple(tensor.shape)}, but should be {wanted.shape}.",
        "The first argument of te.compute is the shape of the result.",
    )
    found = rc.evaluate(tensor, dict(zip(inputs, arrays, strict=True)))
    given = "".join(f"{x.name} =\n{array}\n" for x, array in zip(inputs, arrays, strict=True))
    problem = f"for\n{given}it gives\n{found}\nbut should give\n{wanted}"
    expect(np.allclose(found, wanted), problem, advice)
    rc.check(te.create_schedule(tensor.op), [*inputs, tensor])


def statements(schedule, args, kind):
    """The statements of one class in the lowered function, outermost first."""
    body = rc.lower(schedule, args).body
    return [statement for statement in ir.walk_statements(body) if isinstance(statement, kind)]
