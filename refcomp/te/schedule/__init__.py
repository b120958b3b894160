"""Schedules: how the operations of a program are looped over, and where each is computed."""

from refcomp.te.schedule.schedule import AutoInlineInjective, Schedule, create_schedule
from refcomp.te.schedule.stage import Stage

__all__ = ["AutoInlineInjective", "Schedule", "Stage", "create_schedule"]
