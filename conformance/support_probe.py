"""`probe`: a first file for `--supports`, from a few small cases of each operator.

It asks only whether a case runs, never whether the result is right. So a wrong value cannot be
declared away, but an operator that always raises an error is taken to be missing.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from refcomp.conformance import onnx_node_cases
from refcomp.conformance.backend_under_test import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Subject
from refcomp.conformance.campaign import PathLike, Progress
from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases import strategies
from refcomp.conformance.cases.schemas import OLDEST_OPSET, allowed_dtypes
from refcomp.conformance.judging.reference import CaseReference
from refcomp.conformance.messages import shortened
from refcomp.conformance.seeded_examples import draw
from refcomp.conformance.suite import Suite
from refcomp.conformance.support.declaration import Support, input_names
from refcomp.conformance.support.file import to_yaml
from refcomp.errors import ArgumentError, RefcompError
from refcomp.graph.ir import Node
from refcomp.graph.schemas import newest_opset
from refcomp.ir import dtypes
from refcomp.runtime.files import atomic_write

_DRAWS = 6  # of an operator, before it is called missing
_PLAIN = ("Neg", "Relu", "Transpose", "Identity")  # a back end has one of these, at the least


def probe(
    backend: Any,
    path: PathLike,
    *,
    ops: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    memory_gb: float = DEFAULT_MEMORY_GB,
    progress: Progress = lambda stage, done, total: None,
) -> None:
    """Find out what a back end lacks, and write that to a new file for `supports`.

    `ops` limits the operators that are tried.
    """
    if Path(path).exists():
        raise ArgumentError(f"{path} exists, and may have been edited; give the probe a new name")
    chosen = Suite.of(ops).ops or sorted(
        {s.name for s in onnx.defs.get_all_schemas() if not s.domain}
    )
    subject = Subject.of(backend, timeout, memory_gb)
    with atomic_write(path) as file:
        trials = _Probe(subject)
        for number, operator in enumerate(chosen):
            progress("Probing operators", number, len(chosen))
            trials.operator(operator)
        title = f"{subject.adapter.name} {subject.version()}"
        file.write(to_yaml(trials.support, title, trials.reasons))


class _Probe:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._complaint = subject, ""
        self.reasons: dict[str, str] = {}
        for opset in range(newest_opset(""), OLDEST_OPSET - 1, -1):
            if any(map(self._runs, _plain_cases("float32", opset))):
                break
        else:
            raise ArgumentError(f"the back end runs not even {_PLAIN[-1]}: {self._complaint}")
        self._opset = opset
        # An Identity may be dropped unread, so it vouches for a dtype only if nothing else can.
        tried = {dtype: list(_plain_cases(dtype, opset)) for dtype in dtypes.ALL}
        missing = (d for d, cases in tried.items() if self._lacks(d, cases[:-1] or cases))
        self.support = Support(opset, missing_dtypes=tuple(missing))

    def operator(self, name: str) -> None:
        """Note whether an operator is missing, or which of its inputs must be constant."""
        cases = (case for case in _cases_of(name, self._opset) if not self.support.lack(case))
        free, fixed, runs, node = set[str](), set[str](), False, None
        for case in cases:
            node = case.model.graph.node[-1]
            formals = dict(zip(node.input, input_names(node, case.opset), strict=False))
            # An empty input may never be read, so it shows nothing.
            empty = (k for k, x in case.inputs.items() if isinstance(x, np.ndarray) and not x.size)
            for absent in (
                "",
                *empty,
                *(x.name for x in case.model.graph.initializer if 0 in x.dims),
            ):
                formals.pop(absent, None)
            if runs and (free | fixed).issuperset(formals.values()):
                continue
            if self._runs(_feeding(case, formals)):
                runs, free = True, free | {*formals.values()}
            elif len(formals) > 1 and self._runs(_feeding(case, data := list(formals)[:1])):
                runs, free = True, free | {formals[data[0]]}
                for value, formal in formals.items():
                    if formal not in free:
                        (free if self._runs(_feeding(case, [*data, value])) else fixed).add(formal)
            elif formals and self._runs(_feeding(case, ())):
                runs = True
                fixed.update(formals.values())
            if runs and len(free | fixed) >= len(onnx.defs.get_schema(name, case.opset).inputs):
                break
        if node and not runs:
            self.reasons[name] = self._complaint
            missing = (*self.support.missing_operators, name)
            self.support = replace(self.support, missing_operators=missing)
        elif fixed - free:
            inputs = {**self.support.constant_inputs, name: tuple(sorted(fixed - free))}
            self.support = replace(self.support, constant_inputs=inputs)

    def _lacks(self, name: str, cases: list[Case]) -> bool:
        if lacks := bool(cases) and not any(map(self._runs, cases)):
            self.reasons[name] = self._complaint
        return lacks

    def _runs(self, case: Case) -> bool:
        unasked = [None] * len(case.model.graph.output)  # which spares the oracle's time
        outcome = self._subject.trial(replace(case, later=()), CaseReference(unasked, unasked))
        has_died = outcome.symptom.startswith("the process ")  # which is a fault, never a refusal
        if refused := outcome.verdict in ("crash", "unsupported") and not has_died:
            self._complaint = shortened(outcome.message, 120)
        return not refused


def _plain_cases(dtype: str, opset: int) -> Iterator[Case]:
    x = np.ones((2, 3), dtypes.to_numpy(dtype))
    for operator in _PLAIN:
        if dtype in allowed_dtypes(operator, opset):
            yield assemble([Node(operator, ("x",), ("y",), opset)], ["y"], {"x": x}, (), dtype)


def _cases_of(operator: str, opset: int) -> Iterator[Case]:
    """Generated cases in the commonest dtype, or else the standard's cases of one node."""
    if operator not in strategies.operators():
        names = [n for n, ops in onnx_node_cases.operators_by_case().items() if ops == {operator}]
        cases = map(onnx_node_cases.standard_case, names)
        yield from islice((case for case in cases if len(case.model.graph.node) == 1), _DRAWS)
        return
    for number in range(_DRAWS):
        # The newest opset has the most inputs, but a back end may know only an older form.
        version = opset if number % 2 else None
        for chosen in (("float32",), ("int32",), ()):
            if strategies.node_choices(operator, version, chosen):
                yield draw(strategies.node_cases(operator, version, chosen), f"probe {number}")
                break


def _feeding(case: Case, fed: Iterable[str]) -> Case:
    """One call of a case, with all its operands embedded but those that are `fed`."""
    with suppress(RefcompError):
        operands, outputs = case.operands, [port.name for port in case.graph.outputs]
        if all(isinstance(x, np.ndarray) for x in operands.values()):
            return assemble(case.graph.nodes, outputs, operands, {*operands} - {*fed}, case.dtype)
    return case
