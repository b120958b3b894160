"""From a model's tensor expressions to a program: fold, fuse, choose layouts, plan memory.

pipeline.py     the list of graph passes, and the division into steps
kernels.py      a kernel for each step
program.py      running them
plan_cache.py   keeping the whole for a later process
"""

from refcomp.compiler.pipeline import Blueprint, Step, plan_program
from refcomp.compiler.program import Program, compile_program

__all__ = ["Blueprint", "Program", "Step", "compile_program", "plan_program"]
