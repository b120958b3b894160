"""State: an output that is the next call's input, and the cache that then grows in place."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

import refcomp as rc
from refcomp import backend
from refcomp.compiler import state as rewriting
from refcomp.export.standalone_plan import plan_model
from refcomp.lowering.target import Target
from refcomp.runtime.bytecode import Bytecode
from refcomp.runtime.plans import Append
from tests.graph.stateful_models import (
    CACHE,
    attention_call,
    check_concatenating,
    concatenating,
    empty_state,
    grouped_queries,
    rows,
)
from tests.graph.text import parse

PICK = {"pick": np.array([0])}


@pytest.fixture(scope="module")
def compiled():
    return backend.prepare(concatenating(), state=CACHE)


@pytest.fixture
def model(compiled):
    return compiled.fork()


def test_each_call_goes_on_from_the_last(model):
    cache = check_concatenating(model.run)
    np.testing.assert_equal(model.get_state(), {"past.k": cache, "past.calls": 7})
    check_concatenating(model.run, [2, 2])  # feeding the state starts anew


def test_a_target_without_plans_keeps_state_too():
    check_concatenating(backend.prepare(concatenating(), target="numpy", state=CACHE).run)


def test_a_part_of_the_state_can_be_replaced(model):
    model.run({"x": rows(3), **PICK, **empty_state()})
    assert model.run({"x": rows(1), **PICK, "past.calls": np.array(10)})["old"] == 10
    assert model.run([rows(1), PICK["pick"]])["old"] == 11
    assert model.get_state()["past.k"].shape == (1, 2, 5, 4)


def test_the_state_shares_memory_with_nothing(model):
    given = {"past.k": rows(3), "past.calls": np.array(4)}
    model.run({"x": rows(0), **PICK, **given})
    other = model.fork()
    for array in (given["past.k"], model.get_state()["past.k"]):
        array[...] = 99
    other.run({"x": rows(1, seed=1), **PICK})
    model.run({"x": rows(1, seed=2), **PICK})
    assert given["past.calls"] == 4
    for each, seed in ((other, 1), (model, 2)):
        wanted = np.concatenate([rows(3), rows(1, seed=seed)], 2)
        np.testing.assert_array_equal(each.get_state()["past.k"], wanted)


def test_a_call_copies_nothing_of_a_long_cache(model):
    model.run({"x": rows(1), **PICK, **empty_state(), "past.k": rows(50_000)})
    tracemalloc.start()
    for _ in range(5):
        model.run({"x": rows(1), **PICK})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows(50_000).nbytes / 20
    plan = model._session._held.executor.plan
    assert all("t" not in {v.name for v in getattr(e.size, "vars", ())} for e in plan.made)


@pytest.mark.parametrize(
    "bad",
    [
        {"x": rows(100), "pick": np.array([500])},  # fails once the cache has grown
        {"x": rows(1, batch=2), **PICK},
        {"x": rows(1).astype("float64"), **PICK},
        {"x": rows(1), "pick": np.array([500]), **empty_state()},
    ],
)
def test_a_call_that_fails_leaves_the_state_as_it_was(model, bad):
    model.run({"x": rows(3), **PICK, **empty_state()})
    with pytest.raises(rc.ArgumentError):
        model.run(bad)
    np.testing.assert_equal(model.get_state(), {"past.k": rows(3), "past.calls": 1})


@pytest.mark.peers  # for its time
def test_sequences_of_unequal_lengths_give_what_they_do_without_state():
    plain = backend.prepare(grouped_queries(), target="numpy")
    stateful = backend.prepare(grouped_queries(), state=CACHE)
    cache = dict.fromkeys(("past.k", "past.v"), np.zeros((2, 1, 0, 8), "float32"))
    calls = [(40, [40, 3], 40), (1, [41, 4], 41), (30, [71, 34], 71), (1, [6, 6], 6)]
    for number, call in enumerate(calls):
        if number:  # this writes over rows of the cache, and then fails
            with pytest.raises(rc.ArgumentError):
                stateful.run(attention_call(2, [2, 2], 90, pick=7))
        (y,) = stateful.run({**attention_call(*call), **({} if number else cache)})
        wanted, cache["past.k"], cache["past.v"] = plain.run({**attention_call(*call), **cache})
        np.testing.assert_allclose(y, wanted, rtol=1e-5, atol=1e-6)
        np.testing.assert_equal(stateful.get_state(), cache)
    steps = stateful._session._held.executor.plan.steps
    assert sum(isinstance(step, Append) for step in steps) == 2


def test_parts_of_the_state_may_trade_places_and_change_their_shapes():
    swapping = parse("g (float[n] a, float[m] b) => (c, d) { c = Identity(b) d = Identity(a) }")
    model = backend.prepare(swapping, state={"a": "c", "b": "d"})
    a, b = np.float32([1]), np.arange(100, dtype="float32")
    assert model.run([a, b]) == ()
    np.testing.assert_equal(model.get_state(), {"a": b, "b": a})
    model.run({})
    np.testing.assert_equal(model.get_state(), {"a": a, "b": b})


def test_a_cache_is_whole_for_the_branch_that_reads_it():
    branching = parse("""
        g (float[n] x, bool sums, float[t] past) => (y, present) {
            present = Concat<axis = 0>(past, x)
            y = If(sums) <
                then_branch = t () => (a) { a = ReduceSum<keepdims = 0>(present) },
                else_branch = e () => (b) { b = ReduceSum<keepdims = 0>(past) }>
        }""")
    model, ones = backend.prepare(branching, state={"past": "present"}), np.ones(50, "float32")
    assert model.run([ones, np.array(True), ones[:2]])[0] == 52
    assert [model.run([ones, np.array(flag)])[0] for flag in (False, True)] == [52, 152]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (["past.k"], "maps names of inputs to outputs"),
        ({"present.*": "past.*"}, "write the input first"),
        ({"cache*": "present*"}, "no input of the model; it has 'x'"),
        ({"past.*": "next.*"}, "no output 'next.k'"),
        ({"past.*": "old"}, "an output of its own"),
        ({"past.*": "present.*", "past.calls": "old"}, "is both"),
        ({"past.k": "y"}, "cannot be the next input 'past.k'"),
    ],
)
def test_pairs_that_do_not_fit_are_refused(state, message):
    with pytest.raises(rc.ArgumentError, match=message):
        backend.prepare(concatenating(), state=state).run({"x": rows(1), **PICK, **empty_state()})


def test_the_first_call_must_feed_the_state(model):
    with pytest.raises(rc.ArgumentError, match=r"'past\.k' has no value yet"):
        model.run({"x": rows(1), **PICK})


def check():
    inputs = {"x": rows(2), **PICK, **empty_state(), "past.k": rows(3, seed=1)}
    return rc.load(concatenating(), state=CACHE).check(inputs)


def test_check_finds_rows_that_are_written_to_the_wrong_place(monkeypatch):
    assert check().errors["present.k"] == 0
    append = Bytecode._append
    monkeypatch.setattr(
        Bytecode, "_append", lambda self, step: append(self, replace(step, start=0))
    )
    with pytest.raises(rc.MismatchError, match=r"the state 'past\.k' does not hold"):
        check()


def test_check_finds_new_rows_that_are_not_the_outputs(monkeypatch):
    rows_from = rewriting._rows_from
    monkeypatch.setattr(rewriting, "_rows_from", lambda *args: -rows_from(*args))
    with pytest.raises(rc.MismatchError, match="each pass and kernel is right on its own"):
        check()


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    "node",
    [
        'Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x, "", k, v)',
        'com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, "", "", "", k, v)',
        "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, k, v, i, j)",
    ],
)
def test_the_cache_of_each_attention_grows_in_place(node, dtype):
    source = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>
        g ({dtype}[1, n, 32] x, {dtype}[1, 2, t, 16] k, {dtype}[1, 2, t, 16] v, int32[1] i, int32 j)
            => (y, keys, values) {{ y, keys, values = {node} }}""")
    model = rc.load(source, state={"k": "keys", "v": "values"})
    plan = plan_model(model.network, Target.parse("numba"), False, state=model.state)
    assert [slot.axis for slot in plan.state] == [2, 2]
    by_row = [entry.shape[-2] for entry in plan.made if entry.shape[-1:] == (16,)]
    assert by_row
    assert plan.inputs[1].shape[2] not in {var for n in by_row for var in getattr(n, "vars", ())}
