"""`explain`, and the page that it makes: one file, with its styles, scripts and data inside."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import jinja2

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.explorer import terminal
from refcomp.explorer.program import ProgramViews, program_views
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.lowering.custom_passes import Pass
from refcomp.lowering.target import Target
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.suffixes import warn_if_misnamed
from refcomp.runtime.overwrites import protect_inputs
from refcomp.te import Schedule

if TYPE_CHECKING:
    from refcomp.explorer.model import ModelViews


class Explanation:
    """What `explain` found. `save` writes the page, Jupyter shows it, and `print` gives text."""

    def __init__(
        self, views: "ProgramViews | ModelViews", files: Sequence[os.PathLike[str]] = ()
    ) -> None:
        self._views, self._files = views, files

    def html(self) -> str:
        """The whole page. It needs no other file, and its policy forbids any request."""
        loader = jinja2.PackageLoader("refcomp.explorer", "page")
        environment = jinja2.Environment(loader=loader, autoescape=True)
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": _fields}
        kind = "program" if isinstance(self._views, ProgramViews) else "model"
        return environment.get_template("page.html").render(
            kind=kind,
            views=self._views,
            asset=lambda name: loader.get_source(environment, name)[0],
        )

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
        return terminal.model_text(self._views)

    def __repr__(self) -> str:
        return f"<Explanation of {self._views.title!r}: print it, or save('page.html')>"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and keys apart from the notebook's."""
        style = "width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px"
        page = html.escape(self.html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _fields(record: object) -> dict[str, Any]:
    if not is_dataclass(record):
        raise TypeError(f"a view holds a {type(record).__name__}")
    return vars(record)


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
