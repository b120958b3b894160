"""Plausible faults in the compiler, each as a piece of source and what replaces it.

A piece is written as `ast.unparse` prints it, and must occur once in the packages that
`planting.py` searches. So a fault survives new comments, layout, names of functions and files.
"""

from typing import NamedTuple


class Fault(NamedTuple):
    """`site` is a pass of `target`. A fault that races or leaves its bounds `is_unsafe` to run."""

    site: str
    description: str
    old: str
    new: str
    is_unsafe: bool = False
    target: str = "numba"


_FOLDED = "_Folded(tensor, values.pop(tensor))"
_BY_COLUMNS = "values[tensor].ravel('F').reshape(values[tensor].shape)"
_PACKED = "derived(group[0].source, elements, in_panels"
_KRONECKER = "np.kron(transform, transform)"
_BLOCK = "last_use.get(entry, position) + 1"

GRAPH_FAULTS = (
    Fault(
        "share equal stages",
        "stages are compared by name and inputs alone",
        "== other.values",
        "!= ()",
    ),
    Fault(
        "keep weights narrow",
        "codes lie in a word in reverse",
        "count + n)",
        "count + count - 1 - n)",
    ),
    Fault(
        "multiply codes",
        "padding counts as a code of 0",
        "codes.code, zero)",
        "codes.code, NOUGHT)",
    ),
    Fault(
        "fold constants",
        "a result is stored by columns",
        _FOLDED,
        f"_Folded(tensor, values[tensor] if views_too else {_BY_COLUMNS})",
    ),
    Fault(
        "fuse",
        "a fused addition loses its second operand",
        "dissolving(op) if old in inlined",
        "dissolving(op.rewritten(lambda n: n.args[0] if getattr(n, 'op', '') == 'add' else n))"
        " if old in inlined",
    ),
    Fault(
        "shorten histories",
        "the row before the right one is read",
        "'floormod', load.indices[time],",
        "'floormod', Call('sub', load.indices[time], Const(1)),",
    ),
    Fault(
        "align epilogues",
        "a stride is doubled",
        "place.node(), stride)",
        "place.node(), Call('add', stride, stride))",
    ),
    Fault(
        "choose layouts",
        "the axis that goes last is read backwards",
        "[places[axis] for axis in axes]",
        "[*map(places.get, axes[:-1]),"
        " Call('sub', axes[-1].extent, Call('add', places[axes[-1]], Const(1)))]",
    ),
    Fault("use Winograd", "the filter is flipped", _KRONECKER, f"{_KRONECKER}[:, ::-1]"),
    Fault(
        "use Winograd",
        "the filter's transform is rounded to float16",
        _KRONECKER,
        f"{_KRONECKER}.astype(np.float16)",
    ),
    Fault(
        "fold views",
        "a view is copied by columns",
        _FOLDED,
        f"_Folded(tensor, {_BY_COLUMNS} if views_too else values[tensor])",
    ),
    Fault(
        "pack constants",
        "the packed weights are all zero",
        _PACKED,
        _PACKED.replace("elements", "np.zeros_like(elements)"),
    ),
    Fault(
        "pack constants",
        "one weight is lost",
        _PACKED,
        _PACKED.replace(
            "elements",
            "np.append(elements.flat[:-1], elements.dtype.type(0)).reshape(elements.shape)",
        ),
    ),
    Fault(
        "join results",
        "two results change places",
        "zip([*last.outputs, *others],",
        "zip([*others, *last.outputs],",
    ),
    Fault(
        "memory", "an output may lie on an input", ".stop > span.start", ".stop > span.start + 1"
    ),
    Fault(
        "memory",
        "a tensor is freed after the next step",
        _BLOCK,
        f"min({_BLOCK}, position + 2)",
    ),
    Fault(
        "memory",
        "neighbours overlap by a cache line",
        "polynomial(sizes[entry]) + offsets[entry]",
        "polynomial(sizes[entry]) + offsets[entry] - ALIGNMENT * any(other not in ends for other in"
        " neighbours[entry]) * (likely(sizes[entry]) > ALIGNMENT)",
    ),
)

