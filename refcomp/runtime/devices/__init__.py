"""Running code on a GPU, or on any other device that has memory of its own.

    device.py     what each kind of device offers: memory, a compiler, launches, and limits
    opencl.py     a device through pyopencl. CUDA's is with its code generator, since it needs Numba
    programs.py   source with the steps that launch its kernels, and the running of those steps
    packaged.py   a model's OpenCL programs in a package
arrays.py     arguments that are on the device already
    module.py     what `build` returns

The words are CUDA's. OpenCL calls a block a work-group, a thread a work-item, and shared memory
local memory.
"""
