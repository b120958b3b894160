"""The oracle: what a definition means, found with NumPy and with no help from the compiler."""

from refcomp.oracle.evaluation import evaluate

__all__ = ["evaluate"]
