"""From a model's tensor expressions to a program: fold, fuse, choose layouts, plan memory.

blueprint.py    the list of graph passes, and the division into steps
compiling.py    a kernel for each step
program.py      running them
remembering.py  keeping the whole for a later process
"""

from refcomp.graph.compiler.blueprint import Blueprint, Step, plan_program
from refcomp.graph.compiler.program import Program, compile_program

__all__ = ["Blueprint", "Program", "Step", "compile_program", "plan_program"]
