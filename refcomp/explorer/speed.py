"""How fast a kernel is: its arithmetic, its bytes, and its measured time against the roofline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap

import numpy as np

from refcomp.checking.program_inputs import Feeds
from refcomp.explorer.domains import Domain, Uncountable, domains
from refcomp.explorer.roofline import Roof, measure_roof
from refcomp.explorer.sample import Sample
from refcomp.explorer.wording import duration, percent, plural
from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.dtypes import itemsize, to_numpy
from refcomp.ir.nodes import ONE, Call
from refcomp.ir.statements import Body, For, Function, Statement
from refcomp.lowering.builders import build_function
from refcomp.lowering.target import Target
from refcomp.lowering.trip_counts import accesses, trips
from refcomp.runtime.aligned_arrays import aligned_empty
from refcomp.runtime.host import thread_count
from refcomp.runtime.timing import Timing
from refcomp.te import Tensor
from refcomp.te.flops import count_flops
from refcomp.te.tensor import dependency_order

_MOST_TIMED = 200_000_000  # loads and stores of a scalar or a vector: a fraction of a second
MOST_BYTES = 1 << 30
SHORTEST_TELLING = 5e-6  # seconds
TOO_SHORT = "Much of so short a time is the call from Python, so larger sizes would say more."


@dataclass(frozen=True)
class Speed:
    """`flops` are those of the definitions, and `bytes` those of the arguments, each once.

    If `timed_share` is under 1, only that share of the work ran, and `seconds` is scaled up.
    `seconds` is the best of `runs` timings, and `slowest` the worst.
    """

    flops: int
    bytes: int
    threads: int
    seconds: float | None = None
    slowest: float | None = None
    runs: int = 0
    timed_share: float = 1
    roofs: list[Roof] = field(default_factory=list)


def count(prepared: Function, sample: Sample) -> Speed:
    """The figures that need no clock."""
    ops = dependency_order(tensor.op for tensor in sample.shapes)
    flops = sum(count_flops(op, sample.facts) for op in ops)
    size = sum(math.prod(shape) * itemsize(t.dtype) for t, shape in sample.shapes.items())
    size += sum(array.nbytes for _, array in prepared.constants)
    forks = any(starmap(_forks, domains(prepared.body, Domain(sample.constants))))
    return Speed(flops, size, thread_count() if forks else 1)


def _forks(statement: Statement, domain: Domain) -> bool:
    """Whether it is a parallel loop that has work for more than one thread, at these sizes."""
    if not isinstance(statement, For) or statement.kind != "parallel":
        return False
    try:
        return (
            domain.where(Call("lt", ONE, Call("sub", statement.stop, statement.start))).count() > 0
        )
    except Uncountable:
        return True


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

    def run(feeds: Feeds) -> Timing:
        arguments = [_argument(arg, feeds, sample) for arg in sample.args]
        repeat = 3 if cost > _MOST_TIMED // 2 else 9
        return module.time_evaluator(number=1, repeat=repeat, min_repeat_ms=2)(*arguments)

    timing = sample.attempt(run)
    dtype = "float64" if all(t.dtype == "float64" for t in lowered.outputs) else "float32"
    roofs = [measure_roof(target, dtype, n, speed.bytes) for n in sorted({1, thread_count()})]
    return replace(
        speed,
        seconds=timing.min / share,
        slowest=timing.max / share,
        runs=len(timing.results),
        timed_share=share,
        roofs=roofs,
    )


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
    """What the time and the roofline say, in sentences. The first is the answer."""
    roofs: Sequence[Roof] = speed.roofs
    if not speed.seconds:
        return
    took = f"One call takes {'about ' * (speed.timed_share < 1)}{duration(speed.seconds)}"
    roof = roofs[-1] if speed.threads > 1 else roofs[0]
    for_arithmetic, for_memory = speed.flops / roof.flops, speed.bytes / roof.bytes
    limit = "do its arithmetic" if for_arithmetic > for_memory else "move its bytes once"
    least, threads = max(for_arithmetic, for_memory), plural(roof.threads, "thread")
    if speed.seconds < SHORTEST_TELLING:
        yield f"{took}. {TOO_SHORT}"
    elif least >= speed.seconds:
        yield f"{took}, which is as fast as {threads} of this machine were measured to {limit}."
    else:
        yield (
            f"{took}. On {threads}, this machine needs {duration(least)} just to {limit}, so the "
            f"kernel reaches {percent(least / speed.seconds)} of its limit."
        )
    if roof is not roofs[-1]:
        yield f"No loop is shared among threads, so it uses one of {roofs[-1].threads}."
