"""Writing a whole model in Core ML's format."""

from dataclasses import replace

from refcomp.errors import UnsupportedError
from refcomp.export.machine_code import ExportRequest
from refcomp.export.standalone_plan import fixed_inputs
from refcomp.graph.offloading.backends import find_backend
from refcomp.graph.offloading.partitioning import partition
from refcomp.graph.offloading.regions import region_of
from refcomp.graph.operator_lookup import check_support


def write_model(request: ExportRequest) -> None:
    graph = request.network.graph
    blanks, backend = fixed_inputs(graph, "Core ML"), find_backend("coreml")
    from refcomp.graph.offloading.coreml.models import specification

    check_support(request.network)
    found = partition(request.network, blanks, [backend])
    made = {x.name: x for region in found.regions for x in region.outputs}
    faults = [f"{node.label}: {why}" for node, why in found.reasons.items()]
    if not faults:
        faults = [f"no layer computes {p.name!r}" for p in graph.outputs if p.name not in made]
    if faults:
        raise UnsupportedError("\n  ".join(["Core ML cannot take the whole model:", *faults]))
    composites = [composite for region in found.regions for composite in region.composites]
    whole = region_of(request.module_name, backend.name, composites, ())
    order = [port.name for port in graph.inputs]
    inputs = tuple(sorted(whole.inputs, key=lambda x: order.index(x.name)))
    outputs = tuple(dict.fromkeys(made[port.name] for port in graph.outputs))
    data = specification(replace(whole, inputs=inputs, outputs=outputs)).SerializeToString()
    request.path.write_bytes(data)
