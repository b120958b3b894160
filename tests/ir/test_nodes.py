"""Nodes are interned, and walks over them need no recursion."""

import gc
import weakref

from refcomp.ir.nodes import Call, Const, Var
from refcomp.ir.traversal import substitute, walk


def test_the_same_structure_is_the_same_object():
    i = Var("i")
    assert Call("add", i, Const(1)) is Call("add", i, Const(1))
    assert Call("add", i, Const(1)) is not Call("add", Var("i"), Const(1))


def test_constants_differ_by_dtype_and_by_bits():
    assert Const(0.0, "float32") is not Const(-0.0, "float32")
    assert Const(1, "int32") is not Const(1, "int64")
    assert Const(float("nan"), "float32") is Const(float("nan"), "float32")


def test_the_table_keeps_nothing_alive():
    node = weakref.ref(Call("neg", Var("i")))
    gc.collect()
    assert node() is None


def test_a_deep_graph_with_shared_parts_is_visited_once():
    node = i = Var("i")
    for _ in range(5000):
        node = Call("mul", node, node)
    assert len(list(walk(node))) == 5001
    assert substitute(node, {i: (j := Var("j"))}).vars == {j}


def test_substitution_is_simultaneous():
    i, j = Var("i"), Var("j")
    assert substitute(Call("sub", i, j), {i: j, j: i}) is Call("sub", j, i)
