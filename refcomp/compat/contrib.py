"""Small tools from `tvm.contrib` and `tvm.testing`."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np

from refcomp.compat import tir
from refcomp.te import Tensor


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """As NumPy's, but the shapes must be equal."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(np.asarray(actual), np.asarray(desired), rtol, atol)


def matmul(
    lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, **options: Any
) -> Tensor:
    """`contrib.cblas.matmul`: a call out to NumPy's BLAS."""
    return tir.extern(
        (lhs.shape[int(transa)], rhs.shape[1 - transb]),
        [lhs, rhs],
        lambda ins, outs: tir.call_packed("tvm.contrib.cblas.matmul", *ins, *outs, transa, transb),
        reference=lambda a, b: (a.T if transa else a) @ (b.T if transb else b),
        **{"name": "C", **options},
    )


class TempDirectory:
    """`contrib.utils.tempdir()`: a new folder, which lasts as long as this object."""

    def __init__(self, custom_path: str | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = custom_path or tempfile.mkdtemp()
        self.path = Path(self.temp_dir).absolute()
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        if keep_for_debug:
            self.remove.detach()

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
