"""Reasoning about indices: a normal form, ranges of values, proofs, and simplification.

All of it is sound and none of it is complete. What cannot be proved stays in the program as a
guard or a check, so a weakness here costs speed and never a result.
"""

from refcomp.ir.algebra.facts import Facts
from refcomp.ir.algebra.polynomials import Polynomial, polynomial
from refcomp.ir.algebra.relaxation import Relaxation
from refcomp.ir.algebra.simplifier import simplify

__all__ = ["Facts", "Polynomial", "Relaxation", "polynomial", "simplify"]
