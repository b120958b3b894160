"""The inputs that a model's check draws."""

import numpy as np
import pytest

import refcomp as rc
from refcomp.checking.model_inputs import input_choices
from tests.fuzzing import layers
from tests.fuzzing.models import VOCABULARY, stacked
from tests.graph.text import parse


def drawn(proto, seed=0):
    return next(input_choices(rc.load(proto).network, {}, seed))


@pytest.mark.parametrize("seed", range(3))
def test_ids_span_their_table_and_a_mask_hides_some(seed):
    inputs = drawn(stacked(0, "float32", "ids", 64, [layers.attention]).proto, seed)
    assert (inputs["ids"].min(), inputs["ids"].max()) == (0, VOCABULARY - 1)
    assert len(np.unique(inputs["ids"])) > 20
    assert np.unique(inputs["mask"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("body", "greatest"),
    [
        ("y = Gather(t, i)", 49),
        ("y = Gather <axis = 1> (t, i)", 19),
        ("a = Gather(t, i) y = Gather <axis = 2> (a, i)", 19),
        ("j = Cast <to = 6> (i) k = Transpose(j) y = Gather(t, k)", 49),
        ("two = Constant <value_int = 2> () j = Add(i, two) y = Gather(t, j)", 47),
        ("y = GatherElements(t, i)", 49),
        ("u = Cast <to = 1> (i) y = ScatterElements <axis = 1> (t, i, u)", 19),
        (
            "n = Constant <value_int = 9> () v = Constant <value_ints = [0, 1]> ()"
            " y = OneHot(i, n, v)",
            8,
        ),
        ("a = Constant <value_int = 1> () j = CumSum(i, a) y = Gather(t, j)", 1),
    ],
)
def test_an_index_reaches_the_end_of_what_it_indexes(body, greatest):
    model = parse(f"g (float[50, 20] t, int64[4, 8] i) => (y) {{ {body} }}")
    indices = drawn(model)["i"]
    assert (indices.min(), indices.max()) == (0, greatest)


def test_bytes_take_any_value():
    image = drawn(parse("g (int8[4, 8] x) => (y) { y = Abs(x) }"))["x"]
    assert (image.min(), image.max()) == (-128, 127)


def test_a_model_that_refuses_the_wide_draw_is_checked_on_a_tame_one():
    text = "g (float[50] t, int64[8] i) => (y) { a = Gather(t, i) j = Mul(i, i) b = Gather(t, j)"
    assert rc.load(parse(text + " y = Add(a, b) }")).check(target="numpy").errors == {"y": 0}


def test_an_optional_input_may_be_given():
    model = rc.load(parse("g (optional(float[4]) x) => (y) { y = OptionalGetElement(x) }"))
    assert model.check({"x": np.ones(4, "float32")}).shapes == {"x": (4,)}
