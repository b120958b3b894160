"""A listed model, fetched and imported, with the interface that the list gives it."""

from dataclasses import dataclass
from pathlib import Path

from refcomp.deploy.build_folder import digest
from refcomp.deploy.downloads import WrongChecksum, fetched, is_url, sha256_of
from refcomp.deploy.interfaces import Interface, interface_of
from refcomp.deploy.model_lists import ListedModel
from refcomp.deploy.problems import Problem, at_line
from refcomp.graph.onnx_import import import_file


@dataclass(frozen=True)
class PreparedModel:
    """`stem` starts the names of its files. `stamp` is a digest of all that decides its code."""

    listed: ListedModel
    interface: Interface
    stem: str
    stamp: str


def prepare(listed: ListedModel, folder: Path, stem: str) -> list[PreparedModel]:
    """The model, and then the same with its `check_tensors` for outputs, if it has any."""
    line = listed.lines["model_file_path"]
    if is_url(listed.source) and not listed.checksum:
        raise Problem(line, "a model that is downloaded needs its model_sha256_checksum")
    with at_line(line):
        try:
            path = fetched(listed.source, folder, listed.checksum)
        except WrongChecksum as error:
            raise Problem(listed.lines["model_sha256_checksum"], str(error)) from error
        network, files = import_file(path)
        contents = [sha256_of(file) for file in files]
    settings = listed.name, listed.inputs, listed.upper_bounds, listed.is_obfuscated
    return [
        PreparedModel(
            listed,
            interface_of(network, listed.inputs, outputs, listed.line),
            stem,
            digest(contents, settings, outputs),
        )
        for outputs in [listed.outputs, *[listed.checks] * bool(listed.checks)]
    ]
