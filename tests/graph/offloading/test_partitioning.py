import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import refcomp as rc
from refcomp.graph import is_constant, is_op, register_backend, wildcard
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.offloading.merging import merged
from refcomp.graph.offloading.partitioning import partition
from tests.graph.text import parse

EXAMPLE = Path(__file__).parents[3] / "examples" / "vendor_backend.py"
WEIGHTS = "<float[2, 2] w = {1, 2, 3, -4}, float[2] b = {1, -1}>"
X = np.float32([[1, 2], [-3, 1]])


def by_reference(region):
    evaluator, names = ReferenceEvaluator(region.to_onnx()), [x.name for x in region.inputs]
    return lambda *arrays: evaluator.run(None, dict(zip(names, arrays, strict=True)))


def model_of(nodes, outputs="float[n, 2] y"):
    return parse(f"g (float[n, 2] x) => ({outputs}) {WEIGHTS} {{ {nodes} }}")


def offloaded(nodes, *patterns, compile=by_reference, **options):
    register_backend("test", {f"p{n}": pattern for n, pattern in enumerate(patterns)}, compile)
    return rc.load(model_of(nodes, **options)).offload("test")


def parts(model):
    return partition(model.network, example_inputs(model.network.graph, {}, 0), model.backends)


def operators(model):
    return [[[n.op_type for n in c.nodes] for c in r.composites] for r in parts(model).regions]


def test_a_match_binds_its_captures_and_constants_in_either_order():
    product = is_op("MatMul", wildcard("x"), is_constant("w")).named("product")
    dense = is_op("Add", product, is_constant("bias"))
    model = offloaded("t = Transpose(w) p = MatMul(x, t) y = Add(b, p)", dense)
    ((composite,),) = [region.composites for region in parts(model).regions]
    (region,) = parts(model).regions
    assert composite["w"].constant.tolist() == [[1, 3], [2, -4]]
    assert (composite.name, composite["bias"].name) == ("p0", "b")
    assert composite.producer("product").op_type == "MatMul"
    assert ([x.name for x in region.inputs], sorted(region.constants)) == (["x"], ["b", "t"])
    assert rc.backend.run_model(model, [X])[0].tolist() == [[6, -6], [0, -14]]


def test_a_name_that_is_used_twice_is_one_tensor():
    square = is_op("Mul", wildcard("a"), wildcard("a"))
    assert operators(offloaded("s = Mul(x, x) y = Mul(s, x)", square)) == [[["Mul"]]]


def test_a_result_that_is_read_elsewhere_is_not_swallowed():
    fused = is_op("Relu", is_op("Neg"))
    model = offloaded("a = Neg(x) r = Relu(a) y = Add(r, a)", fused)
    assert operators(model) == []
    assert "'a' is also read outside the pattern p0" in model.summary()
    assert operators(offloaded("a = Neg(x) y = Relu(a)", fused)) == [[["Neg", "Relu"]]]


def test_regions_are_as_large_as_they_can_be_without_a_cycle():
    ours = is_op("Neg") | is_op("Add") | is_op("Abs")
    model = offloaded("a = Neg(x) side = Abs(x) r = Relu(a) s = Add(a, r) y = Add(s, side)", ours)
    assert operators(model) == [[["Neg"]], [["Abs"], ["Add"], ["Add"]]]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (is_op("Relu"), "test: no pattern matches its MatMul"),
        (is_op("MatMul", wildcard(), is_constant()), "test: 'x' is not a constant"),
        (is_op("MatMul", wildcard()), "too many inputs"),
        (is_op("MatMul").where(lambda match: False, "it is too small"), "test: it is too small"),
    ],
)
def test_the_summary_and_the_explorer_say_why_a_node_is_left_out(pattern, reason):
    model = offloaded("t = Transpose(x) y = MatMul(t, x)", pattern)
    assert reason in model.summary()
    assert reason in str(rc.explain(model, measure=False))


def test_what_follows_a_shape_that_data_decides_stays_with_refcomp():
    nodes = "a = Relu(x) i = NonZero(a) y = Neg(i)"
    model = offloaded(nodes, is_op(None), outputs="int64[2, m] y")
    assert operators(model) == [[["Relu"]]]
    assert rc.backend.run_model(model, [X])[0].tolist() == [[0, 0, -1], [0, -1, -1]]


def test_each_signature_is_compiled_once():
    shapes = []

    def recording(region):
        shapes.append(region.inputs[0].shape)
        return by_reference(region)

    prepared = rc.backend.prepare(offloaded("y = Neg(x)", is_op("Neg"), compile=recording))
    for x in (X, X[:1], X):
        assert (prepared.run([x])[0] == -x).all()
    assert shapes == [(2, 2), (1, 2)]


def test_check_names_the_region_and_the_composite_that_go_wrong():
    def faulty(region):
        run, is_hit = by_reference(region), any(node.op_type == "Exp" for node in region.nodes)
        return lambda *arrays: [x * np.float32(1.01 if is_hit else 1) for x in run(*arrays)]

    model = offloaded("a = Neg(x) [culprit] e = Exp(a) y = Abs(e)", is_op(None), compile=faulty)
    with pytest.raises(rc.MismatchError, match=r"(?s)region test_0 is wrong.*p0: node 'culprit'"):
        model.check()


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda x: [x[:1]], rc.MismatchError, r"float32\[2, 2\], but gave float32\[1, 2\]"),
        (lambda x: [x.astype(float)], rc.MismatchError, "but gave float64"),
        (lambda x: [np.negative(x, out=x)], ValueError, "read-only"),
    ],
)
def test_the_seam_is_guarded(run, error, message):
    with pytest.raises(error, match=message):
        rc.backend.run_model(offloaded("y = Neg(x)", is_op("Neg"), compile=lambda _: run), [X])


