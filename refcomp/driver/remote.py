"""Running a package on a worker of a Dask cluster, which need share no files with this machine."""

from functools import partial
from pathlib import Path
from typing import Any

from refcomp.driver.executors import open_cluster
from refcomp.runtime.formats.archives import opening
from refcomp.runtime.model_run import Result, run
from refcomp.runtime.toolchain import workspace


def run_remotely(scheduler: str, package: Path, params: Path | None, **options: Any) -> Result:
    """`refcomp.run`, by a worker of the cluster at the address `scheduler`."""
    weights = _contents(params) if params else None
    task = partial(_run_sent, package.name, _contents(package), weights)
    with open_cluster(scheduler) as cluster:
        return next(cluster.completed(task, [options]))


def _contents(path: Path) -> bytes:
    with opening(path):
        return path.read_bytes()


def _run_sent(name: str, package: bytes, params: bytes | None, options: dict[str, Any]) -> Result:
    with workspace() as folder:
        (folder / name).write_bytes(package)
        return run(folder / name, params=params, **options)
