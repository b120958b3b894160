"""RNN, GRU and LSTM: a `te.scan` for each direction.

Row 0 of a state is its initial value, and row `t` is its value after `t` steps. The product of
the input and its weights needs no state, so it is done for all steps at once, before the scan.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.operands import check_choice, check_rank, check_shape
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.operators.reshaping import moved
from refcomp.kernels.registry import operator
from refcomp.kernels.static import Size, is_certain, shape_of
from refcomp.te import Expr, Tensor

Activation = Callable[[Expr], Expr]
Names = Sequence[str] | None
Floats = Sequence[float] | None

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: te.max(x, 0), ()),
    "tanh": (te.tanh, ()),
    "sigmoid": (te.sigmoid, ()),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda a, x: te.if_then_else(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: te.if_then_else(x < a, 0, x), (1.0,)),
    "scaledtanh": (lambda a, b, x: a * te.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: te.min(te.max(a * x + b, 0), 1), (0.2, 0.5)),
    "elu": (lambda a, x: te.if_then_else(x < 0, a * te.expm1(x), x), (1.0,)),
    "softsign": (lambda x: x / (1 + te.abs(x)), ()),
    "softplus": (lambda x: te.max(x, 0) + te.log1p(te.exp(-te.abs(x))), ()),
}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_UNSPECIFIED = (
    "Past the end of a sequence Y is zero. A sequence of length 0 keeps its initial state.",
    "Only an activation that takes an alpha or a beta consumes one.",
)


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> list[Activation]:
    supplies = iter(alphas or ()), iter(betas or ())
    functions: list[Activation] = []
    for name in names:
        check_choice(name.lower(), _ACTIVATIONS, "an activation")
        function, defaults = _ACTIVATIONS[name.lower()]
        functions.append(partial(function, *map(next, supplies, defaults)))
    return functions


@dataclass(frozen=True)
class _Direction:
    """One pass over the sequence: what a cell needs in order to define a step."""

    number: int
    backward: bool
    x: Tensor
    w: Tensor
    r: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    activations: Sequence[Activation]
    clip: float | None

    @property
    def shape(self) -> tuple[Size, Size, Size]:
        """The shape of a state."""
        return shape_of(self.x)[0] + 1, shape_of(self.x)[1], shape_of(self.r)[2]

    def activate(self, which: int, value: Expr) -> Expr:
        """One of the node's activations, applied to the clipped value."""
        if self.clip is not None:
            value = te.min(te.max(value, -self.clip), self.clip)
        return self.activations[which](value)

    def _time(self, t: Expr) -> Expr:
        """The position in the sequence that step `t` consumes."""
        return self.shape[0] - 1 - t if self.backward else t - 1

    def _gates(
        self, products: Tensor, time: Callable[[Expr], Expr], first: int, biases: int
    ) -> Any:
        hidden = self.shape[2]

        def gate(number: int, t: Expr, b: Expr, j: Expr) -> Expr:
            value = products[time(t), b, (number - first) * hidden + j]
            if self.bias is None:
                return value
            return value + self.bias[self.number, biases + number * hidden + j]

        return gate

    def from_input(self) -> Any:
        """The input's share of the gates, as a function of (gate, step, batch, unit)."""
        k, shape = te.reduce_axis((0, self.x.shape[2]), "k"), (*self.x.shape[:2], self.w.shape[1])
        products = te.compute(
            shape,
            lambda t, b, g: te.sum(self.x[t, b, k] * self.w[self.number, g, k], axis=k),
            "input_gates",
        )
        return self._gates(products, self._time, 0, 0)

    def from_state(self, state: Tensor, gates: range, lag: int = 1) -> Any:
        """The same for the share that `state`, `lag` rows earlier, has in these gates."""
        rows, batch, hidden = self.shape
        k, first = te.reduce_axis((0, hidden), "k"), gates.start * hidden
        products = te.compute(
            (rows, batch, len(gates) * hidden),
            lambda t, b, g: te.sum(
                state[t - lag, b, k] * self.r[self.number, first + g, k], axis=k
            ),
            "state_gates",
        )
        return self._gates(products, lambda t: t, gates.start, shape_of(self.r)[1])

    def update(self, state: Tensor, formula: Callable[[Expr, Expr, Expr], Expr]) -> Tensor:
        """The next row of `state`. A sequence's state stands still outside its length."""

        def element(t: Expr, b: Expr, j: Expr) -> Expr:
            if self.lengths is None:
                return formula(t, b, j)
            running = self._time(t) < self.lengths[b]
            return te.if_then_else(running, formula(t, b, j), state[t - 1, b, j])

        return te.compute(self.shape, element, f"next_{state.name}")

    def run(self, cell: Callable[..., list[Tensor]], initial: Sequence[Tensor | None]) -> Any:
        """Every row of each state."""

        def first_row(given: Tensor | None, _: Expr, b: Expr, j: Expr) -> Expr:
            return te.const(0, self.x.dtype) if given is None else given[self.number, b, j]

        shape = (1, *self.shape[1:])
        inits = [te.compute(shape, partial(first_row, given), "initial") for given in initial]
        if is_certain(self.shape[0] == 1):
            return inits
        states = [te.placeholder(self.shape, self.x.dtype, name) for name in "hc"[: len(inits)]]
        rows = te.scan(inits, cell(self, *states), states, name="recurrence")
        return rows if len(states) > 1 else [rows]


