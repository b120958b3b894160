"""How two sets of named arrays differ."""

from collections.abc import Iterator, Mapping

import numpy as np

from refcomp.runtime.formats.params import Array

_CHUNK = 1 << 20  # elements compared at once, which bounds the memory for float64 copies


def differences(
    first: Mapping[str, Array], second: Mapping[str, Array], rtol: float = 0, atol: float = 0
) -> Iterator[tuple[str, str]]:
    """Each name whose arrays differ, and how. NaN equals NaN, and the order does not matter."""
    for name in {**first, **second}:
        if name not in first or name not in second:
            yield name, f"only in the {'first' if name in first else 'second'}"
            continue
        a, b = first[name], second[name]
        if (a.dtype.name, a.shape) != (b.dtype.name, b.shape):
            yield name, f"{a.dtype.name} {a.shape} against {b.dtype.name} {b.shape}"
        elif fault := _different_values(a, b, rtol, atol):
            yield name, fault


def _different_values(a: Array, b: Array, rtol: float, atol: float) -> str:
    flat_a, flat_b = a.reshape(-1), b.reshape(-1)
    count, largest, worst = 0, -1.0, 0
    for start in range(0, a.size, _CHUNK):
        gaps = _gaps(flat_a[start : start + _CHUNK], flat_b[start : start + _CHUNK], rtol, atol)
        count += int(np.count_nonzero(gaps))
        if gaps.max() > largest:
            largest, worst = gaps.max(), start + int(gaps.argmax())
    if not count:
        return ""
    index = [int(position) for position in np.unravel_index(worst, a.shape)]
    return (
        f"{count} of {a.size} elements differ; the most at {index}: "
        f"{flat_a[worst]!s} against {flat_b[worst]!s}"
    )


def _gaps(a: Array, b: Array, rtol: float, atol: float) -> Array:
    """The distance between each pair of elements, or 0 where that is within the tolerance."""
    if a.dtype.kind in "SUMm" or a.dtype.type is np.void:  # an .npz may hold more than numbers
        return (a != b).astype(np.float64)
    with np.errstate(all="ignore"):
        x, y = (
            side.astype(np.complex128 if a.dtype.kind == "c" else np.float64) for side in (a, b)
        )
        if a.dtype.kind in "iu":  # float64 would merge neighbouring 64-bit integers
            high, low = (extreme(a, b).astype(np.uint64) for extreme in (np.maximum, np.minimum))
            gaps = (high - low).astype(np.float64)
        else:
            gaps = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
        gaps[np.isnan(gaps)] = np.inf
        return np.where(np.isfinite(gaps) & (gaps <= atol + rtol * np.abs(y)), 0, gaps)
