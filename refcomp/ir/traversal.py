"""The one walk and the one rewrite over expressions.

Both keep their own stack and visit a shared node once, so they take time in proportion to the
graph, however deep it is and however large it would be as a tree.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from refcomp.ir.nodes import Load, Node, Var


def walk(*roots: Node, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node beneath `roots` once, children first.

    A node for which `enter` is false is passed over, with all that only it leads to.
    """
    return _walk(roots, enter, ())


def _walk(
    roots: Iterable[Node], enter: Callable[[Node], bool] | None, known: Container[Node]
) -> Iterator[Node]:
    seen: set[Node] = set()
    stack: list[tuple[Node, Iterator[Node]]] = []  # nodes in progress, and their siblings to come
    rest = iter(roots)
    while True:
        for node in rest:
            if node not in known and node not in seen:
                seen.add(node)
                if enter is None or enter(node):
                    if node.args:
                        stack.append((node, rest))
                        rest = iter(node.args)
                        break
                    yield node
        else:
            if not stack:
                return
            node, rest = stack.pop()
            yield node


def rewrite(
    root: Node,
    rule: Callable[[Node], Node],
    memo: dict[Node, Node] | None = None,
    enter: Callable[[Node], bool] | None = None,
) -> Node:
    """Rebuild `root` from the leaves up, passing each rebuilt node through `rule`.

    `memo` maps old nodes to new ones. It can seed replacements, and share work between calls.
    A node for which `enter` is false is kept as it is.
    """
    done = {} if memo is None else memo
    if root in done or (enter is not None and not enter(root)):
        return done.get(root, root)
    for node in _walk((root,), enter, done):
        args = tuple(map(done.get, node.args, node.args))
        done[node] = rule(node if args == node.args else node.with_args(args))
    return done[root]


def substitute(root: Node, values: Mapping[Var, Node]) -> Node:
    """`root` with variables replaced, all at once."""
    keys = values.keys()
    return rewrite(
        root,
        lambda node: values.get(node, node),  # type: ignore[call-overload]
        enter=lambda node: not keys.isdisjoint(node.vars),
    )


def replace_loads(root: Node, rule: Callable[[Load], Node]) -> Node:
    """`root` with each load passed through `rule`, inner loads first."""
    return rewrite(
        root, lambda node: rule(node) if isinstance(node, Load) else node, enter=lambda n: n.reads
    )


def redirect(root: Node, sources: Mapping[Any, Any]) -> Node:
    """`root` reading other tensors or buffers, at the same indices."""
    return replace_loads(
        root, lambda load: Load(sources.get(load.source, load.source), load.indices, load.mask)
    )


def loads(*roots: Node) -> list[Load]:
    """The loads beneath `roots`."""
    return [node for node in walk(*roots, enter=lambda n: n.reads) if isinstance(node, Load)]
