"""The target "opencl": OpenCL C, from the writer of the target "c", with a kernel for each launch.

    dialect.py   where OpenCL C spells things otherwise than C
    vectors.py   vectorized loops
    source.py    the kernels
    module.py    what `build` returns

`refcomp.runtime.devices` compiles and runs it.
"""
