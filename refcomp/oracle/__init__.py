"""The oracle: what a definition means, found with NumPy and with no help from the compiler."""

from refcomp.oracle.allowances import ALLOWANCES
from refcomp.oracle.comparison import Comparison, compare
from refcomp.oracle.estimation import tightened
from refcomp.oracle.evaluation import evaluate
from refcomp.oracle.expectation import Expectation, expect

__all__ = ["ALLOWANCES", "Comparison", "Expectation", "compare", "evaluate", "expect", "tightened"]
