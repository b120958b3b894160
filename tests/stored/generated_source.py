from refcomp.lowering.codegen.twins import float32


def inc(runtime: "runtime", A: "float32*", B: "float32*", n: "index"):
    for i in range(n):
        B[i] = A[i] + float32(1.0)
    return 0
