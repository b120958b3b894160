"""Whether some params are the ones that a compiled model was made for.

Packed weights fit only the code that they were packed for, and their shapes do not show which that
is. So a separate params file has a stamp: one empty tensor, whose name holds the digest of the
others. The package's manifest has the same digest.
"""

import difflib
import hashlib
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from refcomp.errors import FormatError
from refcomp.runtime.formats.documents import typed
from refcomp.runtime.formats.params import Array, Params

_STAMP = "refcomp sha256 "


def digest_of(params: Mapping[str, Any]) -> str:
    """The SHA-256 of the names, dtypes, shapes and values, in any order and without a stamp."""
    digest = hashlib.sha256()
    for name in sorted(name for name in params if not is_stamp(name)):
        array = np.asarray(params[name], order="C")
        digest.update(repr((name, array.dtype.name, array.shape)).encode())
        if array.dtype != object:
            digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def is_stamp(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_STAMP)


def stamped(params: Mapping[str, Array], digest: str) -> dict[str, Array]:
    return {**params, _STAMP + digest: np.zeros(0, np.uint8)}


def stamp_of(params: Mapping[str, Any]) -> str | None:
    """The digest that `params` claim to have."""
    return next((name.removeprefix(_STAMP) for name in params if is_stamp(name)), None)


@dataclass(frozen=True)
class ParamsIdentity:
    """What a package knows of the weights that it does not hold.

    `separate` is the digest of its separate file. Where weights were omitted, `compiled_in` has the
    digest of each one that stayed in the code, so that giving it again unchanged is no mistake.
    """

    separate: str = ""
    compiled_in: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        return cls(typed(document["separate"], str), typed(document["compiled_in"], dict))

    def check(self, params: Mapping[str, Any], own: Mapping[str, Array], stored: bool) -> None:
        """Refuse another package's params, and those that changed while `stored` in a file.

        `own` are the params in the package. A caller may edit a dict on purpose, so that is taken.
        """
        stamp = stamp_of(params)
        if stamp is None:
            is_loaded = isinstance(params, Params)
            is_foreign = is_loaded and self.separate and digest_of(params) != self.separate
        else:
            is_foreign = stamp != (self.separate or digest_of(own))
        if is_foreign:
            raise FormatError(
                "these params were not compiled with this package, and would give wrong results; "
                "use the file that came with it, or compile both again"
            )
        if stamp and stored and digest_of(params) != stamp:
            raise FormatError("these params are corrupt: their SHA-256 checksum is wrong")

    def warn_of_unused(self, params: Mapping[str, Any], names: Collection[str]) -> None:
        """Warn of those `params` that have no effect, since the package takes only `names`."""
        unused = [
            name
            for name in params
            if name not in names and not is_stamp(name) and not self._has(name, params[name])
        ]
        if unused:
            missing = [name for name in names if name not in params]
            near = difflib.get_close_matches(str(unused[0]), missing, n=1)
            warnings.warn(
                f"this package takes no param {', '.join(map(repr, unused[:8]))}"
                f"{f' and {len(unused) - 8} more' * (len(unused) > 8)}, so that is ignored"
                + "".join(f"; did you mean {name!r}?" for name in near),
                stacklevel=3,
            )

    def _has(self, name: str, value: Any) -> bool:
        return name in self.compiled_in and self.compiled_in[name] == digest_of({name: value})
