"""What a built function accepts, and what it says about the rest."""

import numpy as np
import pytest

import refcomp as rc
from refcomp import te
from tests.runtime.small_kernels import adder


def ones(size=4, dtype="float32"):
    return np.ones(size, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


class Exporter:
    """Another library's tensor, which shows nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module", params=["numba", "interp", "numpy"])
def add(request):
    module = adder(target=request.param)
    module(ones(), ones(), ones())  # what is remembered of a good call must not excuse a bad one
    return module


@pytest.mark.parametrize(
    ("position", "value", "cause"),
    [
        (0, ones(dtype="float64"), r"argument 1 of add \(A\) has dtype float64"),
        (0, ones(dtype="int32"), "has dtype int32"),
        (0, ones(dtype=">f4"), "has dtype >f4"),
        (1, ones(5), r"\(B\) has shape \(5,\), but must have \(4,\).* n = 4"),
        (1, ones((4, 1)), "rank"),
        (1, ones(8)[::2], "not contiguous"),
        (1, ones()[::-1], "not contiguous"),
        (1, np.broadcast_to(np.float32(1), 4), "not contiguous"),
        (1, np.zeros(17, "uint8")[1:].view("float32"), "not aligned"),
        (1, [1.0] * 4, "not a list"),
        (1, None, "not a NoneType"),
        (2, read_only(ones()), "read-only"),
        (2, Exporter(read_only(ones())), "read-only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named_and_nothing_is_written(add, position, value, cause):
    arguments = [ones(), ones(), ones()]
    arguments[position], output = value, arguments[2]
    with pytest.raises(rc.ArgumentError, match=cause):
        add(*arguments)
    assert output.tolist() == [1] * 4


def test_a_wrong_count_lists_the_parameters(add):
    with pytest.raises(rc.ArgumentError, match=r"3 arguments \(A, B, C\).* given 2"):
        add(ones(), ones())


def test_one_module_serves_every_size(add):
    for size in (0, 1, 7, 300, 7):
        result = ones(size)
        add(ones(size), read_only(ones(size)), result)
        assert result.tolist() == [2] * size


def test_an_output_may_be_an_input_but_may_not_overlap_one(add):
    memory = np.arange(8, dtype="float32")
    add(memory[:4], memory[4:], memory[:4])
    assert memory.tolist() == [4, 6, 8, 10, 4, 5, 6, 7]
    for shifted in (memory[1:5], memory[3:7]):
        with pytest.raises(rc.ArgumentError, match="overlaps A"):
            add(memory[2:6], ones(), shifted)


def test_an_input_that_is_read_elsewhere_cannot_be_the_output():
    a = te.placeholder((2, 2))
    transposed = te.compute((2, 2), lambda i, j: a[j, i])
    module, array = rc.build(te.create_schedule(transposed.op), [a, transposed]), ones((2, 2))
    with pytest.raises(rc.ArgumentError, match="overlaps"):
        module(array, array)
    with pytest.raises(rc.ArgumentError, match="row-major"):
        module(np.asfortranarray(array), array)


def test_dlpack_tensors_are_written_in_place(add):
    result = ones()
    add(Exporter(ones()), ones(), Exporter(result))
    assert result.tolist() == [2] * 4


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_torch_tensors_are_shared_in_types_that_numpy_cannot_import(dtype):
    import torch

    a, result = (torch.tensor(v).to(getattr(torch, dtype)) for v in ([1.5, -3], [0.0, 0]))
    adder(dtype=dtype)(a, a, result)
    assert result.float().tolist() == [3, -6]
    with pytest.raises(rc.ArgumentError, match="cannot be shared"):
        adder()(torch.ones(2, requires_grad=True), ones(2), ones(2))


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("bool", [True, np.False_], [2, 0.0]),
        ("int8", [-128, np.int64(127)], [128, 1.0]),
        ("int32", [-(2**31), np.array(5)], [2**31, "1"]),
        ("int64", [-(2**63), 2**63 - 1], [2**63]),
        ("uint64", [2**64 - 1], [-1]),
        ("float32", [0.1, 3, -np.inf, np.float16(2)], [1j, 10**400, ones()]),
        ("float64", [0.1, 5e-324], [None]),
    ],
)
def test_a_scalar_arrives_whole_or_is_refused(dtype, good, bad):
    scalar, result = te.var("scalar", dtype), np.zeros((), dtype)
    copy = te.compute((), lambda: scalar)
    module = rc.build(te.create_schedule(copy.op), [scalar, copy])
    for run in (module, module.unjitted):
        for value in good:
            run(value, result)
            assert result == np.array(value, dtype)
    for value in bad:
        with pytest.raises(rc.ArgumentError, match=f"must be a number that fits {dtype}"):
            module(value, result)
