"""The tuner: a measured search among the schedules of a model's kernels, or of one kernel.

tasks.py, knobs.py    what there is to tune
search.py             which candidate to try next
trials.py             the trials of one task
measurement.py        one trial, in an isolated process
paired_timing.py      its time beside that of the default
tuner.py              `tune`, which shares a budget among the tasks

The records are read in `refcomp.kernels.scheduling.records`, where the compiler reaches them.
"""
