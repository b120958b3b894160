"""What binding loops to GPU axes adds to the lowering.

The outermost loop that is bound to a block or a thread is a launch. Every thread runs all of its
body, taking only its own iteration of each bound loop.

    placement.py     who shares each stage, and which threads each launch has
    predicates.py    a store predicate may drop only duplicate stores
    cooperation.py   barriers around shared stages, and guards that let every thread reach them
    reductions.py    a reduce loop that is spread over threads
    virtual.py       virtual threads, interleaved between the barriers
    barriers.py      drops the barriers that order nothing
    unbinding.py     bound loops as a CPU runs them
    launches.py      the shape of a launch, and whether a device can take it
    host_steps.py    a function as kernels, and the steps that launch them
"""
