"""The checked interpreter: runs the loop IR of any stage, and traps what native code would hide.

scalars.py       what each operation means, on Python numbers
encoding.py      those numbers as the bits of NumPy arrays
machine.py       the state of a run, and the checks on every load and store
races.py         which accesses could happen at the same time
expressions.py   nodes as closures
statements.py    statements as closures
launch.py        a GPU's blocks, threads and barriers
"""

from refcomp.lowering.interpreter.machine import Observer, Trap
from refcomp.lowering.interpreter.statements import interpret

__all__ = ["Observer", "Trap", "interpret"]
