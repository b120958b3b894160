"""Further calls of one node: with new values, new settings such as `axes`, or a larger shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.case import model_of
from refcomp.conformance.cases.model import node_graph
from refcomp.conformance.cases.registry import NodeCase
from refcomp.conformance.cases.values import RANDOM
from refcomp.conformance.judging.reference import run_on_oracle
from refcomp.errors import RefcompError

# The operators with an input that real models have constant, and that a compiler therefore folds.
HAVE_SETTINGS = (
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2"),
    *("ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp", "CumSum", "CumProd", "TopK", "OneHot"),
    *("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Resize"),
    *("ConstantOfShape", "Range", "CenterCropPad"),
)
_TRIES = 12
_MOST_EXPANDED = 1 << 18  # elements, if no size of the input were to meet its like


class Recording:
    """A generator's `case`, and what was drawn for it, so that it can be drawn again in part.

    The generator itself makes each variant, so a variant is as valid as any of its cases.
    """

    def __init__(self, draw: DrawFn, generate: Callable[[Any], NodeCase]) -> None:
        self._draw, self._generate = draw, generate
        self._tape: list[Any] = []
        self.case = generate(self._record)

    def _record(self, strategy: st.SearchStrategy[Any]) -> Any:
        self._tape.append(_copied(value := self._draw(strategy)))
        return value

    def _variant(self, kept: int) -> NodeCase:
        """With the first `kept` draws as they were, except that arrays have new elements."""
        tape = iter(self._tape[:kept])

        def replay(strategy: st.SearchStrategy[Any]) -> Any:
            for old in tape:
                if not isinstance(old, np.ndarray | np.random.Generator):
                    return _copied(old)
                new = self._draw(strategy)  # which may choose between an array and none
                return new if _form(new) == _form(old) else _copied(old)
            return self._draw(strategy)

        return self._generate(replay)

    def with_new_values(self) -> NodeCase:
        """The same node on other values."""
        return self._variant(len(self._tape))

    @property
    def settings(self) -> list[int]:
        """The places of the inputs that are settings, and that have a value to change."""
        given = {n for n, x in enumerate(self.case.inputs) if x is not None and x.size}
        return [n for n in self.case.constant if n in given]

    def with_new_settings(self, results: Callable[[NodeCase], Any]) -> NodeCase | None:
        """The same node with other settings, under which its `results` differ."""
        case, settings = self.case, self.settings
        for _ in range(_TRIES if settings else 0):
            other = self._variant(self._draw(st.integers(0, len(self._tape) - 1)))
            if _outline(other, settings) == _outline(case, settings):
                stale = [case.inputs[n] if n in settings else x for n, x in enumerate(other.inputs)]
                is_new = any(not np.array_equal(stale[n], other.inputs[n]) for n in settings)  # type: ignore[arg-type]
                if is_new and results(other) != results(replace(other, inputs=stale)):
                    return other
        return None


def _copied(value: Any) -> Any:
    """Generators edit what they draw."""
    return value.copy() if isinstance(value, np.ndarray | list | dict | set) else value


def _form(value: Any) -> Any:
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else type(value)


def _outline(case: NodeCase, settings: Sequence[int]) -> Any:
    """What a model fixes."""
    inputs = [
        None if x is None else (x.dtype, x.shape if n in settings else x.ndim)
        for n, x in enumerate(case.inputs)
    ]
    return inputs, repr(case.attributes), case.num_outputs


def with_turned_setting(operator: str, opset: int, recording: Recording) -> NodeCase | None:
    """The same node with its axes moved along, or its sizes in another order, if that is valid.

    A generator that draws again seldom keeps the length of such a list, which the model fixes.
    """
    if len(recording.settings) != 1:
        return None
    case, (place,) = recording.with_new_values(), recording.settings
    name = onnx.defs.get_schema(operator, opset).inputs[place].name
    old, turned = np.asarray(case.inputs[place]), []
    if name in ("axes", "axis"):
        rank = np.ndim(case.inputs[0]) + (old.size if operator == "Unsqueeze" else 0)  # type: ignore[arg-type]
        turned = [(old + shift) % rank - rank * (old < 0) for shift in range(1, rank)]
    elif operator == "Expand" and np.size(case.inputs[0]) * old.prod() > _MOST_EXPANDED:  # type: ignore[arg-type]
        return None
    elif name in ("shape", "split"):
        turned = [np.roll(old, shift) for shift in range(1, old.size)]
    before = results_of(operator, opset, case) if turned else None
    for new in turned:
        inputs = [*case.inputs[:place], np.asarray(new, old.dtype), *case.inputs[place + 1 :]]
        results = results_of(operator, opset, other := replace(case, inputs=inputs))
        if results and results != before:
            return other
    return None


def with_larger_shape(draw: DrawFn, operator: str, opset: int, case: NodeCase) -> NodeCase | None:
    """The same node with a longer axis in its first input, if ONNX and the oracle accept one.

    Its elements are repeated, so they stay in their domain. Indices and windows still fit.
    """
    if not case.inputs or 0 in case.constant or case.inputs[0] is None or not case.inputs[0].size:
        return None
    random, shape = draw(RANDOM), case.inputs[0].shape
    for axis in random.permutation(range(-len(shape), 0)):
        size = shape[axis]
        kept = random.permutation(size + int(random.integers(1, min(size, 16) + 2))) % size
        for group in _groups(case, axis):
            inputs = [
                np.asarray(x).take(kept, axis) if n in group else x
                for n, x in enumerate(case.inputs)
            ]
            if results_of(operator, opset, grown := replace(case, inputs=inputs)):
                return grown
    return None


def _groups(case: NodeCase, axis: int) -> Iterator[set[int]]:
    """The first input alone, then with those that line up with it."""
    yield {0}
    sizes = {
        n: x.shape[axis]
        for n, x in enumerate(case.inputs)
        if x is not None and x.ndim >= -axis and n not in case.constant
    }
    if len(aligned := {n for n, size in sizes.items() if size == sizes[0]}) > 1:
        yield aligned


def results_of(operator: str, opset: int, case: NodeCase) -> Any:
    """What the oracle gives, in a comparable form; None if it or ONNX refuses the node."""
    graph, feeds = node_graph(operator, case, opset)
    try:
        onnx.shape_inference.infer_shapes(model_of(graph), strict_mode=True)
        results = run_on_oracle(graph.nodes[0], {**feeds, **graph.initializers})
    except (RefcompError, onnx.shape_inference.InferenceError):
        return None
    return [(y.shape, y.tobytes()) for y in results.values()]
