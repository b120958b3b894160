"""A Plan with fixed sizes and no control flow, as the text of `mod.json`.

The JSON is that of TVM's graph executor. Each output is a `__nop` node, which gives a tensor its
name and its shape. Three things are added: `storage_offset` places each tensor in the arena, or is
-1, and each call has a `label` and the `messages` of its kernel.
"""

import json
import math
from itertools import accumulate
from typing import Any

from refcomp.ir import dtypes
from refcomp.runtime.aligned_arrays import ALIGNMENT, pack
from refcomp.runtime.formats.documents import listed, reading, to_json, typed
from refcomp.runtime.plans import Entry, Home, KernelCall, Output, Plan, Reserve, output_names

_ALIAS = "__nop"
_MOST_DIMENSIONS, _MOST_BYTES = 64, 2**56


def to_graph_json(plan: Plan) -> str:
    """The text for a plan that `is_fixed`."""
    given = [*plan.inputs, *plan.params]
    groups = [
        *((entry,) for entry in given),
        *(call.outputs for call in plan.calls),
        *((output.entry,) for output in plan.outputs),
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
    for call in plan.calls:
        node = operator(call.name, call.symbol, call.inputs, len(call.outputs))
        nodes.append({**node, "label": call.label, "messages": call.messages})
    nodes += [operator(entry.name, _ALIAS, (source,), 1) for entry, source in plan.outputs]

    # Tensors at one offset are never alive together, so they may share a storage id.
    sources = dict(plan.outputs)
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
        "heads": [where[output.entry] for output in plan.outputs],
        "node_row_ptr": list(accumulate(map(len, groups), initial=0)),
        "attrs": attrs,
        "metadata": {"inputs": len(plan.inputs)},
    }
    return to_json(document).decode()


def from_graph_json(text: str | bytes) -> Plan:
    """The inverse of `to_graph_json`."""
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
            made = tuple(
                _entry(n, next(rows, None)) for n in output_names(name, min(count, len(text)))
            )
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
        return Plan(tuple(given[:fed]), tuple(given[fed:]), (_reserve(calls), *calls), outputs)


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


def _reserve(calls: list[KernelCall]) -> Reserve:
    blocks: dict[Home, int] = {0: 0}
    for entry in (entry for call in calls for entry in call.outputs):
        start = entry.offset if isinstance(entry.offset, int) else 0
        blocks[entry.home] = max(blocks.get(entry.home, 0), start + entry.size)
    return Reserve(tuple((home, pack([size])[1]) for home, size in blocks.items()))
