"""What `import tvm` offers. For each of TVM's modules: refcomp's modules, and names from each.

"a=b" offers refcomp's `b` under the name `a`. A later entry replaces an earlier one.
"""

from refcomp import te

ROOTS = ("tvm", "topi", "nnvm")

_TE = " ".join(name for name in te.__all__ if name not in ("loops", "schedule"))
_DEVICES = "cpu cuda gpu=cuda opencl cl=opencl device context=device"
_PARAMS = "save_param_dict load_param_dict save_param_dict_to_file load_param_dict_from_file"
_SCHEDULES = " ".join(
    f"schedule_{kind}=schedule"
    for kind in (
        *("injective", "elemwise", "broadcast", "reduce", "softmax", "dense", "pool"),
        *("batch_matmul", "conv2d_nchw"),
    )
)
_TVMC = "load tune compile run TVMCModel TVMCPackage TVMCResult"

MODULES: dict[str, dict[str, str]] = {
    "tvm": {
        "te": _TE,  # flat, as up to v0.6
        "errors": "TVMError=RefcompError",
        "compat.arrays": "register_func get_global_func",
        "compat.modules": "build lower build_config __version__=VERSION",
        "compat.targets": _DEVICES,
        "compat.tir": "compute=flat_compute extern decl_tensor_intrin decl_buffer call_packed "
        "select=Select convert",
    },
    "tvm._ffi": {"compat.arrays": "register_func get_global_func"},
    "tvm._ffi.base": {"errors": "TVMError=RefcompError"},
    "tvm.error": {"errors": "TVMError=RefcompError"},
    "tvm.te": {"te": _TE, "compat.tir": "extern decl_tensor_intrin"},
    "tvm.te.schedule": {
        "te": "IterVar",
        "te.schedule": "AutoInlineInjective Schedule Stage create_schedule",
    },
    "tvm.te.tensor": {"te": "Tensor Operation PlaceholderOp ComputeOp ScanOp ExternOp"},
    "tvm.tir": {
        "te": f"{_TE} PrimExpr=Expr Min=min "
        "Max=max And=all Or=any Add=add Sub=subtract Mul=multiply Div=div Mod=truncmod "
        "FloorDiv=floordiv FloorMod=floormod",
        "te.expr": "Var=Variable SizeVar=Variable",
        "compat.tir": "Select Cast Not IntImm FloatImm Stmt SeqStmt stmt_seq decl_buffer "
        "call_packed likely",
    },
    "tvm.tir.ir_builder": {"compat.tir": "create=IRBuilder IRBuilder"},
    "tvm.nd": {"compat.arrays": "NDArray array empty from_dlpack", "compat.targets": _DEVICES},
    "tvm.runtime": {
        "runtime.loaded_modules": "system_lib",
        "compat.arrays": f"NDArray {_PARAMS}",
        "compat.modules": "Module load_module load=load_module",
        "compat.targets": f"{_DEVICES} Device TVMContext=Device enabled",
        "compat.tir": "convert",
        "te": "const",
    },
    "tvm.target": {"compat.targets": "Target create=Target cuda=cuda_target current_target"},
    "tvm.transform": {"compat.modules": "PassContext"},
    "tvm.ir": {"te": "PrimExpr=Expr"},
    "tvm.testing": {
        "compat.contrib": "assert_allclose",
        "compat.targets": "device_enabled=enabled",
    },
    "tvm.contrib": {},
    "tvm.contrib.cblas": {"compat.contrib": "matmul"},
    "tvm.contrib.cc": {"runtime.toolchain": "create_shared"},
    "tvm.contrib.utils": {"compat.contrib": "tempdir=TempDirectory TempDirectory"},
    "tvm.contrib.graph_executor": {"compat.relay": "GraphModule create"},
    "tvm.topi": {
        "kernels": "concatenate reshape sigmoid tanh transpose where",
        "compat.topi": "sum max min broadcast_to elemwise_sum matmul cast abs exp log sqrt rsqrt "
        "negative add subtract multiply divide maximum minimum power",
    },
    "tvm.topi.nn": {
        "kernels": "relu softmax log_softmax dense",
        "compat.topi": "conv2d conv2d_nchw=conv2d pad",
    },
    "tvm.topi.utils": {"compat.topi": "get_const_tuple get_const_int"},
    "tvm.topi.generic": {"compat.topi": _SCHEDULES},
    "tvm.topi.cuda": {"compat.topi": f"{_SCHEDULES} conv2d_nchw=conv2d"},
    "tvm.autotvm": {
        "compat.autotvm": "template measure_option LocalBuilder LocalRunner apply_history_best",
        "compat.configs": "get_config",
    },
    "tvm.autotvm.task": {"compat.autotvm": "create=Task Task"},
    "tvm.autotvm.tuner": {
        "compat.autotvm": "Tuner RandomTuner GridSearchTuner XGBTuner=Tuner GATuner=Tuner"
    },
    "tvm.autotvm.callback": {"compat.autotvm": "log_to_file progress_bar"},
    "tvm.relay": {
        "compat.arrays": "save_param_dict load_param_dict",
        "compat.modules": "build_config",
        "compat.relay": "build create_executor",
    },
    "tvm.relay.frontend": {"compat.relay": "from_onnx"},
    "tvm.driver": {"compat.modules": "build lower"},
    "tvm.driver.tvmc": {"compat.tvmc": _TVMC},
    "nnvm": {},
    "nnvm.compiler": {"compat.arrays": "save_param_dict load_param_dict"},
}

# Other places at which a module has been, or which hold a part of it.
MOVED = {
    "topi": "tvm.topi",
    "tvm.contrib.graph_runtime": "tvm.contrib.graph_executor",
    "tvm.contrib.util": "tvm.contrib.utils",
    "tvm.driver.tvmc.model": "tvm.driver.tvmc",
    "tvm.expr": "tvm.tir",
    "tvm.ir.transform": "tvm.transform",
    "tvm.ir_builder": "tvm.tir.ir_builder",
    "tvm.module": "tvm.runtime",
    "tvm.ndarray": "tvm.nd",
    "tvm.relay.build_module": "tvm.relay",
    "tvm.runtime.module": "tvm.runtime",
    "tvm.runtime.ndarray": "tvm.nd",
    "tvm.schedule": "tvm.te.schedule",
    "tvm.tensor": "tvm.te.tensor",
    "tvm.tir.expr": "tvm.tir",
    "tvm.topi.util": "tvm.topi.utils",
    "tvm.topi.x86": "tvm.topi.generic",
}

_EXPORT = "export the model to ONNX, and use relay.frontend.from_onnx"
_FOREIGN = "foreign code cannot be checked; write the body with tir.ir_builder"

# What to use instead of any name that contains the key.
ADVICE = {
    "rpc": "copy a package to the other machine, or use `refcomp run --scheduler ADDRESS`",
    "frontend": _EXPORT,
    "nnvm": _EXPORT,
    "auto_scheduler": "use refcomp.auto_schedule and refcomp.tune",
    "meta_schedule": "use refcomp.auto_schedule and refcomp.tune",
    "hybrid": "write the loops with tir.ir_builder, in a te.extern",
    "_extern": _FOREIGN,
    "clang": _FOREIGN,
}
