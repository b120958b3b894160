"""The conformance kit: point it at a back end, and get small, true bug reports.

Each name is imported on first use, so that a worker that restarts after a crash loads little.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refcomp.conformance.campaign import conform, export
    from refcomp.conformance.case import Case
    from refcomp.conformance.cases.strategies import graph_cases, node_cases, operators
    from refcomp.conformance.fault_location import locate
    from refcomp.conformance.judging.verdicts import Outcome
    from refcomp.conformance.reports.report import Report
    from refcomp.conformance.support_probe import probe
    from refcomp.conformance.testing import as_test, check_programs, verdict

_HOMES = {
    **dict.fromkeys(("conform", "export"), "campaign"),
    **dict.fromkeys(("graph_cases", "node_cases", "operators"), "cases.strategies"),
    **dict.fromkeys(("as_test", "check_programs", "verdict"), "testing"),
    "Case": "case",
    "Outcome": "judging.verdicts",
    "Report": "reports.report",
    "locate": "fault_location",
    "probe": "support_probe",
}

__all__ = [
    "Case",
    "Outcome",
    "Report",
    "as_test",
    "check_programs",
    "conform",
    "export",
    "graph_cases",
    "locate",
    "node_cases",
    "operators",
    "probe",
    "verdict",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
