"""Files that an earlier release wrote still open, and a damaged one is only ever a FormatError.

The code in them was compiled for "llvm -mtriple=x86_64-linux-gnu", which every x86-64 CPU runs.
"""

import json
import time
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refcomp as rc
from refcomp.runtime.formats.descriptions import Description, descriptions_in
from refcomp.runtime.formats.object_files import own_section
from tests.deploying.models import DECIDING_SIZES, X, deciding_case, perceptron_outputs
from tests.deploying.tampering import members_of, resealed, write_tar

STORED = Path(__file__).parent.parent / "stored"


def open_library(path):
    with suppress(rc.UnsupportedError):  # the damage may be to the name of a CPU's feature
        rc.load_module(path)


OPENERS = {
    "model.tar": rc.load,
    "package.tar": rc.Package,
    "package_v2.tar": rc.Package,
    "package_v3.tar": rc.Package,
    "library.tar": open_library,
}


def test_a_stored_model_opens():
    result = rc.run(rc.compile(STORED / "model.tar"), {"x": X})
    np.testing.assert_equal(result.outputs, perceptron_outputs())


def test_a_stored_package_runs():
    np.testing.assert_equal(rc.run(STORED / "package.tar", {"x": X}).outputs, perceptron_outputs())


@pytest.mark.parametrize("name", ["package_v2.tar", "model_library_v2.so"])
def test_a_stored_model_with_open_sizes_runs(name):
    for inputs, expected in (deciding_case(*sizes) for sizes in DECIDING_SIZES):
        np.testing.assert_equal(rc.run(STORED / name, inputs).outputs, expected)


def test_a_stored_library_runs():
    doubled = np.zeros(1000, "float32")
    rc.load_module(STORED / "library.tar")["twice"](np.arange(1000, dtype="float32"), doubled)
    np.testing.assert_equal(doubled, 2 * np.arange(1000))


@contextmanager
def only_a_format_error():
    began = time.process_time()
    tracemalloc.start()
    try:
        with suppress(rc.FormatError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < 5


@st.composite
def damaged(draw, data):
    """Cut, or with bytes replaced. Most of a tar is padding, which is passed over."""
    at = draw(st.sampled_from(np.flatnonzero(np.frombuffer(data, np.uint8)).tolist()))
    patch = draw(st.binary(min_size=1, max_size=8) | st.sampled_from([b"\xff" * 8, b"7" * 11]))
    return draw(st.sampled_from([data[:at], data[:at] + patch + data[at + len(patch) :]]))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@st.composite
def edited(draw, text):
    """Valid JSON with one value removed or replaced."""
    document = json.loads(text)
    found = list(places(document))
    node, key = found[draw(st.integers(0, len(found) - 1))]
    values = [None, True, -1, 0, 3, 2**40, 2**70, 0.5, "", "O", "9" * 12, [], [[]], {}, {"a": 1}]
    if draw(st.integers(0, 4)):
        node[key] = draw(st.sampled_from(values))
    else:
        del node[key]
    return json.dumps(document).encode()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    for name, opener in OPENERS.items():  # imports are not to count against the caps
        opener(STORED / name)
    return tmp_path_factory.mktemp("damaged") / "file.tar"


@pytest.mark.parametrize("name", OPENERS)
@given(data=st.data())
def test_damage_to_the_bytes(name, scratch, data):
    scratch.unlink(missing_ok=True)
    scratch.write_bytes(data.draw(damaged((STORED / name).read_bytes())))
    with only_a_format_error():
        OPENERS[name](scratch)


@pytest.mark.parametrize(
    ("name", "member"),
    [
        *((name, "manifest.json") for name in OPENERS),
        *(("model.tar", f"model.{suffix}") for suffix in ("json", "params")),
        *(("package.tar", f"mod.{suffix}") for suffix in ("json", "params")),
        *((f"package_v{version}.tar", "plan.json") for version in (2, 3)),
    ],
)
@settings(max_examples=settings().max_examples * 2)
@given(data=st.data())
def test_damage_behind_a_right_checksum(name, member, scratch, data):
    members = members_of(STORED / name)
    members[member] = data.draw((edited if member.endswith("json") else damaged)(members[member]))
    scratch.unlink(missing_ok=True)
    write_tar(scratch, members if member == "manifest.json" else resealed(members))
    with only_a_format_error():
        OPENERS[name](scratch)


@given(data=st.data())
def test_damage_to_an_object_files_description(data):
    image = members_of(STORED / "library.tar")["lib0.o"]
    with only_a_format_error():
        descriptions_in(data.draw(damaged(image)))
    with only_a_format_error():
        Description.from_bytes(data.draw(edited(own_section(image)[:-1])))
