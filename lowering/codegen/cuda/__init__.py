"""The target "cuda": Python source for numba-cuda, with a kernel for each launch.

Only running it and compiling it to PTX need that package. Generating the source does not.

    operations.py    spells out the operations whose edge cases Numba leaves undefined
    expressions.py   nodes as text that has one meaning under Numba and in its simulator
    source.py        the kernels
    names.py         the names that the source imports
    device.py        memory and launches
    ptx.py           the kernels as one PTX module
    module.py        what `build` returns
"""
