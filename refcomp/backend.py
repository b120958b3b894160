"""refcomp as an ONNX back end. The module itself has the interface of `onnx.backend.base.Backend`.

outputs = backend.prepare(model, target="numba").run([x])
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from refcomp.driver.model import Model, load
from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.graph.input_checks import ShapeDict
from refcomp.graph.onnx_import import ModelSource
from refcomp.graph.operator_lookup import check_support
from refcomp.graph.schemas import newest_opset
from refcomp.graph.session import Session
from refcomp.graph.state import StatePairs
from refcomp.graph.stateful_session import StatefulSession
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.runtime.garbage_collector import collecting_seldom

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

# ONNX's test runner passes its own tolerances on to `prepare`.
_RUNNER_OPTIONS = {"rtol", "atol"}


@lru_cache(maxsize=256)
def _outputs_class(names: tuple[str, ...]) -> Any:
    """ONNX's tuple with names. Pickle cannot look its class up, so it is told how to make it."""
    outputs: Any = base.namedtupledict("Outputs", list(names))
    outputs.__reduce__ = lambda self: (_named_outputs, (names, tuple(self)))
    return outputs


def _named_outputs(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _outputs_class(names)(*values)


class BackendRep(base.BackendRep):
    """A prepared model. Several threads may run it at once, but with state they take turns."""

    def __init__(self, session: Session | StatefulSession) -> None:
        self._session = session
        self._outputs = _outputs_class(tuple(port.name for port in session.graph.outputs))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of inputs.

        A sequence is a list of arrays, and an empty optional is None. With state, the first call
        feeds it too, and a later one may replace it. The outputs that go to it are left out.
        """
        if kwargs:
            raise ArgumentError(f"run takes only the inputs, not {', '.join(kwargs)}")
        return self._outputs(*self._session.run(inputs))

    def get_state(self) -> dict[str, Any]:
        """A copy of the state, by the names of its inputs. Feed it to `run` to come back to it."""
        return self._session.arrays() if isinstance(self._session, StatefulSession) else {}

    def fork(self) -> "BackendRep":
        """Another with a copy of the state, which shares this one's code and weights."""
        session = self._session
        return BackendRep(session.fork() if isinstance(session, StatefulSession) else session)


class Backend(base.Backend):
    """The same interface as a class."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether models run on this device: only "CPU" does."""
        return device.partition(":")[0].upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelSource | Model, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether every operator and type of the model is supported."""
        try:
            check_support(load(model).network)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    @collecting_seldom()
    def prepare(
        cls,
        model: ModelSource | Model,
        device: str = "CPU",
        target: str = "numba",
        strict: bool = False,
        shape_dict: ShapeDict | None = None,
        tuning_records: RecordFiles | None = None,
        *,
        state: StatePairs | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        """Make a ModelProto, the path of one, or a Model ready to run.

        It is compiled now if its shapes are fixed, by the model or by `shape_dict`, and otherwise
        once for all shapes, on first use. `strict` forbids approximations and reordered float sums.
        `tuning_records` is what `refcomp.tune` returned, or a list of such paths. Large external
        data is mapped from its file; if that may be rewritten, pass `load(path, copy=True)`.
        `state` is as for `refcomp.load`.
        """
        if unknown := sorted(kwargs.keys() - _RUNNER_OPTIONS):
            raise ArgumentError(
                f"there is no option {unknown[0]}; "
                "the options are target, strict, shape_dict, tuning_records and state"
            )
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not supported; use 'CPU'")
        model = load(model, shape_dict, state=state)
        records = model.tuning_records if tuning_records is None else Records(tuning_records)
        session = Session(
            *(model.network, target, strict),
            records=records,
            backends=model.backends,
            remember=True,
            state=model.state,
        )
        return BackendRep(StatefulSession(session) if model.state else session)

    @classmethod
    def run_model(
        cls, model: ModelSource | Model, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepare a model, and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. `outputs_info` is not needed."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else inputs
            values = [value for value in given if value is not None]
            names = names if len(values) == len(names) else list(dict.fromkeys(names))
            if len(values) != len(names):
                raise ArgumentError(f"the node takes {len(names)} inputs, but got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names)],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = kwargs.pop("opset_version", newest_opset(node.domain) or 1)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        return cls.run_model(model, inputs, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