def test_an_offloaded_region_cannot_be_exported():
    model = rc.load(offloaded("[flip] y = Neg(x)", is_op("Neg")), {"x": (1, 2)})
    with pytest.raises(rc.UnsupportedError, match=r"node 'flip'.*another runtime"):
        rc.compile(model)


def test_an_unknown_back_end_lists_the_known_ones():
    with pytest.raises(rc.ArgumentError, match=r"no back end 'npu', only .*coreml, onnxruntime"):
        rc.load(model_of("y = Neg(x)")).offload("npu")


def test_the_example_runs_from_the_command_line(tmp_path):
    nodes = "p = MatMul(x, w) q = Add(p, b) r = Relu(q) s = Softmax(r) y = Tanh(s)"
    onnx.save(model_of(nodes), path := tmp_path / "net.onnx")
    expected = {
        "summary": ["1 x MatMul + Add + Relu", "acme: no pattern matches its Softmax"],
        "check": ["region acme_0: relative error", "region acme_1", "1 kernel,"],
        "explain": ["acme runs it, as the composite dense"],
    }
    for command, texts in expected.items():
        words = [sys.executable, "-m", "refcomp", command, path, "--offload", EXAMPLE]
        done = subprocess.run(words, capture_output=True, text=True)
        assert all(text in done.stdout for text in texts), done.stdout + done.stderr
    assert len(EXAMPLE.read_text().splitlines()) < 100
    assert "PATTERNS" in runpy.run_path(str(EXAMPLE))


@st.composite
def dags(draw):
    owners = draw(st.lists(st.sampled_from([None, "a", "a", "b"]), min_size=1, max_size=14))
    earlier = [st.sets(st.integers(0, n - 1), max_size=3) for n in range(1, len(owners))]
    return owners, [set(), *map(draw, earlier)]


@given(dags())
def test_groups_run_in_order_and_no_two_neighbours_could_still_merge(dag):
    owners, producers = dag
    groups = merged(owners, producers)
    place = {unit: n for n, group in enumerate(groups) for unit in group}
    assert sorted(place) == list(range(len(owners)))
    assert all(len({owners[unit] for unit in group}) == 1 for group in groups)
    edges = {(place[p], place[u]) for u in place for p in producers[u] if place[p] != place[u]}
    assert all(a < b for a, b in edges)
    paths = set(edges)
    for _ in groups:
        paths |= {(a, d) for a, b in paths for c, d in edges if b == c}
    for a, b in edges:
        if owners[groups[a][0]] == owners[groups[b][0]] is not None:
            assert any((a, via) in paths and (via, b) in paths for via in range(len(groups)))


@st.composite
def random_graphs(draw):
    names, lines = ["x", "w", "b"], []
    for number in range(draw(st.integers(1, 10))):
        operator = draw(st.sampled_from(["Add", "Sub", "Max", "Neg", "Relu", "Abs", "Transpose"]))
        count = 2 if operator in ("Add", "Sub", "Max") else 1
        operands = ", ".join(draw(st.sampled_from(names[::-1])) for _ in range(count))
        lines.append(f"v{number} = {operator}({operands})")
        names.append(f"v{number}")
    outputs = {names[-1], *draw(st.sets(st.sampled_from(names[3:]), max_size=2))}
    return parse(
        f"g (float[2, 2] x) => ({', '.join(sorted(outputs))}) {WEIGHTS} {{ {' '.join(lines)} }}"
    )


@given(random_graphs(), st.randoms())
def test_any_partition_of_any_graph_keeps_its_result(source, random):
    pair = is_op(None, is_op(None), ...)
    for name in "ab":
        patterns = {"pair": pair, "one": is_op(None)}
        chosen = {key: p.where(lambda _: random.random() < 0.4) for key, p in patterns.items()}
        register_backend(name, chosen, by_reference)
    actual = rc.backend.run_model(rc.load(source).offload("a", "b"), [X], target="numpy")
    expected = ReferenceEvaluator(source).run(None, {"x": X})
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


def test_ten_thousand_nodes_with_residuals_make_the_fewest_regions():
    owners = ["a", None, "a", "a"] * 2500
    producers = [{n - 1, n - 2} - {-1, -2} for n in range(len(owners))]
    assert len(merged(owners, producers)) == 2 * 2500 + 1


@pytest.mark.peers
def test_onnx_runtime_takes_what_it_can_run_and_refcomp_the_rest():
    text = """g (float[1, 1, 5] x) => (float[1, 1, 5] y) <float[1, 1, 3] w = {1, 1, 1}> {
        a = Relu(x)
        [dilated] c = Conv<dilations = [2], auto_pad = "SAME_UPPER">(a, w)
        n = Neg(c)
        y = Abs(n)
    }"""
    model = rc.load(parse(text)).offload("onnxruntime")
    assert operators(model) == [[["Relu"]], [["Neg"], ["Abs"]]]
    ones = np.ones((1, 1, 5), "float32")
    assert rc.backend.run_model(model, [ones])[0].tolist() == [[[2, 2, 3, 2, 2]]]
    assert list(model.check().regions) == ["onnxruntime_0", "onnxruntime_1"]


def test_refcomps_own_share_is_not_compiled_for_each_shape(compiled):
    nodes = "r = Relu(x) n = Neg(r) s = Shape(x) y = Reshape(n, s)"
    prepared = rc.backend.prepare(offloaded(nodes, is_op("Relu")))
    for rows in (2, 3, 4, 1, 0, 5):
        x = np.ones((rows, 2), "float32")
        np.testing.assert_array_equal(prepared.run([x])[0], -x, strict=True)
    assert len(compiled) <= 3
