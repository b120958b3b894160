"""How every speed is measured: beside its peers, in turns, with equal threads."""

import os
import statistics
import time
from itertools import chain

THREADS = int(os.environ.setdefault("REFCOMP_NUM_THREADS", "2"))
SETTLE = 0.12  # seconds for the last contender's threads to stop spinning
_TOLERANCE = 1e-4


def medians(contenders, seconds=0.5, turns=10):
    """The median seconds of one call of each function in a dict, over about `seconds` of calls.

    Many short turns keep a drift in the machine's speed from falling on one contender.
    """
    samples = {name: [] for name in contenders}
    for _ in range(turns):
        for name, call in contenders.items():
            time.sleep(SETTLE)
            call()
            stop, count = time.perf_counter() + seconds / turns, 0
            while (start := time.perf_counter()) < stop or count < 3:
                call()
                samples[name].append(time.perf_counter() - start)
                count += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def require_close(result, expected):
    """The error relative to the largest expected value. A time counts only if this passes."""
    error = float(abs(result - expected).max() / abs(expected).max())
    if not error <= _TOLERANCE:
        raise AssertionError(f"the results differ by {error:.1e} of the largest")
    return error


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
