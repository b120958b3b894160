"""The dict that `Model.params` gives."""

import warnings
from collections.abc import Callable
from typing import Any


def _with_warning(change: Callable[..., Any]) -> Any:
    def changed(*arguments: Any, **named: Any) -> Any:
        warnings.warn(
            "Model.params is a copy, so changing it leaves the model as it was. To run other "
            'weights, compile with params="omitted", edit dict(model.params), and pass that to '
            "load_params",
            stacklevel=2,
        )
        return change(*arguments, **named)

    return changed


class DetachedParams(dict[str, Any]):
    """A dict that warns when it is changed, since its model is not. Its copies are plain dicts."""

    __setitem__, __delitem__ = _with_warning(dict.__setitem__), _with_warning(dict.__delitem__)
    update, __ior__ = _with_warning(dict.update), _with_warning(dict.__ior__)
    pop, clear = _with_warning(dict.pop), _with_warning(dict.clear)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
