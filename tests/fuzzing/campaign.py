"""The long campaign: random programs under random schedules, against the oracle.

Program n and its schedules come from the seed n alone. Progress is saved as it goes, so --resume
carries on after an interruption or a fix. Each failure is saved as a script.
"""

import argparse
import gc
import json
import os
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

import refcomp as rc
from refcomp.conformance.programs import random_gpu_schedule, random_program, random_schedule
from refcomp.runtime.files import atomic_write
from tests.fuzzing.agreement import assert_agrees, needs_a_gpu
from tests.fuzzing.coverage import features, primitives_in_effect

SCHEDULES = 10  # for each program: an automatic one, one for a GPU, and the rest for a CPU
MOST_FAILURES = 50


def ways_for(serial, case, options):
    """Every pair is interpreted as lowered. The slower ways each take an even share."""
    if serial * options.numba % options.pairs < options.numba:
        return ["lowered", "prepared", "unjitted", "numba"]
    is_chosen = "vectorize" in case.primitives and serial % 3 == 0
    return ["lowered", "prepared"] if is_chosen else ["lowered"]


def try_program(seed, options):
    """Counts of what happened under each schedule of one program."""
    began, counts = time.process_time(), Counter()
    program = random_program(Random(seed))
    expected, used = rc.evaluate(program.outputs, program.inputs), features(program)
    for serial in range(seed * SCHEDULES, (seed + 1) * SCHEDULES):
        case, is_automatic = program, serial % SCHEDULES == 0
        try:
            if is_automatic:
                case = program.rescheduled("rc.auto_schedule")
            else:
                scheduled = random_gpu_schedule if serial % SCHEDULES == 1 else random_schedule
                case = scheduled(Random(serial), program)
            function = rc.lower(case.schedule, case.args)
            ways = ["lowered"] if needs_a_gpu(function) else ways_for(serial, case, options)
            assert_agrees(case, ways, expected, function)
        except Exception as error:
            if isinstance(error, rc.ScheduleError) and not is_automatic:
                counts[f"refused by lower: {summary(error)}"] += 1
                continue
            counts[f"failed: {type(error).__name__}, {summary(error)}"] += 1
            report = "".join(f"# {line}\n" for line in traceback.format_exc(-4).splitlines())
            (options.folder / f"case_{serial}.py").write_text(f"{report}{case!r}")
        else:
            counts.update(f"agreed: {way}" for way in ways)
            counts.update(f"called: {name}" for name in set(case.primitives))
            counts.update(f"in effect: {name}" for name in primitives_in_effect(case, function))
            counts.update(f"uses: {name}" for name in used)
    counts["CPU seconds"] = time.process_time() - began
    return counts


def summary(error):
    """The message without names and numbers, so that errors of one kind count together."""
    sentence = re.split(r"\. |\n|, at ", str(error))[0].rpartition(": ")[2]
    return re.sub(r"\S*[\d.]\S*|\b[i-lqr]\b", "_", sentence)[:80]


def failures(counts):
    return sum(count for what, count in counts.items() if what.startswith("failed"))


def report(counts):
    accepted = max(counts["agreed: lowered"], 1)
    for what in sorted(counts, key=lambda what: (what.partition(":")[0], -counts[what], what)):
        share = f"{counts[what] / accepted:8.1%}" if ":" in what else ""
        print(f"{counts[what]:8.0f}{share:8}  {what}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=50_000, help="to agree on the interpreter")
    parser.add_argument("--numba", type=int, default=3_200, help="about how many also run natively")
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the results")
    parser.add_argument("--resume", action="store_true", help="go on from the saved progress")
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)

    progress = options.folder / "progress.json"
    counts = Counter(json.loads(progress.read_text()) if options.resume else {})
    limit, attempt = failures(counts) + MOST_FAILURES, partial(try_program, options=options)
    with ProcessPoolExecutor(options.jobs) as pool:
        run = pool.map if options.jobs > 1 else map
        while (left := options.pairs - counts["agreed: lowered"]) > 0 and failures(counts) < limit:
            first, size = options.seed + counts["programs"], -(-left // SCHEDULES)
            seeds = range(first, first + min(size, 25 * options.jobs))
            counts = sum(run(attempt, seeds), counts + Counter(programs=len(seeds)))
            with atomic_write(progress) as file:
                file.write(json.dumps(counts).encode())
            print(f"{counts['agreed: lowered']} agreed, {failures(counts)} failed", flush=True)
    report(counts)
    if failures(counts):
        print(f"Each failure is a script in {options.folder}")
    return int(failures(counts) > 0)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # lowering makes many short-lived objects, and few cycles
    with tempfile.TemporaryDirectory() as cache:
        os.environ["REFCOMP_CACHE_DIR"] = cache
        sys.exit(main())
