"""The automatic scheduler. It uses the public primitives alone, and goes by structure.

inlining_choice.py  which stages need no memory
groups.py           which of the rest share their outer loops
elementwise.py, reductions.py, contractions.py      the loops of each kind of stage
choices.py, records.py, keys.py      what a tuner may change, and what it found
"""

from refcomp.kernels.scheduling.choices import Choices
from refcomp.kernels.scheduling.scheduler import auto_schedule, schedule_with

__all__ = ["Choices", "auto_schedule", "schedule_with"]