LOWERING_FAULTS = (
    Fault(
        "simplify_statements",
        "a loop of two turns is taken for one of one",
        "(polynomial(stop) - start - 1).terms",
        "(polynomial(stop) - start - 1).terms or not (polynomial(stop) - start - 2).terms",
    ),
    Fault(
        "separate_tails",
        "a tail is one element short",
        "guard.offset + (last * step + constant)",
        "guard.offset + (last * step + constant - 1)",
    ),
    Fault(
        "separate_tails",
        "the tail of an open size is one row short",
        "g.offset + (last - g.greatest)",
        "g.offset + (last - g.greatest - (last < spread))",
    ),
    Fault(
        "skip_masked_tiles",
        "a tile is skipped if any of it is hidden",
        "relaxation.bounds(room.node())[1]",
        "relaxation.bounds(room.node())[0]",
    ),
    Fault(
        "unswitch_vectors",
        "a boundary row is computed as an inner one",
        "Select(rest, inside, outside), outside",
        "Select(rest, inside, outside), Select(rest, inside, outside)",
    ),
    Fault(
        "unmask_spare_lanes",
        "a partial sum is taken to have spare lanes",
        "end.node().vars <= fixed",
        "isinstance(end := polynomial(store.buffer.extents[-1]), Polynomial)",
    ),
    Fault(
        "keep_small_loops_serial",
        "a small loop takes only its first turn",
        "Select(is_small, loop.stop, Call('add', task, ONE))",
        "Call('add', task, ONE)",
    ),
    Fault("trim_loops", "a trimmed loop stops early", "(rest - step).node()", "rest.node()"),
    Fault(
        "run_threads_as_loops",
        "the last thread does not run",
        "'serial', thread=''",
        "'serial', thread='', stop=type(statement.stop)(statement.stop.value - 1)",
    ),
    Fault(
        "settle_loop_kinds",
        "a serial loop becomes parallel",
        "case For(_, Const(), Const()):\n            pass",
        "case For(_, Const(), Const(), _, 'serial'):\n"
        "            statement = replace(statement, kind='parallel')\n"
        "        case For(_, Const(), Const()):\n            pass",
        is_unsafe=True,
    ),
    Fault("fuse_multiply_add", "two operands are swapped", "'fma', a, b, c", "'fma', a, c, b"),
    Fault(
        "select_against_constants", "max becomes min", "if op == 'max' else", "if op == 'min' else"
    ),
    Fault(
        "emulate_narrow_types",
        "operands are taken in reverse",
        "result = node.with_args(values)",
        "result = node.with_args(values[::-1])",
    ),
    Fault("approximate_math", "exp loses its higher terms", "(1.0, *_EXP)", "(1.0, *_EXP[:2])"),
    Fault(
        "fuse_dot_products",
        "one operand is used twice",
        "op, c, a, b",
        "op, c, a, a",
    ),
    Fault(
        "spell_out_dot_products",
        "each product is subtracted",
        "map_expressions(function.body, spelt_out)",
        "map_expressions(function.body, lambda root: rewrite(root, lambda n:"
        " Call('neg', spelt_out(n)) if getattr(n, 'op', '') in DOT_PRODUCTS else n))",
        target="c",
    ),
    Fault(
        "mask_conditionals",
        "a guarded load is masked where it is needed too",
        "risks.masked(node.if_true, node.condition,",
        "risks.masked(node.if_true, negation(TRUE),",
    ),
    Fault(
        "mask_conditionals",
        "a guarded load is not masked",
        "args[-1] = conjunction(mask, args[-1])",
        "pass",
        is_unsafe=True,
    ),
    Fault("round_vector_widths", "the last lane is masked", "Const(live))", "Const(live - 1))"),
    Fault(
        "flatten_indices",
        "rows are one element short",
        "flat_offset(indices, buffer.extents,",
        "flat_offset(indices, [e if e.vars else type(e)(e.value - 1) for e in buffer.extents],",
    ),
    Fault("vectorize_loops", "all lanes are the first", "Ramp(first, ONE,", "Ramp(first, ZERO,"),
    Fault(
        "place_allocations",
        "threads share a buffer",
        "result.append(with_bodies(statement, _scope))",
        "result.append(with_bodies(statement, lambda inner: _without_large(inner, found)))",
        is_unsafe=True,
    ),
)
