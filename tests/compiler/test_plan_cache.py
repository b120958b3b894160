"""Whole plans in the cache."""

import numpy as np
import pytest
from onnx import numpy_helper

import refcomp as rc
from refcomp import backend
from refcomp.graph import session
from refcomp.runtime import large_cache
from tests.graph.text import parse

X, AT = np.arange(64, dtype="float32").reshape(4, 16), np.int64([2, 0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "FEWEST_CACHED_NODES", 0)
    monkeypatch.setattr(large_cache, "_path", lambda name: tmp_path / "models" / name)
    return tmp_path / "models"


def model(scale=2, slope=0.5):
    """It has a packed weight, one used as it is, an intermediate, and an output passed through."""
    network = parse(f"""g (float[N, 16] x, int64[2] at) => (y, rows, same) {{
        p = MatMul(x, w)  q = LeakyRelu<alpha = {slope}>(p)  y = MatMul(q, w)
        rows = Gather(table, at)  same = Identity(x) }}""")
    weights = {
        "w": -scale * np.eye(16, dtype="float32"),
        "table": np.int8([[1, 2], [3, 4], [5, 6]]),
    }
    network.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return network


def assert_right(scale=2, slope=0.5, x=X, **options):
    y, rows, same = backend.run_model(model(scale, slope), [x, AT], **options)
    np.testing.assert_array_equal(y, x * scale * scale * slope)
    np.testing.assert_array_equal(same, x)
    assert (rows.tolist(), rows.dtype) == ([[5, 6], [1, 2]], np.int8)


def test_a_model_is_planned_once_for_all_shapes(compiled):
    for rows in (4, 1, 3):
        assert_right(x=X[:rows])
    assert len(compiled) == 1


@pytest.mark.parametrize("change", [{"scale": 3}, {"slope": 0.25}, {"strict": True}])
def test_another_weight_attribute_or_option_is_planned_anew(compiled, change):
    assert_right()
    assert_right(**change)
    assert_right(**change)
    assert len(compiled) == 2


def test_a_remembered_plan_still_names_the_node_that_fails():
    messages = []
    for _ in range(2):
        with pytest.raises(rc.ArgumentError, match="Gather") as caught:
            backend.run_model(model(), [X, np.int64([0, 3])])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda d: d[::-1]])
def test_damage_to_any_file_costs_one_planning(compiled, folder, damage):
    assert_right()
    paths = sorted(folder.iterdir())
    for path in paths:
        path.write_bytes(damage(path.read_bytes()))
        assert_right()
        assert_right()
    assert len(compiled) == 1 + len(paths)


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert_right()


def test_the_folder_is_held_to_its_limit_and_keeps_the_latest(compiled, folder, monkeypatch):
    assert_right()
    limit = sum(path.stat().st_size for path in folder.iterdir()) + 100
    monkeypatch.setattr(large_cache, "MOST_BYTES", limit)
    for scale in (3, 4, 5, 5):
        assert_right(scale)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= limit
    assert len(compiled) == 4


def test_checking_does_not_use_what_was_remembered():
    assert_right()
    assert rc.load(model(), {"x": X.shape}).check({"at": AT}).kernels >= 3
