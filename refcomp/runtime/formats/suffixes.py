"""What a file's name says that it holds."""

import os
import re
import warnings
from pathlib import Path

LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")
# Other programs expect a certain format under these. Any other suffix promises nothing.
_MEANINGFUL = re.compile(
    r"\.(tar|t?gz|bz2|xz|zst|zip|so|dll|dylib|exe|wasm|a|lib|o|obj|s|asm|ll|bc|ptx|cu|c|cc|cpp|h|py"
    r"|onnx|ort|pb|tflite|pth?|gguf|mlmodel|mlpackage|params|np[yz]|safetensors|h5|mat|pkl"
    r"|jsonl?|csv|txt|md|html?|pdf|png|svg)"
)


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The suffix in lower case, if it names a format, or else "". That of libnet.so.1 is ".so"."""
    suffix = Path(re.sub(r"(?<=\.so)(\.\d+)+$", "", Path(path).name.lower())).suffix
    return suffix if _MEANINGFUL.fullmatch(suffix) else ""


def warn_if_misnamed(path: str | os.PathLike[str], what: str, *fitting: str) -> None:
    """Warn if `path`, which will hold `what`, has the suffix of another format than `fitting`."""
    if (suffix := suffix_of(path)) and suffix not in fitting:
        warnings.warn(f"{path} is written as {what}, though its name says {suffix}", stacklevel=3)
