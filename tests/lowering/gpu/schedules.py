"""The classic GPU schedules, small enough for the interpreter. Each gives (schedule, arguments)."""

from refcomp import te


def bind(stage, **loops):
    """`bind(s[C], block_x=i)` binds the loop `i` to blockIdx.x."""
    for name, loop in loops.items():
        tag = "vthread" if name.startswith("virtual") else name.replace("_", "Idx.")
        stage.bind(loop, te.thread_axis(tag))


def vector_add(n=None, threads=8, dtype="float32"):
    n = te.var("n") if n is None else n
    A, B = te.placeholder((n,), dtype, "A"), te.placeholder((n,), dtype, "B")
    C = te.compute((n,), lambda i: A[i] + B[i], name="C")
    s = te.create_schedule(C.op)
    block, thread = s[C].split(C.op.axis[0], factor=threads)
    bind(s[C], block_x=block, thread_x=thread)
    return s, [A, B, C]


def matmul(m, n, depth, dtype="float32"):
    A, B = te.placeholder((m, depth), dtype, "A"), te.placeholder((depth, n), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    return [A, B, te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


def tiled_matmul(m=10, n=7, depth=9, dtype="float32"):
    """Shared tiles that the threads fill together, registers, and virtual threads."""
    A, B, C = matmul(m, n, depth, dtype)
    s = te.create_schedule(C.op)
    shared = [s.cache_read(operand, "shared", [C]) for operand in (A, B)]
    row = s.cache_read(shared[0], "local", [C])
    totals = s.cache_write(C, "local")
    by, i = s[C].split(C.op.axis[0], factor=8)
    virtual, i = s[C].split(i, nparts=2)
    ty, i = s[C].split(i, nparts=2)
    bx, j = s[C].split(C.op.axis[1], factor=4)
    tx, j = s[C].split(j, factor=2)
    s[C].reorder(by, bx, virtual, ty, tx, i, j)
    bind(s[C], block_y=by, block_x=bx, virtual=virtual, thread_y=ty, thread_x=tx)
    s[totals].compute_at(s[C], tx)
    step, term = s[totals].split(s[totals].op.reduce_axis[0], factor=4)
    s[totals].reorder(step, term, *s[totals].op.axis)
    s[row].compute_at(s[totals], term)
    for tile in shared:
        s[tile].compute_at(s[totals], step)
        rows, columns = (s[tile].split(axis, nparts=2)[0] for axis in s[tile].op.axis)
        bind(s[tile], thread_y=rows, thread_x=columns)
    return s, [A, B, C]


def row_sums(threads=6, dtype="float32", predicate=lambda tx, ty: tx.var.equal(0)):
    """Threads share each row, and combine their totals."""
    A = te.placeholder((te.var("n"), te.var("m")), dtype, "A")
    k = te.reduce_axis((0, A.shape[1]), "k")
    B = te.compute(A.shape[:1], lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    partial = s.rfactor(B, s[B].split(k, factor=threads)[1])
    block, row = s[B].split(s[B].op.axis[0], factor=2)
    bind(s[B], block_x=block, thread_y=row, thread_x=s[B].op.reduce_axis[0])
    s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(predicate(*map(te.thread_axis, ("threadIdx.x", "threadIdx.y"))))
    return s, [A, B]


def stencil(n=21, bound=True):
    """Each block keeps the inputs of its outputs in shared memory."""
    A = te.placeholder((n + 2,), name="A")
    B = te.compute((n,), lambda i: A[i] + A[i + 1] + A[i + 2], name="B")
    s = te.create_schedule(B.op)
    window = s.cache_read(A, "shared", [B])
    block, thread = s[B].split(B.op.axis[0], factor=4)
    bind(s[B], block_x=block, thread_x=thread)
    s[window].compute_at(s[B], thread)
    if bound:
        bind(s[window], thread_x=s[window].op.axis[0])
    return s, [A, B]


def cumulative_sum():
    X = te.placeholder((te.var("m"), te.var("n")), name="X")
    state = te.placeholder(X.shape)
    first = te.compute((1, X.shape[1]), lambda _, i: X[0, i])
    update = te.compute(X.shape, lambda t, i: state[t - 1, i] + X[t, i])
    scan = te.scan(first, update, state)
    s = te.create_schedule(scan.op)
    for part in (first, update):
        block, thread = s[part].split(part.op.axis[1], factor=4)
        bind(s[part], block_x=block, thread_x=thread)
    return s, [X, scan]


SIZES = {"n": 11, "m": 5}


def sizes_for(args):
    names = {var.name for tensor in args for extent in tensor.extents for var in extent.vars}
    return {name: SIZES[name] for name in names}


CLASSICS = (vector_add, tiled_matmul, row_sums, stencil, cumulative_sum)
