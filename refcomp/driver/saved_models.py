"""A saved model: a tar of its graph as JSON, its params, and any tuning records."""

import json

from refcomp.errors import ArgumentError, FormatError
from refcomp.graph import network_json
from refcomp.graph.ir import Network
from refcomp.graph.state import StatePairs, state_pairs
from refcomp.kernels.scheduling.records import Records
from refcomp.runtime.formats.archives import FilePath, opening, read_archive, write_archive
from refcomp.runtime.formats.params import save_param_dict, view_params
from refcomp.runtime.toolchain import workspace

_GRAPH, _PARAMS, _RECORDS = "model.json", "model.params", "tuning_records"


def save(path: FilePath, network: Network, records: Records | None, state: StatePairs) -> None:
    text, arrays = network_json.encode(network)
    members = {_GRAPH: text, _PARAMS: save_param_dict(arrays)}
    if records is not None:
        members[_RECORDS] = "".join(f"{json.dumps(r.to_document())}\n" for r in records).encode()
    fields = {"state": dict(state)} if state else {"version": 1}  # the oldest that can hold it
    write_archive(path, "model", members, **fields)


def load(path: FilePath) -> tuple[Network, Records | None, StatePairs]:
    with opening(path):
        archive = read_archive(path, "model")
        arrays = {name: x.copy() for name, x in view_params(archive[_PARAMS], _PARAMS).items()}
        network = network_json.decode(bytes(archive[_GRAPH]), arrays)
        try:
            state = state_pairs(network.graph, archive.manifest.get("state", {}))
        except ArgumentError as error:
            raise FormatError(f"its state does not fit its graph: {error}") from error
        if _RECORDS not in archive.members:
            return network, None, state
        with workspace() as folder:
            (folder / _RECORDS).write_bytes(archive[_RECORDS])
            return network, Records(folder / _RECORDS), state
