"""A compiled kernel as plain data, and the convention by which it is called.

Every kernel has the one entry `int32 symbol(int64 *slots, void *runtime)`. A slot holds the
address of a buffer, or a scalar in its low bytes. `runtime` comes from `pool.runtime()`. The
result is 0, or a status that `raise_failure` turns into an exception.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

from refcomp.errors import ArgumentError, FormatError
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.runtime import callbacks
from refcomp.runtime.bad_indices import BadIndex

OUT_OF_MEMORY = -1  # Statuses below this one stand for the exceptions of Python callees.
_MAGIC = b"refcomp kernel 1\n"


def slot_order(function: Function) -> list[Buffer | Var]:
    """What the slots hold: the parameters, then the constants, then the other sizes."""
    sizes = [size for size in function.sizes if size not in function.params]
    return [*function.params, *(buffer for buffer, _ in function.constants), *sizes]


def raise_failure(
    status: int, messages: Sequence[str], named: Callable[[str], str] = str
) -> NoReturn:
    """Raise what a status other than 0 stands for. `named` renames the buffers in any details."""
    if status > 0:
        raise ArgumentError(messages[status - 1])
    if status == OUT_OF_MEMORY:
        raise MemoryError("a kernel could not allocate an intermediate tensor")
    error = callbacks.take_exception(status)
    if isinstance(error, BadIndex):
        error = ArgumentError(messages[error.number - 1] + named(error.details))
    raise error


@dataclass(frozen=True)
class Kernel:
    """An object file. `signature` has the type of each slot, such as "float32*" or "index"."""

    code: bytes
    symbol: str
    signature: tuple[str, ...]
    messages: tuple[str, ...]
    calls_python: bool = False

    def __repr__(self) -> str:
        return f"<Kernel {self.symbol}({', '.join(self.signature)})>"

    def to_bytes(self) -> bytes:
        """A version line, a SHA-256 of the rest, a line of JSON, and the code."""
        header = json.dumps([self.symbol, self.signature, self.messages, self.calls_python])
        rest = header.encode() + b"\n" + self.code
        return _MAGIC + hashlib.sha256(rest).digest() + rest

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`."""
        if not data.startswith(_MAGIC):
            raise FormatError("this is not a compiled kernel of a version that refcomp reads")
        checksum, rest = data[len(_MAGIC) :][:32], data[len(_MAGIC) + 32 :]
        if hashlib.sha256(rest).digest() != checksum:
            raise FormatError("a compiled kernel is cut or corrupt: its checksum is wrong")
        header, _, code = rest.partition(b"\n")
        try:
            symbol, signature, messages, calls_python = json.loads(header)
            return cls(code, symbol, tuple(signature), tuple(messages), calls_python)
        except (TypeError, ValueError) as error:
            raise FormatError(f"a compiled kernel has a malformed header: {error}") from None
