import itertools

import numpy as np
import pytest

import refcomp as rc
from refcomp.explorer.repeats import Repeat, repeats_in
from refcomp.runtime import executor
from tests.explorer.subjects import convolution, decoder, views
from tests.graph.text import parse


@pytest.fixture(scope="module")
def layers():
    x = np.zeros((5, 16), np.float32)
    return views(rc.explain(decoder(layers=5), inputs={"x0": x}, measure=False))


def rows_of(found, title):
    graph = next(graph for graph in found["graphs"] if graph["title"] == title)
    return [found["rows"][number] for number in graph["rows"]]


def test_kernels_are_named_for_their_operators_and_placed_in_the_model(layers):
    named = {(row["name"], row["place"]) for row in rows_of(layers, "kernels")}
    assert ("MatMul + Relu + Add", "/layers.3/u/MatMul") in named
    assert "tokens = 5 (axis 0 of x0)" in layers["answers"]["Graph"][1]
    assert layers["title"] == "a model from x0 to y" and layers["sizes"] == {"tokens": 5}


def test_the_module_that_pytorch_records_is_the_place():
    model = parse("g (float[4] x) => (y) { y = Relu(x) }")
    scopes = "['', 'layer1', 'layer1.0', 'relu_1']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert rows_of(views(rc.explain(model, measure=False)), "kernels")[0]["place"] == "layer1.0"


def test_layers_are_found_as_repeats_at_every_stage(layers):
    assert layers["graphs"][0]["repeats"] == [{"start": 1, "length": 10, "count": 5}]
    assert all(graph["repeats"][0]["count"] >= 4 for graph in layers["graphs"])


def test_repeats_do_not_overlap_and_short_ones_stay():
    items = [*"xy", *"abcde" * 6, *"zz", *"pq" * 9, *"rs" * 3]
    assert repeats_in(items) == [Repeat(2, 5, 6), Repeat(34, 2, 9)]
    assert repeats_in([]) == repeats_in(range(50)) == []


def test_the_main_kernel_of_a_convolution_is_the_one_that_multiplies():
    found = views(rc.explain(convolution(), measure=False))
    pairs = zip(rows_of(found, "kernels"), found["kernels"], strict=True)
    parts = {row["part"]: kernel["flops"] for row, kernel in pairs if "Conv" in row["name"]}
    assert len(parts) > 1 and max(parts, key=parts.get).endswith("the main one")
    assert not any("`" in graph["answer"] for graph in found["graphs"])


def test_the_peak_is_where_most_bytes_are_alive(layers):
    blocks = layers["blocks"]
    alive = [
        sum(block["bytes"] for block in blocks if block["first"] <= n <= block["last"])
        for n in range(len(layers["kernels"]))
    ]
    assert layers["live"] == alive and max(alive) <= layers["arena_bytes"]
    assert f"during kernel {alive.index(max(alive))}:" in layers["answers"]["Memory"][0]
    assert blocks[0]["name"] == "result of MatMul at /layers.0/q/MatMul"


def test_a_kernel_lists_its_variants_and_the_one_that_runs():
    model = parse("g (float[n, 256] x, float[256, 256] w) => (y) { y = MatMul(x, w) }")
    taken = []
    for rows in (1, 64):
        found = views(rc.explain(model, inputs={"x": np.ones((rows, 256), "f")}, measure=False))
        (kernel,), (variants,) = found["kernels"], found["codes"]
        assert kernel["flops"] == 2 * rows * 256 * 256
        taken.append(variants[kernel["variant"]]["condition"])
    assert taken[0].startswith("n <") and taken[1] == ""


def test_one_slow_run_shows_only_in_the_spread(monkeypatch):
    calls = itertools.count()

    def disturbed(self, call, run, launch):
        self.seconds[call] += 16.0 if next(calls) == 0 else 1.0
        launch()

    monkeypatch.setattr(executor.Stopwatch, "__call__", disturbed)
    found = views(rc.explain(parse("g (float[4] x) => (y) { y = Relu(x) }")))
    assert found["runs"] >= 9 and found["kernels"][0]["seconds"] == [1, 1, 16]


def test_a_made_up_mask_spans_the_cache_and_the_new_tokens():
    model = parse("""g (float[1, new] x, float[1, old] past, float[1, total] mask) => (y) {
        all = Concat<axis = 1>(past, x) a = ReduceSum(all) b = ReduceSum(mask) y = Add(a, b)
    }""")
    assert views(rc.explain(model, measure=False))["sizes"] == {"new": 32, "old": 32, "total": 64}


def test_a_model_that_refuses_made_up_inputs_asks_for_real_ones():
    nodes = "s = ArgMax(x) i = Add(s, k) y = Gather(x, i)"
    model = parse(f"g (float[2] x) => (y) <int64 k = {{2}}> {{ {nodes} }}")
    with pytest.raises(rc.ArgumentError, match=r"out of range.*inputs were made up"):
        rc.explain(model)


def test_a_kernel_in_a_loop_counts_with_all_its_turns():
    body = "body = b (int64 i, bool c, float[4] v) => (c, w) { w = Mul(v, v) }"
    model = parse(f'g (int64 n, float[4] x) => (y) {{ y = Loop<{body}>(n, "", x) }}')
    found = views(rc.explain(model, inputs={"n": np.array(5)}))
    assert (5, 20) in [(kernel["turns"], kernel["flops"]) for kernel in found["kernels"]]