def _outputs(passes: Sequence[_Direction], states: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """The hidden state at every position, and then the last value of each state."""
    (rows, batch, hidden), lengths = passes[0].shape, passes[0].lengths

    def by_direction(d: Expr, values: Sequence[Expr]) -> Expr:
        return values[0] if len(values) == 1 else te.if_then_else(d == 0, *values)

    def sequence(t: Expr, d: Expr, b: Expr, j: Expr) -> Expr:
        steps = [rows - 1 - t if direction.backward else t + 1 for direction in passes]
        value = by_direction(d, [s[0][step, b, j] for s, step in zip(states, steps, strict=True)])
        return value if lengths is None else te.if_then_else(t < lengths[b], value, 0)

    def last(which: int, d: Expr, b: Expr, j: Expr) -> Expr:
        return by_direction(d, [state[which][rows - 1, b, j] for state in states])

    shape = (len(passes), batch, hidden)
    finals = [te.compute(shape, partial(last, which), "last") for which in range(len(states[0]))]
    return [te.compute((rows - 1, *shape), sequence, "sequence"), *finals]


def _layer(
    cell: Callable[..., list[Tensor]],
    gates: int,
    defaults: Sequence[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    activation_alpha: Floats,
    activation_beta: Floats,
    activations: Names,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> tuple[Tensor, ...]:
    def time_first(tensor: Tensor) -> Tensor:
        check_rank(tensor, "the input, and each initial state,", 3)
        return moved(widened(tensor), 1, 0) if layout else widened(tensor)

    check_choice(direction, _BACKWARD, "direction")
    check_choice(layout, (0, 1), "layout")
    given, w, r, bias, lengths = operands
    x, initial = time_first(given), [state and time_first(state) for state in initial]
    check_rank(r, "R", 3)
    count, (_, batch, features) = len(_BACKWARD[direction]), shape_of(x)
    hidden = shape_of(r)[2] if hidden_size is None else hidden_size
    check_shape(w, "W", (count, gates * hidden, features))
    check_shape(r, "R", (count, gates * hidden, hidden))
    check_shape(bias, "B", (count, 2 * gates * hidden))
    check_shape(lengths, "sequence_lens", (batch,))
    for state in initial:
        check_shape(state, "an initial state, in layout 0,", (count, batch, hidden))
    names, each = activations or [*defaults] * count, len(defaults)
    if len(names) not in (count * each, 2 * each):
        raise ExprError(f"activations needs {each} names for each direction, but is {names}")
    functions = _activations(names, activation_alpha, activation_beta)
    tensors = (x, widened(w), widened(r), bias and widened(bias), lengths)
    passes = [
        _Direction(number, backward, *tensors, functions[number * each :], clip)
        for number, backward in enumerate(_BACKWARD[direction])
    ]
    results = _outputs(passes, [each_pass.run(cell, initial) for each_pass in passes])
    return tuple(narrowed(moved(y, y.ndim - 2, 0) if layout else y, given.dtype) for y in results)


def _rnn_cell(step: _Direction, h: Tensor) -> list[Tensor]:
    inputs, states = step.from_input(), step.from_state(h, range(1))
    return [step.update(h, lambda *at: step.activate(0, inputs(0, *at) + states(0, *at)))]


def _gru_cell(linear_before_reset: int, step: _Direction, h: Tensor) -> list[Tensor]:
    update, reset, new = range(3)
    inputs, states = step.from_input(), step.from_state(h, range(3 if linear_before_reset else 2))

    def gate(number: int, *at: Expr) -> Expr:
        return step.activate(0, inputs(number, *at) + states(number, *at))

    if linear_before_reset:

        def recalled(*at: Expr) -> Any:
            return gate(reset, *at) * states(new, *at)
    else:
        kept = te.compute(
            step.shape, lambda t, b, j: gate(reset, t, b, j) * h[t - 1, b, j], "reset"
        )
        recalled = partial(step.from_state(kept, range(new, new + 1), lag=0), new)

    def hidden(t: Expr, b: Expr, j: Expr) -> Expr:
        z, candidate = gate(update, t, b, j), inputs(new, t, b, j) + recalled(t, b, j)
        return (1 - z) * step.activate(1, candidate) + z * h[t - 1, b, j]

    return [step.update(h, hidden)]


def _lstm_cell(
    peepholes: Tensor | None, coupled: int, step: _Direction, h: Tensor, c: Tensor
) -> list[Tensor]:
    admit, emit, forget, new = range(4)
    inputs, states, units = step.from_input(), step.from_state(h, range(4)), step.shape[2]

    def gate(number: int, seen: Expr, t: Expr, b: Expr, j: Expr) -> Expr:
        total = inputs(number, t, b, j) + states(number, t, b, j)
        if peepholes is not None:
            total += peepholes[step.number, number * units + j] * seen
        return step.activate(0, total)

    def cell(t: Expr, b: Expr, j: Expr) -> Expr:
        old = c[t - 1, b, j]
        admitted = gate(admit, old, t, b, j)
        kept = 1 - admitted if coupled else gate(forget, old, t, b, j)
        return kept * old + admitted * step.activate(1, inputs(new, t, b, j) + states(new, t, b, j))

    next_c = step.update(c, cell)

    def hidden(*at: Expr) -> Expr:
        return gate(emit, next_c(*at), *at) * step.activate(2, next_c(*at))

    return [step.update(h, hidden), next_c]


@operator("RNN", since=7, unspecified=_UNSPECIFIED)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    options = (activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    return _layer(_rnn_cell, 1, ["Tanh"], (x, w, r, bias, sequence_lens), [initial_h], *options)


@operator("GRU", since=7, unspecified=_UNSPECIFIED)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    options = (activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    cell, operands = partial(_gru_cell, linear_before_reset), (x, w, r, bias, sequence_lens)
    return _layer(cell, 3, ["Sigmoid", "Tanh"], operands, [initial_h], *options)


@operator(
    "LSTM",
    since=7,
    unspecified=(
        *_UNSPECIFIED,
        "With input_forget, the forget gate is one minus the input gate.",
    ),
)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    check_rank(r, "R", 3)
    check_shape(peepholes, "P", (shape_of(r)[0], 3 * shape_of(r)[2]))
    options = (activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    cell, operands = partial(_lstm_cell, peepholes, input_forget), (x, w, r, bias, sequence_lens)
    return _layer(cell, 4, ["Sigmoid", "Tanh", "Tanh"], operands, [initial_h, initial_c], *options)
