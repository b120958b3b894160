"""The long campaign: random programs under random schedules, against the oracle.

Program `n` comes from the seed `n` alone, so a failure can be run again with --seed.
"""

import argparse
import os
import re
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import refcomp as rc
from refcomp.conformance.programs import random_program, random_schedule
from tests.fuzzing.agreement import assert_agrees

SCHEDULES = 10  # for each program, which spreads the cost of the oracle


def try_program(seed, options):
    """Counts of what happened under each schedule of one program."""
    random, counts = Random(seed), Counter()
    program = random_program(random)
    expected = rc.evaluate(program.outputs, program.inputs)
    for number in range(SCHEDULES):
        case, serial = random_schedule(random, program), seed * SCHEDULES + number
        ways = ["lowered", *(["prepared"] if "vectorize" in case.primitives or not number else [])]
        if serial * options.numba % options.pairs < options.numba:
            ways += ["unjitted", "numba"]
        try:
            assert_agrees(case, ways, expected)
        except rc.ScheduleError as error:
            counts["refused", summary(error)] += 1
        except Exception as error:
            counts["failed", f"{type(error).__name__}: {summary(error)}"] += 1
            options.failures.mkdir(parents=True, exist_ok=True)
            report = "".join(f"# {line}\n" for line in traceback.format_exc(-4).splitlines())
            (options.failures / f"case_{serial}.py").write_text(f"{report}{case!r}")
        else:
            counts.update(("agreed", way) for way in ways)
            counts.update(("exercised", primitive) for primitive in set(case.primitives))
    return counts


def summary(error):
    """The message without names and numbers, so that errors of one kind count together."""
    sentence = re.split(r"\. |\n|, at ", str(error))[0].rpartition(": ")[2]
    return re.sub(r"\S*[\d.]\S*|\b[i-lqr]\b", "_", sentence)[:80]


def report(counts):
    accepted = max(counts["agreed", "lowered"], 1)
    for (group, what), count in sorted(counts.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"{group:10}{count:7}{count / accepted:8.1%}  {what}")
    print(flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=50_000, help="to agree on the interpreter")
    parser.add_argument("--numba", type=int, default=3_300, help="about how many also run natively")
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--failures", type=Path, default=Path("build/fuzz"), help="for scripts")
    options = parser.parse_args(arguments)

    counts, seed, attempt = Counter(), options.seed, partial(try_program, options=options)
    with ProcessPoolExecutor(options.jobs) as pool:
        run = pool.map if options.jobs > 1 else map
        while (left := options.pairs - counts["agreed", "lowered"]) > 0:
            seeds = range(seed, seed := seed + min(-(-left // SCHEDULES), 50 * options.jobs))
            counts = sum(run(attempt, seeds), counts)
            print(f"programs {options.seed} to {seed - 1}:")
            report(counts)
            if sum(n for (group, _), n in counts.items() if group == "failed") >= 50:
                break
    if failed := any(group == "failed" for group, _ in counts):
        print(f"Each failure is a script in {options.failures}")
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["REFCOMP_CACHE_DIR"] = cache
        sys.exit(main())
