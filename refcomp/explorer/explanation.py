"""`explain`, and what it gives."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.explorer import terminal
from refcomp.explorer.comparison import ScheduleComparison, compare
from refcomp.explorer.program import ProgramViews, program_views
from refcomp.explorer.rendering import asset, render_page
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.lowering.custom_passes import Pass
from refcomp.lowering.target import Target
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.suffixes import warn_if_misnamed
from refcomp.runtime.overwrites import protect_inputs
from refcomp.te import Schedule

if TYPE_CHECKING:
    from refcomp.explorer.model import ModelViews

_KINDS: dict[type, str] = {ProgramViews: "program", ScheduleComparison: "comparison"}
_SCRIPTS = {
    "program": ["code", "source", "timeline", "bounds", "grids", "player", "speed"],
    "comparison": ["code", "comparison"],
    "model": ["code", "lanes", "graph", "kernels", "memory"],
}


class Explanation:
    """What `explain` found. `save` writes the page, Jupyter shows it, and `print` gives text."""

    def __init__(
        self,
        views: "ProgramViews | ScheduleComparison | ModelViews",
        files: Sequence[os.PathLike[str]] = (),
    ) -> None:
        self._views, self._files = views, files

    def html(self) -> str:
        """The whole page. It needs no other file, and its policy forbids any request."""
        kind = _KINDS.get(type(self._views), "model")
        scripts = [f"{name}.js" for name in _SCRIPTS[kind]]
        title = f"{self._views.title} · refcomp explain"
        files = [*map(asset, ["code.css", f"{kind}.css", *scripts])]
        return render_page(title, self._views.title, files, data=self._views)

    def compare(self, other: "Explanation", names: Sequence[str] = ("A", "B")) -> "Explanation":
        """This schedule beside another of the same program: loops, memory, recomputation, time."""
        first, second = self._views, getattr(other, "_views", None)
        if not (isinstance(first, ProgramViews) and isinstance(second, ProgramViews)):
            raise ArgumentError(
                "compare takes what `explain` gave for two schedules, as in "
                "rc.explain(s, args).compare(rc.explain(other, args))"
            )
        return Explanation(compare(first, second, names))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`."""
        protect_inputs(path, self._files)
        warn_if_misnamed(path, "a web page", ".html", ".htm")
        page = self.html().encode(errors="replace")
        with atomic_write(path) as file:
            file.write(page)

    def __str__(self) -> str:
        if isinstance(self._views, ProgramViews):
            return terminal.program_text(self._views)
        if isinstance(self._views, ScheduleComparison):
            return terminal.comparison_text(self._views)
        return terminal.model_text(self._views)

    def __repr__(self) -> str:
        return f"<Explanation of {self._views.title!r}: print it, or save('page.html')>"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and keys apart from the notebook's."""
        style = "width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px"
        page, title = html.escape(self.html()), html.escape(self._views.title)
        attributes = f'sandbox="allow-scripts" title="{title}" style="{style}"'
        return f'<iframe {attributes} srcdoc="{page}"></iframe>'

    # What follows serves the other modules.

    def with_remark(self, remark: str) -> "Explanation":
        """The same, with one more sentence on what its loops and its time are those of."""
        views = self._views
        assert isinstance(views, ProgramViews)
        more = {name: [*views.answers[name], remark] for name in ("Timeline", "Speed")}
        return Explanation(replace(views, answers=views.answers | more))


def explain(
    subject: Any,
    args: Sequence[Any] | None = None,
    target: str | Target = "numba",
    sizes: Mapping[Any, int] | None = None,
    inputs: Mapping[Any, Any] | None = None,
    strict: bool = False,
    passes: Sequence[Pass] | None = None,
    tuning_records: RecordFiles | None = None,
    measure: bool = True,
) -> Explanation:
    """Explain a schedule with its `args`, or a model: whatever `load` takes or gives.

    `sizes`, `inputs` and `passes` are as in `check`, and `tuning_records` as in `compile`. Without
    `measure` nothing is timed, and a model is not even compiled.
    """
    target = Target.parse(target)
    if not target.traits.uses_llvm:
        raise UnsupportedError(f"explain follows the way to native code, not to {target.kind}")
    target = target.for_host()
    if isinstance(subject, Schedule) or args is not None:
        if tuning_records is not None:
            raise ArgumentError("tuning_records are for a model; give them to auto_schedule")
        views = program_views(subject, args, target, sizes, inputs, strict, passes, measure)  # type: ignore[arg-type]
        return Explanation(views)
    if sizes is not None or passes is not None:
        raise ArgumentError("sizes and passes are for a schedule; give a model's shapes to load")

    from refcomp.driver.model import load
    from refcomp.explorer.model import model_views

    model = load(subject)
    records = model.tuning_records if tuning_records is None else Records(tuning_records)
    files = [*model.files, *(records.files if records else ())]
    return Explanation(model_views(model, target, inputs or {}, strict, records, measure), files)
