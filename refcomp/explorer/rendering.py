"""One HTML file, with its styles, scripts and data inside. The conformance report is one too."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any

import jinja2


def asset(name: str) -> Traversable:
    return resources.files(__package__) / "page" / name


def render_page(
    title: str, heading: str, files: Sequence[Traversable], data: object = None, body: str = ""
) -> str:
    """The frame that all pages share, and then `files`: styles, and scripts that add the views.

    The scripts get `data` as JSON. `body` is markup, in which the caller has escaped all text.
    """
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "default": _fields}
    files = [*map(asset, ("shell.css", "dom.js", "shell.js")), *files]
    styles, scripts = (
        "\n".join(file.read_text("utf-8") for file in files if file.name.endswith(suffix))
        for suffix in (".css", ".js")
    )
    return environment.from_string(asset("page.html").read_text("utf-8")).render(
        title=title, heading=heading, styles=styles, scripts=scripts, data=data, body=body
    )


def _fields(record: object) -> dict[str, Any]:
    if not is_dataclass(record):
        raise TypeError(f"a view holds a {type(record).__name__}")
    return vars(record)
