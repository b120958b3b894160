"""Random programs on the OpenCL device, against the oracle. Even seeds get `auto_schedule`.

python -m tests.lowering.codegen.opencl.campaign --programs 500
oclgrind --data-races --build-options -cl-opt-disable python -m ...
"""

import argparse
import sys
import traceback
from collections import Counter
from random import Random

import refcomp as rc
from refcomp.conformance.programs import random_gpu_schedule, random_program
from refcomp.ir.statements import CallPacked, walk_statements
from tests.fuzzing.agreement import assert_computes


def try_program(seed):
    """Whether it ran. `rc.lower` refuses some schedules, and a device cannot call Python."""
    program = random_program(Random(seed))
    program.names["for_gpu"] = lambda outputs: rc.auto_schedule(outputs, "opencl")
    case = (
        random_gpu_schedule(Random(seed), program) if seed % 2 else program.rescheduled("for_gpu")
    )
    try:
        function = rc.lower(case.schedule, case.args)
    except rc.ScheduleError:
        if seed % 2:
            return False
        raise
    if any(isinstance(s, CallPacked) for s in walk_statements(function.body)):
        return False
    module = rc.build(case.schedule, case.args, target="opencl")
    assert_computes(case, rc.evaluate(case.outputs, case.inputs), module, repr(case))
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    options, counts = parser.parse_args(), Counter()
    for seed in range(options.seed, options.seed + options.programs):
        try:
            counts["agreed" if try_program(seed) else "refused"] += 1
        except Exception:
            counts["failed"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2)[-1500:]}", flush=True)
    print(f"on {rc.opencl_queue().device.name}: {dict(counts)}")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
