"""Plants each fault in the compiler, and sees whether `check` or `verify` catches it.

A fault that leaves a subject's results as they were, bit for bit, has no effect on it. Any other
must be caught, and each fault must have an effect somewhere.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import refcomp as rc
from tests.mutation import subjects
from tests.mutation.faults import GRAPH_FAULTS, LOWERING_FAULTS
from tests.mutation.planting import planted

REPEATED = "caught when repeated"


@contextmanager
def empty_cache():
    """The cache knows the compiler by its files, which a planted fault does not change.

    A fault in the graph compiler needs none: it changes a kernel's definition, and so its key.
    """
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, REFCOMP_CACHE_DIR=folder):
        yield


def outcome_on(subject, fault):
    """None if the fault has no effect."""
    with planted(fault) as module, nullcontext() if ".compiler." in module else empty_cache():
        try:
            subject.check()
        except rc.MismatchError as error:
            if isinstance(subject, subjects.ModelSubject) and fault in LOWERING_FAULTS:
                return "caught"
            # An overlap of an input and an output shows in the kernel that has both.
            names = [fault.site, *(["first kernel"] if fault.site == "memory" else [])]
            return "caught" if any(name in str(error) for name in names) else "MISPLACED"
        found = subject.run()
    pairs = zip(found, subject.run(), strict=True)
    return None if all(a.tobytes() == b.tobytes() for a, b in pairs) else "MISSED"


def subjects_for(fault, kind):
    if fault in LOWERING_FAULTS:
        return subjects.for_lowering_faults(kind, fault.is_unsafe, fault.target)
    return subjects.for_graph_faults(kind)


def outcome(fault, kind):
    """On the first subject of its kind that the fault has an effect on."""
    outcomes = (outcome_on(subject, fault) for subject in subjects_for(fault, kind))
    return next(filter(None, outcomes), "no effect")


def repeated_outcome(fault, kind):
    """A fault that makes threads race spoils only some runs, and the checked one may be right."""
    if (first := outcome(fault, kind)) != "MISSED":
        return first
    return REPEATED if any(outcome(fault, kind) == "caught" for _ in range(3)) else first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="*", help="only the faults in these passes")
    sites = parser.parse_args().sites
    faults = [f for f in (*GRAPH_FAULTS, *LOWERING_FAULTS) if f.site in sites or not sites]
    if unknown := set(sites) - {fault.site for fault in faults}:
        parser.error(f"there is no fault in {', '.join(unknown)}")
    for kind in subjects.KINDS:  # without a fault, each must pass
        for subject in (
            *subjects.for_graph_faults(kind),
            *subjects.for_lowering_faults(kind),
            *subjects.for_lowering_faults(kind, target="c"),
        ):
            subject.check()
    print(f"| place | fault | {' | '.join(subjects.KINDS)} |\n|---|---|---|---|---|")
    caught, trials = 0, Counter()
    for fault in faults:
        row = [repeated_outcome(fault, kind) for kind in subjects.KINDS]
        print(f"| {fault.site} | {fault.description} | {' | '.join(row)} |", flush=True)
        caught += {REPEATED, "caught"} >= set(row) - {"no effect"} > set()
        trials.update(row)
    print(f"\n{caught} of {len(faults)} faults caught. Trials: {dict(trials)}")
    return caught < len(faults)


if __name__ == "__main__":
    sys.exit(main())
