# The examples of explorer.md in release 0.1.0.
import refcomp as rc
from refcomp import te

A = te.placeholder((34,), name="A")
P = te.compute((34,), lambda i: A[i] * 2, name="P")
Q = te.compute((32,), lambda i: P[i] + P[i + 2], name="Q")
s = te.create_schedule(Q.op)
s[P].compute_at(s[Q], s[Q].split(Q.op.axis[0], factor=8)[0])

explanation = rc.explain(s, [A, Q], measure=False)
explanation.save("page.html")
assert "extent 10 of 34" in str(explanation)

from dataclasses import replace

from refcomp import ir
from refcomp.lowering import DEFAULT_PASSES


def add_for_doubling(function):
    def rule(node):
        match node:
            case ir.Call("mul", (x, ir.Const(2))):
                return ir.Call("add", x, x)
        return node

    body = ir.map_expressions(function.body, lambda node: ir.rewrite(node, rule))
    return replace(function, body=body)


print(rc.verify(s, [A, Q], passes=[*DEFAULT_PASSES, add_for_doubling]))
