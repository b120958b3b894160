"""Grades the exercise of a lesson by running it. With --solution, it grades the solution."""

import inspect
import re
import sys
import traceback

import numpy as np
import solutions

import refcomp as rc
from refcomp import ir, te

# Errors that a newcomer's slip causes in any exercise, by a pattern of their text.
SLIPS = {
    r"branch on .*&": "& binds more tightly than < does. Put brackets around each comparison.",
    r"does not support ufuncs": "NumPy's functions do not work on expressions. Use those of te.",
    r"'Stage' object has no attribute '(rfactor|cache_)": "That call is on s, and not on s[C].",
    r"only share a name": (
        "You passed another stage's axis. Take a stage's own from s[T].op.axis and "
        "s[T].op.reduce_axis, where T is the tensor that you were given, or that a call returned."
    ),
    r"was split or fused already": "After a split, use the two loops that it returned.",
    r"is read before it is written": "A new buffer holds nothing. Store a first value in it.",
    r"'NoneType' object has no attribute 'rank'": "End your rule with `return node`.",
    r"'int' object has no attribute 'rank'": 'Write the number n as ir.Const(n, "int32").',
    r"'(Load|Call)' object has no attribute 'value'": (
        "That node is not always a constant. First test it with isinstance(node, ir.Const)."
    ),
    r"'PlaceholderOp' object has no attribute": "That tensor is one of `inputs`. Give it no loops.",
    r"'div' needs floats": "An extent is an expression. int(extent) gives the number.",
}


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
    """`judge(exercise)` raises an error if anything is wrong."""
    try:
        judge(exercise)
    except Exception as error:  # a student's code may raise anything
        if isinstance(error, NotYet):
            advice = error.advice
        elif type(error) is NotImplementedError:
            advice = hints(judge)[0]
        else:
            advice = advice_on(error) or recipe(judge)
        problem = f"Not yet: {describe(error, exercise)}"
        return f"{problem}\nTry next: {advice}" if advice else problem
    return f"Right: {exercise.__name__} passes."


def hints(judge):
    """The paragraphs of a judge's docstring: a question to start with, and then how it is done."""
    return [" ".join(part.split()) for part in (inspect.getdoc(judge) or "").split("\n\n")]


def recipe(judge):
    return hints(judge)[-1]


def advice_on(error):
    return next((advice for slip, advice in SLIPS.items() if re.search(slip, str(error))), None)


def describe(error, exercise):
    """The error in a sentence, with the student's own line if it was raised there."""
    if type(error) is NotImplementedError:
        return str(error) or f"the function {exercise.__name__} is still to be written."
    if isinstance(error, AssertionError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == exercise.__code__.co_filename]
    place = f"\n  in line {own[-1].lineno}: {own[-1].line}" if own else ""
    kind = "" if isinstance(error, rc.RefcompError) else f"{type(error).__name__}: "
    return f"{kind}{error}{place}"


def assert_means(tensor, inputs, meaning, advice="Compare the two, element by element."):
    """Compiled, `tensor` agrees with the oracle, and the oracle with a NumPy function."""
    expect(
        isinstance(tensor, te.Tensor),
        f"your function returns a {type(tensor).__name__}, and not a tensor.",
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
