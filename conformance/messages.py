"""A back end's error message: what to show of it, and what in it tells one cause from another."""

import re
from collections.abc import Iterable

_LONGEST = 1500
# A line of a backtrace, as Python, Rust, Java, gdb, glibc, LLVM and TVM print them.
_FRAME = re.compile(
    r'^[ \t]*File ".*", line \d+.*(\n {4,}\S.*)*\n?'
    r"|^[ \t]*(#\d+ |\[bt\] |at \S+[:(]|frame #\d|\S+\(\S*\+0x\w+\)).*\n?"
    r"|^[ \t]*\d+:? +(0x\w+ .*|<unknown>|\S*::\S*(\(.*)?)$\n?"
    r"|^[ \t]*(\w+ )?(backtrace|trace|traceback)( \(.*\))?:[ \t]*\n( +(\d+:|at) \S.*\n?)*",
    re.M | re.I,
)
_TELLING = re.compile(r"error|caused by|panic|fatal|assert|fail|exception", re.I)


def printable(text: str) -> str:
    """The text, in characters that a terminal and XML can hold."""
    return text.translate({ord(c): " " for c in set(text) if not c.isprintable() and c != "\n"})


def condensed(message: str) -> str:
    """A message without its backtrace. If it is still long, its ends and the lines on errors."""
    text = printable(message).strip()
    text = _FRAME.sub("", text).strip() or text
    if len(text) > _LONGEST:
        first, *middle = text.splitlines()
        telling = dict.fromkeys(filter(_TELLING.search, middle[:-1]))
        text = "\n".join([first, *telling, *middle[-1:]]) if telling else text
    return shortened(text)


def shortened(text: str, longest: int = _LONGEST) -> str:
    """A text without its middle, if it is too long."""
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} … {text[-half:]}"


def symptom_of(message: str) -> str:
    """The start of an error, without what changes from case to case. Baselines store it."""
    return _constant_words(shortened(printable(message).strip()))[:200]


def fingerprint(message: str, operators: Iterable[str], traceback: str = "") -> str:
    """What an error has in common with its like on other operators: its words, and its line.

    Empty if it says too little to tell.
    """
    named = {name.lower() for name in operators}
    words = [w for w in _constant_words(condensed(message)).split() if w.lower() not in named]
    places = re.findall(r'File "(?:.*[/\\])?(.*)", line (\d+)', traceback)
    if not places:
        return " ".join(words) if len(words) > 2 else ""
    return f"{' '.join(words)} at {':'.join(places[-1])}"


def _constant_words(message: str) -> str:
    """A message without its numbers, lists, names, paths and types."""
    text = " ".join(message.split())
    text = re.sub(r"'[^' ]*'|\"[^\" ]*\"|\[[^][]*\]|\([^()]*\)|\{[^{}]*\}|\S*/\S*", " ", text)
    text = re.sub(r"\S*\d\S*|\b(float|double|bool)\b", " ", text)
    return " ".join(re.findall(r"\w+", text))
