"""`auto_schedule` for a GPU. Each stage that is not inlined becomes one launch.

rules.py          which rule each stage gets
rule_context.py   what a rule may decide, and within which limits
threads.py        a thread for each element, or a row of threads for each reduction
tiles.py          the tile of a block and of a thread, for a matmul or a convolution
contractions.py   the schedule for such a tile, through shared memory and registers
"""

from refcomp.kernels.scheduling.gpu.rules import schedule_for_gpu

__all__ = ["schedule_for_gpu"]
