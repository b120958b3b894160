"""One step of the gradient-descent methods in the preview domain for training.

Each takes a rate, a step number, then all the tensors, all their gradients and all of each kind of
state. It returns all the new tensors, then all of each kind of new state.
"""

from collections.abc import Callable, Sequence

from refcomp import te
from refcomp.errors import ExprError
from refcomp.kernels.operators.operands import check_choice, only_element
from refcomp.kernels.registry import operator
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import elementwise


def _stepped(
    rule: Callable[..., tuple[Expr, ...]],
    rate: Tensor,
    step: Tensor,
    tensors: Sequence[Tensor],
    kinds: int,
    decay: float,
) -> tuple[Tensor, ...]:
    """Apply `rule(rate, step, x, gradient, *states)`, with the L2 penalty in the gradient."""
    count, spare = divmod(len(tensors), kinds)
    if spare or not count:
        raise ExprError(f"the tensors come in groups of {kinds}, but there are {len(tensors)}")

    def updated(result: int, group: Sequence[Tensor]) -> Tensor:
        def element(x: Expr, gradient: Expr, *states: Expr) -> Expr:
            scalars = only_element(rate, "R", x.dtype), only_element(step, "T", x.dtype)
            return rule(*scalars, x, decay * x + gradient, *states)[result]

        return elementwise(element, *group, name="step")

    return tuple(updated(r, tensors[n::count]) for r in range(kinds - 1) for n in range(count))


@operator("Adagrad")
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    def rule(r: Expr, t: Expr, x: Expr, gradient: Expr, squares: Expr) -> tuple[Expr, ...]:
        squares += gradient * gradient
        return x - r / (1 + t * decay_factor) * gradient / (te.sqrt(squares) + epsilon), squares

    return _stepped(rule, rate, step, tensors, 3, norm_coefficient)


@operator("Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    def rule(
        r: Expr, t: Expr, x: Expr, gradient: Expr, mean: Expr, squares: Expr
    ) -> tuple[Expr, ...]:
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        r = te.if_then_else(t > 0, r * te.sqrt(1 - beta**t) / (1 - alpha**t), r)
        x -= r * mean / (te.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * x, mean, squares

    return _stepped(rule, rate, step, tensors, 4, norm_coefficient)


@operator("Momentum")
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    check_choice(mode, ("standard", "nesterov"), "mode")

    def rule(r: Expr, t: Expr, x: Expr, gradient: Expr, velocity: Expr) -> tuple[Expr, ...]:
        velocity = alpha * velocity + te.if_then_else(t > 0, beta * gradient, gradient)
        return x - r * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity

    return _stepped(rule, rate, step, tensors, 3, norm_coefficient)
