"""Whole programs in the cache, so that a later process skips the graph passes and the packing.

The key is made of the traced definitions and the bytes of their constants, never of a file's name
or date. What comes back can be run, but has no definitions left to check or to tune.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.compiler.kernels import source_digest
from refcomp.compiler.pipeline import Blueprint, Step, shape_of
from refcomp.compiler.program import NativeProgram
from refcomp.compiler.rewrite import nodes_of, operations
from refcomp.compiler.workloads import Workload
from refcomp.errors import FormatError
from refcomp.ir.dtypes import to_numpy
from refcomp.kernels.scheduling.keys import digest, structure_key
from refcomp.lowering.codegen.kernel_compiler import cache_key
from refcomp.lowering.target import Target
from refcomp.runtime import store
from refcomp.runtime.host import thread_count
from refcomp.runtime.kernel import Kernel
from refcomp.te import ExternOp, Operation, Tensor
from refcomp.te.tensor import ConstantOp

Shape = tuple[int, ...]

FEWEST_OPERATIONS = 64  # a smaller graph is planned about as soon as it is read back

# Programs for several shapes share their weights, which are then hashed once and held once.
_names: WeakKeyDictionary[ConstantOp, str] = WeakKeyDictionary()
_held: WeakValueDictionary[tuple[str, str, Shape], Tensor] = WeakValueDictionary()


def remembered(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    target: Target,
    strict: bool,
    compile_program: Callable[[], Any],
) -> Any:
    """What `compile_program` gives for these definitions, from the cache if it can be."""
    order = operations(outputs)
    constants = [op for op in order if isinstance(op, ConstantOp)]
    if target.kind != "numba" or not _is_worth_keeping(order, constants):
        return compile_program()
    target, own = target.for_host(), {_name(op): op.value for op in constants}
    key = cache_key(
        target,
        f"{source_digest('compiler', 'oracle', 'runtime')} {np.__version__}",
        f"{thread_count()} {strict}",
        structure_key(inputs, order, outputs),
        digest([[*map(_name, constants)], [*map(nodes_of, order)]]),
    )
    with suppress(OSError, FormatError):
        return _read(json.loads(store.follow(key).tobytes()), own, target, strict)
    program = compile_program()
    with suppress(OSError):
        store.link(key, store.put(json.dumps(_written(program, own)).encode()))
    with suppress(OSError):
        store.trim(store.MOST_BYTES)
    return program


def _is_worth_keeping(order: Sequence[Operation], constants: Sequence[ConstantOp]) -> bool:
    """Folding may call a user's NumPy function for an extern, and no key can describe that."""
    references = (op.reference for op in order if isinstance(op, ExternOp) and op.reference)
    return (
        len(order) >= FEWEST_OPERATIONS
        and sum(op.value.nbytes for op in constants) <= store.MOST_BYTES // 2
        and all(str(getattr(f, "__module__", "")).startswith("refcomp.") for f in references)
    )


def _name(constant: ConstantOp) -> str:
    if constant not in _names:
        _names[constant] = store.name_of(store.bytes_of(constant.value))
    return _names[constant]


def _written(program: NativeProgram, own: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Tensors go by number. A constant that the model itself holds is not stored again."""
    blueprint = program.blueprint
    made = (tensor for step in blueprint.steps for tensor in step.outputs)
    numbers = {t: n for n, t in enumerate([*blueprint.inputs, *blueprint.constants, *made])}
    kernels = {kernel: store.put(kernel.to_bytes()) for kernel in set(program.kernels)}

    def described(tensor: Tensor) -> tuple[Any, ...]:
        name = None
        if isinstance(tensor.op, ConstantOp) and (name := _name(tensor.op)) not in own:
            store.put(store.bytes_of(tensor.op.value), name)
        return tensor.dtype, shape_of(tensor), blueprint.offsets.get(tensor), name

    def numbered(*groups: Sequence[Tensor]) -> list[list[int]]:
        return [[numbers[tensor] for tensor in group] for group in groups]

    return {
        "tensors": [described(tensor) for tensor in numbers],
        "ends": numbered(blueprint.inputs, blueprint.results),
        "shapes": blueprint.shapes,
        "steps": [
            [kernels[kernel], step.label, *numbered(step.inputs, step.outputs)]
            for step, kernel in zip(blueprint.steps, program.kernels, strict=True)
        ],
        "arena": blueprint.arena_bytes,
    }


def _read(
    document: dict[str, Any], own: dict[str, NDArray[Any]], target: Target, strict: bool
) -> NativeProgram:
    tensors, offsets = [], {}
    for dtype, shape, offset, name in document["tensors"]:
        if name is None:
            tensors.append(te.placeholder(shape, dtype))
        else:
            tensors.append(_constant(name, dtype, tuple(shape), own))
        if offset is not None:
            offsets[tensors[-1]] = offset

    def at(numbers: list[int]) -> tuple[Tensor, ...]:
        return tuple(tensors[number] for number in numbers)

    names, steps = [], []
    for name, label, read, written in document["steps"]:
        names.append(name)
        steps.append(Step(Workload((), (), ()), at(read), at(written), (label,)))
    kernels = {name: Kernel.from_bytes(store.get(name).tobytes()) for name in set(names)}
    (inputs, results), shapes = map(at, document["ends"]), tuple(map(tuple, document["shapes"]))
    blueprint = Blueprint(
        target, strict, inputs, results, shapes, tuple(steps), offsets, document["arena"]
    )
    return NativeProgram(blueprint, [kernels[name] for name in names])


def _constant(name: str, dtype: str, shape: Shape, own: dict[str, NDArray[Any]]) -> Tensor:
    if name in own:
        return te.constant(np.ndarray(shape, to_numpy(dtype), store.bytes_of(own[name])))
    if (found := _held.get((name, dtype, shape))) is None:
        found = te.constant(np.ndarray(shape, to_numpy(dtype), store.get(name)))
        _held[name, dtype, shape] = found
    return found
