"""A compiled model's graph: its tensors, its calls of kernels, and their text as `mod.json`.

The JSON is that of TVM's graph executor. Each output is a `__nop` node, which gives a tensor its
name and its shape. Three things are added: `storage_offset` places each tensor in the arena, or is
-1, and each call has a `label` and the `messages` of its kernel.
"""

import json
import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Self

from refcomp.ir import dtypes
from refcomp.runtime.formats.documents import listed, reading, to_json, typed
from refcomp.runtime.memory import ALIGNMENT, pack

_ALIAS = "__nop"
_MOST_DIMENSIONS, _MOST_BYTES = 64, 2**56


@dataclass(frozen=True, eq=False)
class Entry:
    """A tensor. With an `offset` it lies in the arena; otherwise it has memory of its own."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int | None = None

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * dtypes.itemsize(self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, eq=False)
class KernelCall:
    """One call of the kernel `symbol`. `label` names the nodes of the model that it computes."""

    name: str
    symbol: str
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    label: str
    messages: tuple[str, ...]


class Output(NamedTuple):
    """`entry` is the memory of `source`, under the model's name and shape for it."""

    entry: Entry
    source: Entry


@dataclass(frozen=True, eq=False)
class Plan:
    """What a graph executor follows."""

    inputs: tuple[Entry, ...]
    params: tuple[Entry, ...]
    calls: tuple[KernelCall, ...]
    outputs: tuple[Output, ...]

    @property
    def made(self) -> list[Entry]:
        """The tensors that kernels write, in order."""
        return [entry for call in self.calls for entry in call.outputs]

    @property
    def arena_bytes(self) -> int:
        ends = (entry.offset + entry.size for entry in self.made if entry.offset is not None)
        return pack([max(ends, default=0)])[1]

    def to_json(self) -> str:
        given = [*self.inputs, *self.params]
        groups = [
            *((entry,) for entry in given),
            *(call.outputs for call in self.calls),
            *((output.entry,) for output in self.outputs),
        ]
        where = {e: [node, n, 0] for node, group in enumerate(groups) for n, e in enumerate(group)}

        def operator(name: str, symbol: str, inputs: tuple[Entry, ...], count: int) -> Any:
            sizes = {"num_inputs": str(len(inputs)), "num_outputs": str(count)}
            attrs = {"func_name": symbol, **sizes, "flatten_data": "0"}
            return {
                "op": "tvm_op",
                "name": name,
                "attrs": attrs,
                "inputs": [*map(where.get, inputs)],
            }

        nodes = [{"op": "null", "name": entry.name, "inputs": []} for entry in given]
        for call in self.calls:
            node = operator(call.name, call.symbol, call.inputs, len(call.outputs))
            nodes.append({**node, "label": call.label, "messages": call.messages})
        nodes += [operator(entry.name, _ALIAS, (source,), 1) for entry, source in self.outputs]

        # Tensors at one offset are never alive together, so they may share a storage id.
        sources = dict(self.outputs)
        homes = [sources.get(entry, entry) for entry in where]
        keys = [home if home.offset is None or not home.size else home.offset for home in homes]
        ids = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        attrs = {
            "dltype": ["list_str", [entry.dtype for entry in where]],
            "shape": ["list_shape", [entry.shape for entry in where]],
            "storage_id": ["list_int", [ids[key] for key in keys]],
            "storage_offset": ["list_int", [-1 if e.offset is None else e.offset for e in homes]],
        }
        document = {
            "nodes": nodes,
            "arg_nodes": list(range(len(given))),
            "heads": [where[output.entry] for output in self.outputs],
            "node_row_ptr": list(accumulate(map(len, groups), initial=0)),
            "attrs": attrs,
            "metadata": {"inputs": len(self.inputs)},
        }
        return to_json(document).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of `to_json`."""
        with reading("the graph JSON"):
            document = json.loads(text)
            columns = (document["attrs"][key][1] for key in ("dltype", "shape", "storage_offset"))
            rows = zip(*columns, strict=True)
            given: list[Entry] = []
            calls: list[KernelCall] = []
            aliases: dict[Entry, Entry] = {}
            entries: dict[tuple[int, int], Entry] = {}
            for number, node in enumerate(typed(document["nodes"], list)):
                name, is_given = typed(node["name"], str), node["op"] == "null"
                inputs = tuple(entries[at, output] for at, output, _ in node["inputs"])
                count = 1 if is_given else int(node["attrs"]["num_outputs"])
                made = tuple(_entry(n, next(rows, None)) for n in output_names(name, count))
                entries |= {(number, n): entry for n, entry in enumerate(made)}
                if any(entry in aliases for entry in inputs):
                    raise ValueError(f"{name!r} reads an output")
                if is_given:
                    given += made
                elif (symbol := typed(node["attrs"]["func_name"], str)) == _ALIAS:
                    aliases[made[0]] = _same_memory(made[0], *inputs)
                else:
                    texts = typed(node["label"], str), listed(node["messages"], str)
                    calls.append(KernelCall(name, symbol, inputs, made, *texts))
            heads = [entries[at, output] for at, output, _ in document["heads"]]
            fed = typed(document["metadata"]["inputs"], int)
            outputs = tuple(Output(head, aliases[head]) for head in heads)
            return cls(tuple(given[:fed]), tuple(given[fed:]), tuple(calls), outputs)


def output_names(name: str, count: int) -> Any:
    """What the tensors that a call writes are named."""
    return [name] if count == 1 else (f"{name}:{number}" for number in range(count))


def _entry(name: str, row: Any) -> Entry:
    if row is None:
        raise ValueError(f"it has no dtype and shape for {name!r}")
    dtype, shape, offset = row[0], listed(row[1], int), typed(row[2], int)
    if dtype not in dtypes.ALL:
        raise ValueError(f"{name!r} has the unknown dtype {dtype!r:.40}")
    if (
        len(shape) > _MOST_DIMENSIONS
        or min(shape, default=0) < 0
        or offset + dtypes.itemsize(dtype) * math.prod(filter(None, shape)) > _MOST_BYTES
        or (offset != -1 and (offset < 0 or offset % ALIGNMENT))
    ):
        raise ValueError(f"{name!r} has an impossible shape or offset")
    return Entry(name, dtype, shape, None if offset == -1 else offset)


def _same_memory(alias: Entry, source: Entry) -> Entry:
    if (alias.dtype, alias.size, source.offset) != (source.dtype, source.size, None):
        raise ValueError(f"the output {alias.name!r} does not fit {source.name!r}")
    return source
