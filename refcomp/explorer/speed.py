"""How fast a kernel is: its arithmetic, its bytes, and its measured time against the roofline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from refcomp.checking.program_inputs import Feeds
from refcomp.explorer.roofline import Roof, best_seconds, measure_roof
from refcomp.explorer.sample import Sample
from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.dtypes import itemsize, to_numpy
from refcomp.ir.nodes import Call
from refcomp.ir.statements import Body, For, Function, Statement, walk_statements
from refcomp.lowering.builders import build_function
from refcomp.lowering.target import Target
from refcomp.lowering.trip_counts import accesses, trips
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.host import thread_count
from refcomp.te import Tensor
from refcomp.te.flops import count_flops
from refcomp.te.tensor import dependency_order

_MOST_TIMED = 200_000_000  # loads and stores of a scalar or a vector: a fraction of a second
MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Speed:
    """`flops` are those of the definitions, and `bytes` those of the arguments, each once.

    If `timed_share` is under 1, only that share of the work ran, and `seconds` is scaled up.
    """

    flops: int
    bytes: int
    threads: int
    seconds: float | None = None
    timed_share: float = 1
    roofs: list[Roof] = field(default_factory=list)


def count(lowered: Function, sample: Sample) -> Speed:
    """The figures that need no clock."""
    ops = dependency_order(tensor.op for tensor in sample.shapes)
    flops = sum(count_flops(op, sample.facts) for op in ops)
    size = sum(math.prod(shape) * itemsize(t.dtype) for t, shape in sample.shapes.items())
    size += sum(array.nbytes for _, array in lowered.constants)
    forks = any(isinstance(s, For) and s.kind == "parallel" for s in walk_statements(lowered.body))
    return Speed(flops, size, thread_count() if forks else 1)


def measure(
    speed: Speed,
    lowered: Function,
    prepared: Function,
    sample: Sample,
    target: Target,
    strict: bool,
) -> Speed:
    """`speed` with the kernel's time, and with the roofs for one thread and for all."""
    whole = accesses(lowered.body, sample.facts)
    cost = accesses(prepared.body, sample.facts)
    timed, share = lowered, 1.0
    if cost > _MOST_TIMED:
        timed = replace(
            lowered, body=_beginning(lowered.body, sample.facts, whole * _MOST_TIMED // cost)
        )
        share = accesses(timed.body, sample.facts) / whole
    module = build_function(timed, target, strict)

    def run(feeds: Feeds) -> float:
        arguments = [_argument(arg, feeds, sample) for arg in sample.args]
        return best_seconds(module, arguments, repeat=1 if cost > _MOST_TIMED // 2 else 5)

    seconds = sample.attempt(run) / share
    dtype = "float64" if all(t.dtype == "float64" for t in lowered.outputs) else "float32"
    roofs = [measure_roof(target, dtype, n, speed.bytes) for n in sorted({1, thread_count()})]
    return replace(speed, seconds=seconds, timed_share=share, roofs=roofs)


def _argument(arg: object, feeds: Feeds, sample: Sample) -> object:
    """Arrays are aligned, as a model's are, so that the time does not hang on the allocator."""
    if not isinstance(arg, Tensor):
        return np.asarray(feeds[arg]).item()
    array = aligned_empty(sample.shapes[arg], to_numpy(arg.dtype))
    array[...] = feeds.get(arg, 0)
    return array


def _beginning(body: Body, facts: Facts, budget: int) -> Body:
    """What `body` does first, up to about `budget` loads and stores."""
    kept: list[Statement] = []
    for statement in body:
        cost = accesses((statement,), facts)
        if (
            cost > budget
            and isinstance(statement, For)
            and statement.kind in ("serial", "parallel")
        ):
            least = thread_count() if statement.kind == "parallel" else 1
            rounds = max(budget, 0) * trips(statement, facts) // max(cost, 1) // least * least
            inside = facts.within(statement.var, statement.start, statement.stop)
            inner = (
                statement.body if rounds else _beginning(statement.body, inside, budget // least)
            )
            stop = (polynomial(statement.start) + (rounds or least)).node()
            return (*kept, replace(statement, stop=Call("min", statement.stop, stop), body=inner))
        kept.append(statement)
        budget -= cost
    return tuple(kept)


def findings(speed: Speed) -> Iterator[str]:
    """What the roofline says, in sentences."""
    roofs: Sequence[Roof] = speed.roofs
    if not speed.seconds or not speed.bytes:
        return
    roof = roofs[-1] if speed.threads > 1 else roofs[0]
    for_arithmetic, for_memory = speed.flops / roof.flops, speed.bytes / roof.bytes
    limit = "arithmetic" if for_arithmetic > for_memory else "memory"
    yield (
        f"At {speed.flops / speed.bytes:.3g} FLOPs a byte, {limit} sets its limit. It reaches "
        f"{max(for_arithmetic, for_memory) / speed.seconds:.0%} of that limit on "
        f"{roof.threads} thread{'s' * (roof.threads > 1)}."
    )
    if roof is not roofs[-1]:
        yield f"No loop is parallel, so it uses one of {roofs[-1].threads} threads."
