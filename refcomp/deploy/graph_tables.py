"""A plan with no branch or loop as a table of words, which c/on_cpu.h or c/on_gpu.h follows.

    the number of blocks, and the bytes of each: the weights, the inputs, the outputs, the rest
    COPY    target, source, bytes
    CALL    kernel, first failure, count, that many places                      on a CPU
    LAUNCH  kernel, first failure, status, six extents, count, that many arguments     on a GPU
    END

A place is two words: a block and an offset. An argument is a place, or minus a scalar's size and
its bits. A status is a block, or -1. Each word has 64 bits. A GPU's programs follow the table.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from refcomp.errors import UnsupportedError
from refcomp.lowering.codegen.source import PythonSource
from refcomp.runtime.aligned_arrays import pack
from refcomp.runtime.devices.device import CompiledKernel, Device, Limits
from refcomp.runtime.devices.programs import DeviceFunction
from refcomp.runtime.kernel import raise_failure
from refcomp.runtime.plans import Copy, Entry, Home, KernelCall, Plan, Reserve
from refcomp.runtime.storage import Pointer

END, COPY, CALL, LAUNCH = range(4)
_MOST_WORDS = 2**24  # a scan's launches are all written out


class GraphTable:
    """`kernels` has each one's symbol in the plan, and on a GPU its name in that program."""

    def __init__(self, plan: Plan, sources: Mapping[str, PythonSource], is_gpu: bool) -> None:
        offsets, weight_bytes = pack(entry.size for entry in plan.params)
        ports = [*plan.inputs, *(source for _, source in plan.outputs)]
        self.blocks = [weight_bytes, *(entry.size for entry in ports)]
        self.kernels: dict[tuple[str, str], int] = {}
        self.messages: list[str] = []
        self.words: list[int] = []
        self._homes: dict[Home, Pointer] = {e: Pointer(n) for n, e in enumerate(ports, 1)}
        self._homes |= {e: Pointer(0, at) for e, at in zip(plan.params, offsets, strict=True)}
        self._sources, self._is_gpu = sources, is_gpu
        for step in plan.steps:
            match step:
                case Reserve(blocks):
                    for home, size in blocks:
                        self._reserve(home, size)
                case Copy(source, target, int(start)):
                    to = self._place(target).after(start)
                    self.words += [COPY, *to, *self._place(source), source.size]
                case KernelCall():
                    self._call(step)
                case _:
                    raise UnsupportedError(
                        "its branches, loops or sizes that data decides can only be code for a "
                        "CPU; use `runtime: cpu` with `model_graph_format: code`"
                    )

    def to_bytes(self) -> bytes:
        words = np.array([len(self.blocks), *self.blocks, *self.words, END], "<i8")
        texts = [self._sources[symbol].text for symbol in self.programs] if self._is_gpu else []
        bare = (text.rstrip().rpartition("\n")[0] for text in texts)  # without their launches
        return words.tobytes() + b"".join(text.encode() + b"\0" for text in bare)

    @property
    def programs(self) -> list[str]:
        return list(dict.fromkeys(symbol for symbol, _ in self.kernels))

    def new_block(self, size: int) -> Pointer:
        self.blocks.append(size)
        return Pointer(len(self.blocks) - 1)

    def kernel_number(self, symbol: str, name: str = "") -> int:
        return self.kernels.setdefault((symbol, name), len(self.kernels))

    def _reserve(self, home: Home, size: Any) -> None:
        if home not in self._homes:
            self._homes[home] = self.new_block(size)
        number = self._homes[home].buffer
        self.blocks[number] = max(self.blocks[number], size)

    def _place(self, entry: Entry) -> Pointer:
        if entry in self._homes:
            return self._homes[entry]
        return self._homes[entry.home].after(entry.offset or 0)  # type: ignore[arg-type]

    def _call(self, call: KernelCall) -> None:
        places = [self._place(entry) for entry in (*call.inputs, *call.outputs)]
        source, first_failure = self._sources[call.symbol], len(self.messages)
        self.messages += [f"{call.label}: {call.named(text)}" for text in source.messages]
        if self._is_gpu:
            recorder = _Recorder(self, call.symbol, first_failure)
            if failure := DeviceFunction(source.text, recorder, call.label)(places):
                raise_failure(failure, source.messages)
        else:
            self.words += [CALL, self.kernel_number(call.symbol), first_failure, len(places)]
            self.words += [word for place in places for word in place]


class _Recorder(Device):
    """Stands in for a GPU while a program's launches are worked out, and writes them down."""

    name, limits = "a GPU", Limits(pointer_bytes=16)

    def __init__(self, table: GraphTable, symbol: str, first_failure: int) -> None:
        self._table, self._symbol, self._first_failure = table, symbol, first_failure
        self._status: Pointer | None = None

    def compile(self, text: str, kernels: Mapping[str, Sequence[str]]) -> dict[str, CompiledKernel]:
        return {k: CompiledKernel(partial(self._launch, k), self.limits.threads) for k in kernels}

    def _launch(self, name: str, extents: Sequence[int], arguments: Sequence[Any]) -> None:
        table, may_fail = self._table, bool(arguments) and arguments[0] is self._status
        table.words += [LAUNCH, table.kernel_number(self._symbol, name), self._first_failure]
        table.words += [arguments[0].buffer if may_fail else -1, *extents, len(arguments)]
        for each in arguments:
            if isinstance(each, Pointer):
                table.words += each
            else:
                bits = int.from_bytes(each.tobytes(), "little", signed=True)
                table.words += [-each.itemsize, bits]
        if len(table.words) > _MOST_WORDS:
            raise UnsupportedError("its scans launch too many kernels for a graph on a GPU")

    def allocate(self, size: int) -> Pointer:
        return self._table.new_block(size)

    def upload(self, target: Pointer, array: Any) -> None:
        """A program sends only its status, which the library clears for itself."""
        self._status = target

    def download(self, array: Any, source: Pointer) -> None:
        array[...] = 0

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        self._table.words += [COPY, *target, *source, size]

    def finish(self) -> None:
        """Nothing is queued."""

    def adopt(self, value: Any) -> None:
        """It has no arrays of its own."""
