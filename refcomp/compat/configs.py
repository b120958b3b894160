"""`autotvm.get_config()`: a template's knobs, each of them a `refcomp.knob` underneath."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from refcomp.compat.import_hook import NotCoveredError, not_covered
from refcomp.errors import ArgumentError
from refcomp.te import IterVar, Schedule, Tensor
from refcomp.tuning.knobs import knob

_current: ContextVar["Config | None"] = ContextVar("config", default=None)


@dataclass(frozen=True)
class Choice:
    """The value of a knob from `define_knob`."""

    val: Any
    kind = "ot"  # as a log spells it

    @property
    def logged(self) -> Any:
        return self.val


@dataclass(frozen=True)
class Split:
    """The extents of the loops that an axis becomes. The first is -1: whatever is left."""

    size: list[int]
    kind = "sp"

    @property
    def logged(self) -> Any:
        return self.size

    def apply(self, sch: Schedule, op: Tensor, axis: IterVar) -> list[IterVar]:
        loops = []
        for position in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[position:]))
            loops.append(outer)
        return [*loops, axis]


class Config:
    """`fixed` has the values that a log gives to some knobs. The tuner picks the others."""

    def __init__(self, fixed: Mapping[str, Any] | None = None) -> None:
        self._fixed, self.is_fallback, self.flop = fixed or {}, not fixed, 0
        self.options: dict[str, Sequence[Any]] = {}
        self.entities: dict[str, Choice | Split] = {}

    def define_knob(self, name: str, candidates: Sequence[Any]) -> None:
        self.entities[name] = Choice(self._value(name, list(candidates)))

    def define_split(
        self,
        name: str,
        axis: Any,
        policy: str = "factors",
        *,
        num_outputs: int,
        max_factor: int = 1 << 31,
        no_tail: bool = False,
        candidate: Sequence[Sequence[int]] = (),
        filter: Callable[[Split], bool] = lambda split: True,
    ) -> None:
        extent = int(axis.dom.extent if isinstance(axis, IterVar) else axis)
        if policy == "candidate":
            splits = [Split(list(size)) for size in candidate]
        else:
            factors = [n for n in _factors(extent, policy) if n <= max_factor]
            inner = _products(factors, num_outputs - 1, extent, no_tail or policy == "factors")
            splits = [Split([-1, *sizes]) for sizes in inner]
        self.entities[name] = Split(self._value(name, [s.size for s in splits if filter(s)]))

    def _value(self, name: str, options: list[Any]) -> Any:
        self.options[name] = options
        return self._fixed[name] if name in self._fixed else knob(name, options)

    def axis(self, axis: Any) -> Any:
        return axis

    reduce_axis = axis

    def add_flop(self, flop: int) -> None:
        self.flop += flop

    @property
    def index(self) -> int:
        """The number of these values in the space, where the first knob counts fastest."""
        index = 0
        for name, options in reversed(self.options.items()):
            index = index * len(options) + options.index(self.entities[name].logged)
        return index

    def __getitem__(self, name: str) -> Choice | Split:
        if name not in self.entities:
            raise ArgumentError(f"no knob {name!r} is defined, only {', '.join(self.entities)}")
        return self.entities[name]

    def __getattr__(self, name: str) -> Any:
        raise NotCoveredError(not_covered(f"autotvm's cfg.{name}"))

    def __len__(self) -> int:
        return math.prod(map(len, self.options.values()))

    def __repr__(self) -> str:
        lines = [f"  {name}: {len(options)} options" for name, options in self.options.items()]
        return "\n".join([f"ConfigSpace (len={len(self)})", *lines])

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def get_config() -> Config:
    """The configuration of the template that is running. Outside one, every knob has its first."""
    config = _current.get()
    return Config() if config is None else config


def _factors(extent: int, policy: str) -> list[int]:
    small = [n for n in range(1, math.isqrt(extent) + 1) if extent % n == 0]
    divisors, powers = (
        {*small, *(extent // n for n in small)},
        {1 << n for n in range(extent.bit_length())},
    )
    policies = {"factors": divisors, "power2": powers, "verbose": divisors | powers}
    if policy not in policies:
        raise ArgumentError(f"the policies are {', '.join(policies)} and candidate, not {policy!r}")
    return sorted(policies[policy])


def _products(factors: Sequence[int], count: int, extent: int, exact: bool) -> list[list[int]]:
    """Each list of `count` factors whose product fits in `extent` and, if `exact`, divides it."""
    if not count:
        return [[]]
    return [
        [factor, *rest]
        for rest in _products(factors, count - 1, extent, exact)
        for factor in factors
        if (product := factor * math.prod(rest)) <= extent and not (exact and extent % product)
    ]
