"""The C source that makes a model one kernel of a shared library: its bytecode, in tables.

A model with fixed shapes then gets the entries of any other kernel, from `exports`. One with open
shapes has entries of its own, in this source.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from refcomp.ir import dtypes
from refcomp.ir.guards import Guard
from refcomp.lowering.codegen.c.text import filled, string
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.bytecode import Bytecode
from refcomp.runtime.dlpack import packed_type
from refcomp.runtime.plans import Dimension, Entry, KernelCall, Plan, Reserve
from refcomp.runtime.refusals import refusal

_FAULTS = {
    "NEGATIVE": "has a negative size",
    "NO_DATA": "is a null pointer",
    "MISALIGNED": "is not aligned for its dtype",
    "WRONG_TYPE": "must be a tensor on the CPU, of the type {}",
    "GAPS": "is not contiguous in row-major order",
}


def source(plan: Plan, name: str) -> tuple[str, tuple[str, ...]]:
    """The text that defines the kernel NAME_plan, and what its statuses mean."""
    bytecode, is_open = Bytecode(plan), not plan.has_fixed_shapes
    messages = _entry_messages(plan, name) if is_open else []
    stops = _stops(plan, bytecode, messages)
    registers, given = list(bytecode.registers), (*plan.inputs, *plan.params)
    for entry, shape in zip(plan.inputs, bytecode.dimensions, strict=True):
        for register, size in zip(shape, entry.shape, strict=True):
            registers[register] = 0 if is_open else size
    owned = [home for home in bytecode.blocks if home not in given]
    unclaimed = {home: number for number, home in enumerate(owned)}
    sources = [*plan.inputs, *(source for _, source in plan.outputs)]
    shapes = [*bytecode.dimensions, *bytecode.shapes]
    starts = list(accumulate((1 + is_open * len(shape) for shape in shapes), initial=0))
    ports = [
        (at, bytecode.blocks[e].address, unclaimed.pop(e, -1), dtypes.itemsize(e.dtype), len(s), s)
        for at, e, s in zip(starts, sources, shapes, strict=False)
    ]
    offsets, _ = pack(entry.size for entry in plan.params)
    addresses = (bytecode.blocks[entry].address for entry in plan.params)
    shared = {"name": name, "rank": max([1, *map(len, shapes)])}
    text = filled(
        "library.c",
        **shared,
        is_open=int(is_open),
        prototypes="\n".join(f"kernel {symbol};" for symbol in bytecode.kernels),
        instructions=_table(bytecode.instructions),
        stops=_table(f"[{number}] = {stop}" for number, stop in stops.items()),
        registers=_table("INT64_MIN" if value == -(2**63) else value for value in registers),
        kernels=_table((register, symbol) for symbol, register in bytecode.kernels.items()),
        params=_table(zip(addresses, offsets, strict=True)),
        blocks=_table(bytecode.blocks[home] for home in owned),
        inputs=_table(ports[: len(plan.inputs)]),
        outputs=_table(ports[len(plan.inputs) :]),
    )
    if is_open:
        text += filled(
            "open_entries.c",
            **shared,
            input_words=starts[len(plan.inputs)],
            words=starts[-1],
            faults=", ".join(_FAULTS),
            messages=_table(map(string, messages)),
            input_dtypes=_dtypes(plan.inputs),
            output_dtypes=_dtypes([entry for entry, _ in plan.outputs]),
            is_named_otherwise=int(name != "main"),
        )
    return text, tuple(messages)


def _stops(plan: Plan, bytecode: Bytecode, messages: list[str]) -> dict[int, int | str]:
    """What to do at each instruction that may stop. This adds to `messages`."""
    stops: dict[int, int | str] = {}
    for number, step in bytecode.stops.items():
        stops[number] = len(messages) + 1
        match step:
            case None:
                stops[number] = "END"
            case Reserve(_, grows):
                stops[number] = "GROW" if grows else "RESERVE"
            case KernelCall():
                messages += step.failures
            case Guard() | Dimension():
                messages.append(refusal(plan, step))
    return stops


def _entry_messages(plan: Plan, name: str) -> list[str]:
    """In the order of the statuses in open_entries.c.in."""
    names = ", ".join(entry.name for entry in plan.inputs)
    return [
        *(
            f"the input {e.name!r} {text.format(e)}"
            for e in plan.inputs
            for text in _FAULTS.values()
        ),
        "an argument is a null pointer",
        f"{name} takes {len(plan.inputs)} arguments ({names}), and returns its outputs",
        "tvm-ffi cannot hold the outputs; DLPack packs a dtype under 8 bits, and refcomp does not",
    ]


def _dtypes(entries: Sequence[Entry]) -> str:
    return _table(packed_type(entry.dtype) or 0 for entry in entries)


def _table(rows: Iterable[object]) -> str:
    """The inside of an initialiser, with a line for each row."""

    def spelt(row: object) -> str:
        return f"{{{', '.join(map(spelt, row))}}}" if isinstance(row, list | tuple) else str(row)

    return ",\n".join(map(spelt, rows))
