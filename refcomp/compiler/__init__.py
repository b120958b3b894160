"""From tensor expressions to a Plan. It knows no front end.

trace.py           what a front end hands over: tensors, and the events between them
open_sizes.py      what every front end does about sizes that stay variables
state.py           outputs that are the next call's inputs, kept in place
pipeline.py        the list of graph passes, and the division into kernels
planner.py         the steps of the Plan, in order
arena.py           a place in memory for each tensor
kernel_builder.py  machine code for each call
dispatch.py        which Plan serves a call, and when another is needed
plan_cache.py      keeping Plans for a later process
"""
