"""How many default cases the conformance kit needs for each of the faults in `compiler_faults`.

With `--nnsmith PYTHON`, an interpreter that has NNSmith, that fuzzer gets the CPU time that the kit
took to make its cases and their bounds. It calls a model once, and compares at its own tolerance.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.compiler_faults import FAULTS, KINDS
from benchmarks.faulty_backends import Faulty
from benchmarks.seeded_bugs import catches
from refcomp import RefcompError, backend
from refcomp.conformance.adapters.tensor_files import fed_inputs
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import reference_for
from refcomp.conformance.suite import Suite

CASES = 1500
_FAULTLESS = Faulty(None, None)


def _suspects(model, caught):
    """The faults that are not caught yet, and whose operators the model has."""
    operators = {node.op_type for node in model.graph.node}
    return {k: v for k, v in FAULTS.items() if k not in caught and operators >= set(v.ops)}


def kit_catches(seed):
    """The first case that catches each fault, and the CPU seconds for all cases and bounds."""
    suite, caught, seconds = Suite.of(seed=seed), {}, 0.0
    for number, address in enumerate(suite.first(CASES), 1):
        start = time.process_time()
        case = suite.case(address)
        reference = reference_for(case, Tolerances())
        seconds += time.process_time() - start
        for name, fault in _suspects(case.model, caught).items():
            if _fails(fault, case, reference) and not _fails(_FAULTLESS, case, reference):
                caught[name] = number
    return caught, seconds


def _fails(faulty, case, reference):
    try:
        return catches(faulty, case, reference)
    except RefcompError:  # a later node refuses a wrong shape, which is a crash
        return True


def nnsmith_catches(python, seconds, seed):
    """The first of NNSmith's models that catches each fault, and how many it made."""
    caught = {}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("nnsmith_cases.py")
        subprocess.run([python, script, folder, str(seconds), str(seed)], check=True)
        paths = sorted(Path(folder).glob("*.onnx"))
        for number, path in enumerate(paths, 1):
            model, arrays = onnx.load(path), np.load(path.with_suffix(".npz"))
            for name in _wrong_for_nnsmith(model, arrays, _suspects(model, caught)):
                caught[name] = number
    return caught, len(paths)


def _wrong_for_nnsmith(model, arrays, suspects):
    def inputs():
        return [arrays[port.name] for port in fed_inputs(model)]

    try:
        right = backend.run_model(model, inputs(), target="numpy") if suspects else []
    except RefcompError:
        return
    for name, fault in suspects.items():
        pairs = zip(fault.prepare(model).run(inputs()), right, strict=True)
        if not all(x.shape == y.shape and np.allclose(x, y, 1e-2, 1e-3, True) for x, y in pairs):
            yield name


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nnsmith", metavar="PYTHON")
    options = parser.parse_args()
    caught, seconds = kit_catches(options.seed)
    columns, sizes = {"the kit": caught}, {"the kit": CASES}
    if options.nnsmith:
        found = nnsmith_catches(options.nnsmith, seconds, options.seed)
        columns["NNSmith"], sizes["NNSmith"] = found
    print(f"| shows only with | fault | {' | '.join(columns)} |\n{'|---' * (len(columns) + 2)}|")
    for kind, faults in KINDS.items():
        for name in faults:
            cells = " | ".join(str(column.get(name, "missed")) for column in columns.values())
            print(f"| {kind} | {name.replace('_', ' ')} | {cells} |")
    print(f"\nIn {seconds:.0f} CPU seconds, of {len(FAULTS)} faults:")
    for who, column in columns.items():
        median = np.median(list(column.values()) or [np.nan])
        print(f"{who} catches {len(column)} in {sizes[who]} cases, after a median of {median:.0f}.")


if __name__ == "__main__":
    main()
