"""The judge of the project. It runs a student's text on arrays that watch each load and store."""

import numpy as np
import project_programs as programs
from grading import NotYet, advice_on, describe, expect

import refcomp as rc
from refcomp import te

MILESTONES = {
    "Arithmetic": (
        programs.arithmetic,
        "In `expression`, look each call's symbol up in a dict, and keep the brackets around it.",
    ),
    "Any number of dimensions": (
        programs.dimensions,
        "In `stage`, start from the line that stores. Then, for each axis from the last to the "
        "first, indent what you have and put a `for` above it. With no axes, the index is ().",
    ),
    "Choices": (
        programs.choices,
        "A Select is `(x if condition else y)`, with the brackets. A Cast is just its value.",
    ),
    "Sums": (
        programs.sums,
        "If tensor.op.reduce_axis is not empty, store 0 first. Then add the term to the element, "
        "inside a loop for each reduce axis. Such a loop starts at axis.dom.min, and stops "
        "before min + extent.",
    ),
    "Several stages": (
        programs.stages,
        "Write a function that visits tensor.op.input_tensors first, and then adds the tensor's "
        "own `allocate` and loops. Keep a set of those that are done, starting with the inputs.",
    ),
    "A split": (
        programs.splits,
        "Write an outer loop that rounds extent / factor up, and an inner one over range(factor). "
        "In them, set the axis to outer * factor + inner, and guard the rest with an `if`.",
    ),
    "Random programs": (
        programs.random_programs,
        "Take stages and terms out of this program until you have the least that still fails.",
    ),
}


class Watched:
    """An array that refuses an index out of range, and a load before the first store."""

    def __init__(self, shape, values=None):
        self.values = np.full(shape, np.nan) if values is None else values.astype("float64")

    def __getitem__(self, index):
        if np.isnan(value := self.values[self.checked(index)]):
            raise ValueError(f"the element {index} is loaded before anything was stored there")
        return value

    def __setitem__(self, index, value):
        self.values[self.checked(index)] = value

    def checked(self, index):
        index, shape = index if isinstance(index, tuple) else (index,), self.values.shape
        is_inside = all(0 <= i < n for i, n in zip(index, shape, strict=False))
        if len(index) != len(shape) or not is_inside:
            raise IndexError(f"there is no element {list(index)} in the shape {shape}")
        return index


def tensors_of(tensor):
    """The tensor and all that it is computed from, each once, producers first."""
    earlier = [found for source in tensor.op.input_tensors for found in tensors_of(source)]
    return list(dict.fromkeys([*earlier, tensor]))


def formula(tensor):
    axes = ", ".join(axis.var.name for axis in tensor.op.axis) or "()"
    notes = [f"of shape {tensor.shape}"]
    for axis in tensor.op.reduce_axis:
        notes.append(f"{axis.var.name} from {axis.dom.min}, with extent {axis.dom.extent}")
    return f"  {tensor.name}[{axes}] = {tensor.op.body[0]}    # {'; '.join(notes)}"


def run(text, inputs, stages, factor):
    """Raise unless `text` computes the last of `stages`, in the way that the project asks."""
    output, buffers, ranges = stages[-1], [], []

    def allocate(shape):
        buffers.append(Watched(shape))
        return buffers[-1]

    def watched_range(*bounds):
        ranges.append(range(*bounds))
        return ranges[-1]

    names = {"allocate": allocate, "range": watched_range}
    exec(text, names)
    random = np.random.default_rng(0)
    feeds = {x: random.integers(-4, 5, x.shape).astype("float32") for x in inputs}
    found, wanted = Watched(output.shape), rc.evaluate(output, feeds)
    names["main"](*(Watched(None, array) for array in feeds.values()), found)
    expect(
        len(buffers) < len(stages),
        "it allocates more buffers than there are producers",
        "Allocate each producer once. The inputs and the output are arguments, and need none.",
    )
    problem = f"it gives\n{found.values}\nbut the oracle gives\n{wanted}"
    if np.isnan(found.values).any():
        problem += "\nEach nan is an element that your text never stores."
    assert np.allclose(found.values, wanted), problem
    expect(
        not factor or range(factor) in ranges,
        f"it has no loop over range({factor})",
        f"Let the inner loop always run {factor} times, and skip what is too much with a guard.",
    )


def my_lowering(answer):
    for number, (title, (examples, advice)) in enumerate(MILESTONES.items(), 1):
        for output, factor in examples():
            tensors = tensors_of(output)
            inputs = [tensor for tensor in tensors if isinstance(tensor.op, te.PlaceholderOp)]
            stages = [tensor for tensor in tensors if tensor not in inputs]
            story = [f"milestone {number}, {title}. The program is", *map(formula, stages)]
            story += [f"with factor={factor}"] if factor else []
            try:
                text = answer(inputs, output, factor)
                expect(isinstance(text, str), "my_lowering does not return a string", advice)
                story += ["Your text is", text]
                run(text, inputs, stages, factor)
            except Exception as error:  # the student's code, or the text that it wrote
                advice = error.advice if isinstance(error, NotYet) else advice_on(error) or advice
                raise NotYet("\n".join([*story, describe(error, answer)]), advice) from None
        print(f"Milestone {number}, {title}: done")
