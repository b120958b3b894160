"""The inputs that a model is tried on, and the verdict on its outputs."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from refcomp.checking.outputs import check_outputs
from refcomp.deploy.downloads import fetched
from refcomp.deploy.interfaces import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, EdgeTensor, Interface
from refcomp.deploy.problems import Problem, at_line
from refcomp.errors import FormatError
from refcomp.ir import dtypes
from refcomp.oracle.scalars import Array
from refcomp.runtime.fill_modes import random_tensor


def inputs_for(interface: Interface, folder: Path) -> list[Array]:
    """The list's validation inputs, or else values from its ranges, the same in every run."""
    arrays = []
    for seed, tensor in enumerate(interface.inputs):
        listed = tensor.listed
        assert listed
        if listed.data:
            with at_line(listed.line("data")):
                arrays.append(_stored(fetched(listed.data, folder), tensor, is_listed_order=True))
        else:
            with at_line(listed.line("range")):
                arrays.append(_drawn(tensor, listed.range, np.random.default_rng(seed)))
    return arrays


def _drawn(
    tensor: EdgeTensor, limits: tuple[float, float] | None, random: np.random.Generator
) -> Array:
    shape, dtype = tensor.shape, dtypes.to_numpy(tensor.dtype)
    if dtypes.is_float(tensor.dtype):
        least, most = limits or (-1, 1)
        return np.asarray(random.uniform(least, most, shape)).astype(dtype)
    if limits is None:
        return np.asarray(random_tensor(shape, tensor.dtype, random))
    low, high = math.ceil(limits[0]), math.floor(limits[1])
    try:  # MACE never draws the upper end, and lists give a vocabulary's size as that.
        end = high + (high != limits[1] or high == low or tensor.dtype == "bool")
        return np.asarray(random.integers(low, end, shape, dtype))
    except (ValueError, TypeError):
        raise FormatError(f"cannot draw {tensor.dtype} from the range {list(limits)}") from None


def _stored(path: Path, tensor: EdgeTensor, is_listed_order: bool) -> Array:
    """The array in an .npy file, or in bare bytes, which MACE's files are whatever their names.

    Those are in the list's order of axes, or else in the model's. An .npy file's shape may tell.
    """
    dtype, shape = dtypes.to_numpy(tensor.dtype), tensor.shape
    own = tuple(shape[axis] for axis in TO_CHANNELS_FIRST) if tensor.is_transposed else shape
    wanted = f"{tensor.name!r} is {tensor.dtype}{list(shape)}"
    with path.open("rb") as file:
        is_npy = file.read(6) == np.lib.format.MAGIC_PREFIX
    if is_npy:
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError, SyntaxError) as error:
            raise FormatError(f"this is not a whole .npy file of numbers: {error}") from error
        squeezed = [[n for n in each if n != 1] for each in (array.shape, shape, own)]
        if squeezed[0] not in (*squeezed[1:], [math.prod(shape)]) or not (
            np.can_cast(array.dtype, dtype, "same_kind")
        ):
            raise FormatError(f"the file holds {array.dtype}{list(array.shape)}, but {wanted}")
        if squeezed[1] != squeezed[2] and squeezed[0] in squeezed[1:]:
            is_listed_order = squeezed[0] == squeezed[1]
    elif (size := path.stat().st_size) != tensor.size:
        raise FormatError(f"the file has {size:,} bytes, but {wanted}, of {tensor.size:,} bytes")
    else:
        array = np.fromfile(path, dtype)
    if tensor.is_transposed and not is_listed_order:
        array = array.reshape(own).transpose(TO_CHANNELS_LAST)
    return np.array(array.reshape(shape), dtype, order="C")


def error_against_oracle(
    interface: Interface, inputs: Sequence[Array], outputs: Sequence[Array]
) -> float:
    """The largest error of an output, as a share of its norm, or MismatchError."""
    network = interface.network
    feeds = {port.name: x for port, x in zip(network.graph.inputs, inputs, strict=True)}
    return max(check_outputs(network, feeds, list(outputs)).values())


def compare_with_stored(
    interface: Interface, outputs: Sequence[Array], folder: Path, threshold: float
) -> None:
    """Hold each output to the list's own, if it has one, by the cosine of their angle."""
    for tensor, output in zip(interface.outputs, outputs, strict=True):
        if not (tensor.listed and tensor.listed.data):
            continue
        with at_line(line := tensor.listed.line("data")):
            stored = _stored(fetched(tensor.listed.data, folder), tensor, is_listed_order=False)
        one, other = (x.astype(np.float64).ravel() for x in (output, stored))
        with np.errstate(all="ignore"):
            cosine = one @ other / (np.linalg.norm(one) * np.linalg.norm(other))
        if not (np.array_equal(one, other) or cosine >= threshold):
            found = f"{tensor.name!r} has a similarity of {cosine:.6g} with the stored output"
            raise Problem(line, f"{found}, where {threshold} is needed", is_mismatch=True)
