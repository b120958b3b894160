"""The same definitions in Halide, under its autoscheduler. It needs `pip install halide`.

Each compute becomes a Func. Scans, scatters, other reducers and indices from data are left out.
"""

import operator
from pathlib import Path

import halide as hl
import numpy as np

from benchmarks.timing import THREADS
from refcomp import te
from refcomp.ir.nodes import TRUE, Call, Cast, Const, Load, Select, Var
from refcomp.te.tensor import dependency_order

_TYPES = {"float32": hl.Float(32), "uint8": hl.UInt(8), "bool": hl.Bool()}  # all else is an index
_CALLS = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le")},
    **{op: getattr(hl, op) for op in ("exp", "log", "sqrt", "min", "max", "abs")},
    **{"div": operator.truediv, "floordiv": operator.truediv, "floormod": operator.mod},
    **{"and": operator.and_, "or": operator.or_, "shr": operator.rshift},
}
_IDENTITIES = {"sum": 0.0, "max": -np.inf}


def _expression(node, known, is_guarded=False):
    """Halide lists the innermost dimension first, and evaluates both arms of a select."""
    args = [_expression(arg, known, is_guarded or isinstance(node, Select)) for arg in node.args]
    match node:
        case Var():
            return known[node]
        case Const(value):
            value = hl.f32(value) if isinstance(value, float) else hl.Expr(value)
            return hl.cast(_TYPES.get(node.dtype, hl.Int(32)), value)
        case Cast():
            return hl.cast(_TYPES.get(node.dtype, hl.Int(32)), args[0])
        case Select():
            return hl.select(*args)
        case Load(source, indices) if not any(index.reads for index in indices):
            args.pop()  # the mask
            if is_guarded:
                args = [hl.clamp(i, 0, int(n) - 1) for i, n in zip(args, source.shape, strict=True)]
            return known[source][args[::-1]]
        case Call(op) if op in _CALLS:
            return _CALLS[op](*args)
    raise NotImplementedError(str(node))


def _func(op, known):
    if not isinstance(op, te.ComputeOp):
        raise NotImplementedError(op.name)
    func, point = hl.Func(), [hl.Var(f"v{n}") for n in range(len(op.axis))]
    known |= {axis.symbol: hl.Expr(var) for axis, var in zip(op.axis[::-1], point, strict=True)}
    if not op.reduction:
        func[point] = _expression(op.values[0], known)
        return func
    kind = op.reduction.combiner.kind
    is_ragged = any(axis.extent.reads for axis in op.reduce_axis)
    if kind not in _IDENTITIES or op.reduction.where is not TRUE or is_ragged:
        raise NotImplementedError(op.name)
    for axis in op.reduce_axis:
        bounds = _expression(axis.start, known), _expression(axis.extent, known)
        known[axis.symbol] = hl.Expr(hl.RDom([hl.Range(*bounds)]).x)
    func[point] = hl.f32(_IDENTITIES[kind])
    combine = operator.add if kind == "sum" else hl.max
    func[point] = combine(func[point], _expression(op.values[0], known))
    return func


def _box(shape):
    return [hl.Range(0, int(size)) for size in shape[::-1]]


def compiled(definition, arrays):
    """A function of no arguments that gives the results, or NotImplementedError."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    results = definition(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    params = [hl.ImageParam(_TYPES.get(t.dtype, hl.Int(32)), t.ndim) for t in inputs]
    known = dict(zip(inputs, params, strict=True))
    for op in dependency_order(result.op for result in results):
        if op.output(0) not in known:
            known[op.output(0)] = _func(op, known)
    for tensor in (*inputs, *results):
        known[tensor].set_estimates(_box(tensor.shape))
    pipeline, target = hl.Pipeline([known[result] for result in results]), hl.get_host_target()
    hl.load_plugin(str(next(Path(hl.__file__).parent.rglob("*autoschedule_adams2019*"))))
    settings = hl.AutoschedulerParams("Adams2019", {"parallelism": str(THREADS)})
    pipeline.apply_autoscheduler(target, settings)
    function = pipeline.compile_to_callable(params, target)

    def call():
        outputs = [np.empty([*map(int, result.shape)], result.dtype) for result in results]
        function(*arrays, *outputs)
        return outputs

    try:
        call()
    except hl.HalideError as error:  # the schedule that it found may read outside an input
        raise NotImplementedError from error
    return call
