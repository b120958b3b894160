"""A network made ready to run on one target: inputs checked, programs compiled and kept."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from refcomp import compiler
from refcomp.compiler.plan_cache import remembered
from refcomp.graph.declarations import contradictions, warn_of
from refcomp.graph.execution import Launch, launch_plainly
from refcomp.graph.feeds import blank_inputs, checked_feeds
from refcomp.graph.ir import Network
from refcomp.graph.offloading.backends import Backend
from refcomp.graph.offloading.running import executor_for
from refcomp.graph.support import check_support
from refcomp.graph.values import Value
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.target import Target
from refcomp.te.tensor import Tensor

_SECONDS_BEFORE_PROGRESS = 1.0


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A callback that shows a bar once a compile has become long, if there is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, start = bar.add_task("Compiling kernels"), time.monotonic()
    with ExitStack() as shown:

        def report(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if not bar.live.is_started and time.monotonic() - start > _SECONDS_BEFORE_PROGRESS:
                shown.enter_context(bar)

        yield report


class Session:
    """Runs a network. It compiles on first use, or `ahead` if the inputs' shapes are fixed.

    One that only ever runs its programs may `remember` them whole, in the cache.
    """

    def __init__(
        self,
        network: Network,
        target: str = "numba",
        strict: bool = False,
        ahead: bool = True,
        records: Records | None = None,
        backends: Sequence[Backend] = (),
        remember: bool = False,
    ) -> None:
        def compile_afresh(inputs: list[Tensor], outputs: list[Tensor]) -> Any:
            with progress_bar() as progress:
                return compiler.compile_program(inputs, outputs, target, strict, progress, records)

        def compile_program(inputs: list[Tensor], outputs: list[Tensor]) -> Any:
            afresh = partial(compile_afresh, inputs, outputs)
            is_kept = remember and not any(records or ())
            return remembered(inputs, outputs, parsed, strict, afresh) if is_kept else afresh()

        parsed = Target.parse(target)  # a wrong one should not wait for the first run
        check_support(network)
        self.graph = network.graph
        self._warned: set[str] = set()
        self._executor = executor_for(network, backends, compile_program)
        if ahead and (blanks := blank_inputs(self.graph)) is not None:
            self._executor.prepare(blanks)

    def run(self, inputs: Any, launch: Launch = launch_plainly) -> list[Value]:
        """The outputs, which share memory with nothing: not the inputs, the model or each other."""
        feeds = checked_feeds(self.graph, inputs)
        outputs = self._executor.run(feeds, launch, fresh=True)
        warn_of(contradictions(self.graph, feeds, outputs), self._warned)
        return outputs
