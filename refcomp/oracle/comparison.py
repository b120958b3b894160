"""`compare`: a result against its expectation, element by element."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refcomp.errors import MismatchError
from refcomp.ir import dtypes
from refcomp.oracle.enclosure import enclose, ulp
from refcomp.oracle.expectation import Expectation


@dataclass(frozen=True)
class Element:
    """One element of a result. `ratio` is its error as a multiple of its bound."""

    index: tuple[int, ...]
    expected: Any
    actual: Any
    bound: float
    ratio: float


@dataclass(frozen=True)
class Comparison:
    """How a tensor compares. `problem` says why its elements could not be, if they could not.

    `ulps` is `largest_error` in units in the last place of the largest element, for floats.
    """

    name: str
    elements: int
    mismatches: int = 0
    exact: int = 0
    undecided: int = 0
    largest_error: float = 0.0
    worst: Element | None = None
    problem: str = ""
    ulps: float = 0.0

    @property
    def ok(self) -> bool:
        """Whether the tensor is one that a correct compiler could give."""
        return not self.problem and not self.mismatches

    def require(self) -> None:
        """Raise `MismatchError` unless the tensor is `ok`."""
        if not self.ok:
            raise MismatchError(str(self))

    def __str__(self) -> str:
        worst = self.worst
        if self.problem or worst is None:
            return f"{self.name} {self.problem or 'is empty'}"
        if self.mismatches:
            allowed = f"within {worst.bound:.3g}" if worst.bound else "exactly"
            return (
                f"{self.name}{list(worst.index) or ''} is {worst.actual!r}, but should be "
                f"{worst.expected!r} {allowed}; "
                f"{self.mismatches} of {self.elements} elements are wrong"
            )
        agree = "1 element agrees" if self.elements == 1 else f"{self.elements} elements agree"
        if self.exact == self.elements:
            return f"{self.name}: {agree} exactly"
        undecided = f"; {self.undecided} are undecided" if self.undecided else ""
        # Not as a share of the bound: that is so tight that one right rounding often fills it.
        ulps = f", or {self.ulps:.3g} ULP of the largest element" if self.ulps else ""
        return f"{self.name}: {agree}, with errors up to {self.largest_error:.3g}{ulps}{undecided}"


def compare(actual: Any, expectation: Expectation, name: str = "result") -> Comparison:
    """Compare an array with what `expect` gave. A difference is reported, and raises nothing."""
    actual, dtype, elements = np.asarray(actual), expectation.dtype, expectation.value.size
    if actual.dtype != dtypes.to_numpy(dtype):
        return Comparison(name, elements, problem=f"is {actual.dtype}, but should be {dtype}")
    if actual.shape != expectation.shape:
        problem = f"has shape {actual.shape}, but should have {expectation.shape}"
        return Comparison(name, elements, problem=problem)
    if not elements:
        return Comparison(name, elements)
    value, bound, undecided = expectation.value, expectation.bound, expectation.undecided
    with np.errstate(all="ignore"):
        found = enclose(actual, dtype)
        inside = (expectation.low <= found.value) & (found.value <= expectation.high)
        wrong = ~(inside | (found.nan & expectation.nan))
        error = np.abs(found.value.astype(np.float64) - value.astype(np.float64))
        ratio = np.nan_to_num(error / bound, nan=0, posinf=np.inf)
    # Among elements that had to be exact, the largest error is the worst.
    ratio = np.where(wrong & ~(ratio > 1), np.inf, ratio)
    rank = np.where(wrong, ratio, -1) if wrong.any() else ratio
    ties = np.where(rank == rank.max(), np.nan_to_num(error, nan=np.inf), -1)
    index = tuple(map(int, np.unravel_index(np.argmax(ties), actual.shape)))
    numbers = (field[index].item() for field in (value, found.value, bound, ratio))
    measured = np.isfinite(error) & ~undecided
    largest_error, ulps = float(np.max(error, initial=0, where=measured)), 0.0
    if dtypes.is_float(dtype):
        ulps = largest_error / float(ulp(np.max(np.abs(value), initial=0, where=measured), dtype))
    return Comparison(
        name,
        elements,
        mismatches=int(wrong.sum()),
        exact=int(((bound == 0) & ~undecided).sum()),
        undecided=int(undecided.sum()),
        largest_error=largest_error,
        ulps=ulps,
        worst=Element(index, *numbers),
    )
