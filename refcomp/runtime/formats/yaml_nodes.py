"""Reading a YAML file that people edit, so that each mistake is named with its line.

The library only composes the document into nodes. Nothing is constructed from them, so every
value stays the text that was typed.
"""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

from refcomp.errors import ArgumentError, FormatError

T = TypeVar("T")

_LARGEST = 2**20  # bytes


class Mistake(Exception):
    """Its arguments are a node of the document, and what is wrong with it."""


def line_of(node: Any) -> int:
    return int(node.start_mark.line) + 1


def read_yaml(path: Path, read: Callable[[Any], T], kind: str, if_missing: str = "") -> T:
    """What `read` makes of the root node. `kind` says what the file should be."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}{if_missing}") from error
    if len(data) > _LARGEST:
        raise FormatError(f"{path} is over 1 MB, so it is no {kind}")
    try:
        return read(yaml.compose(data, yaml.SafeLoader))
    except Mistake as mistake:
        node, problem = mistake.args
        raise FormatError(f"{path}, line {line_of(node)}: {problem}") from None
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        problem = error.problem + (f", {error.context} from line {start.line + 1}" if start else "")
        # Quoted, so that a tab or a non-breaking space shows. The cause may lie a line earlier.
        lines = mark.buffer.rstrip("\0").splitlines()[max(mark.line - 1, 0) : mark.line + 1]
        near = ", ".join(f"{line!r:.80}" for line in lines)
        where = f"{path}, line {mark.line + 1}"
        raise FormatError(f"{where}: this is not YAML: {problem}. It reads {near}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise FormatError(f"{path}, line {line}: this is not text in UTF-8") from None
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply") from None
    finally:
        _merged.cache_clear()


def is_empty(node: Any) -> bool:
    return node is None or node.tag.endswith(":null") or (not node.value and _is_plain(node))


def is_list(node: Any) -> bool:
    return isinstance(node, yaml.SequenceNode) and _is_plain(node)


def is_mapping(node: Any) -> bool:
    return isinstance(node, yaml.MappingNode) and _is_plain(node)


def _is_plain(node: Any) -> bool:
    """Whether it has no tag but YAML's own."""
    return node.tag in yaml.SafeLoader.yaml_constructors or node.tag.endswith(":value")


def pairs(node: Any, what: str) -> list[tuple[Any, Any]]:
    """The keys and values of a mapping, with those that `<<` brings in from another."""
    if is_empty(node):
        return []
    if not is_mapping(node):
        raise Mistake(node, f"each line here should be `{what}: value`")
    return _merged(node, what)


@cache  # or merges of merges would take exponential time
def _merged(node: Any, what: str) -> list[tuple[Any, Any]]:
    own = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
    seen = {text(key) for key, _ in own}
    for others in (value for key, value in node.value if key.tag.endswith(":merge")):
        for other in members(others):
            own += [pair for pair in pairs(other, what) if text(pair[0]) not in seen]
            seen = {text(key) for key, _ in own}
    return own


def entries(node: Any, known: Mapping[str, str], what: str) -> dict[str, Any]:
    """A mapping's values, by the `known` names of its keys."""
    found = {}
    for key, value in pairs(node, what):
        if (name := known_name(key, text(key).replace("-", "_"), known, what)) in found:
            raise Mistake(key, f"{name} is given twice; put its values together")
        found[name] = value
    return found


def members(node: Any) -> list[Any]:
    """Those of a list that are not empty. One may stand without its brackets."""
    return [item for item in (node.value if is_list(node) else [node]) if not is_empty(item)]


def text(node: Any) -> str:
    if not _is_plain(node):
        raise Mistake(node, f"the tag {node.tag!r:.60} has no meaning here")
    if not isinstance(node, yaml.ScalarNode):
        raise Mistake(node, "a name or a text should stand here; put one with a colon in quotes")
    return str(node.value.strip())


def words(node: Any) -> Iterator[tuple[Any, str]]:
    """Each word of a list, with its node. Commas and spaces also part them."""
    return ((item, word) for item in members(node) for word in text(item).replace(",", " ").split())


def known_name(node: Any, word: str, known: Mapping[str, str], what: str) -> str:
    """`known` has each name under its spellings in lower case."""
    if word.lower() in known:
        return known[word.lower()]
    similar = [known[name] for name in get_close_matches(word.lower(), known, 1)]
    if similar:
        raise Mistake(node, f"{word!r} is no {what}; did you mean {similar[0]}?")
    names = dict.fromkeys(known.values())
    choices = f"; there are {', '.join(names)}" if 0 < len(names) < 20 else ""
    raise Mistake(node, f"{word!r:.60} is no {what}{choices}")
