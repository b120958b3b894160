"""Classic TVM's spellings: after `install()`, `import tvm` means refcomp in this process.

tvm_names.py     each module of TVM, and where each of its names comes from
import_hook.py   makes those modules, and says by name what is not covered
arrays.py, targets.py, modules.py      `tvm.nd`, `Target` and devices, `build` and its modules
tir.py, topi.py, contrib.py            expressions and statements, operators, and small tools
autotvm.py, configs.py                 templates, on `refcomp.tuning`
relay.py, tvmc.py                      whole models
"""

from refcomp.compat.import_hook import install

__all__ = ["install"]
