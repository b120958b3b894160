"""Testing a back end that takes loop IR. `python examples/loop_backend.py` finds its bug.

This one is refcomp's interpreter behind a pass that takes every remainder as C does.
"""

from dataclasses import replace

import refcomp as rc
from refcomp import conformance, ir


def as_in_c(node):
    is_remainder = isinstance(node, ir.Call) and node.op == "floormod" and node.dtype != "index"
    return ir.Call("truncmod", *node.args) if is_remainder else node


def build(schedule, args):
    """A function that takes an array or a number for each of `args`, and writes the outputs."""
    function = rc.lower(schedule, args)
    body = ir.map_expressions(function.body, lambda node: ir.rewrite(node, as_in_c))
    return rc.build(replace(function, body=body), target="interp")


if __name__ == "__main__":
    try:
        print(f"{conformance.check_programs(build, cases=200)} programs agree with the oracle")
    except rc.MismatchError as error:
        print(error)
