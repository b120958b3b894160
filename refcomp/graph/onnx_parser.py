"""Parsing an .onnx file so that its weights are in memory only once.

Protobuf would hold each weight three times: in the file's bytes, in the message and in the array.
So this walks the three outer levels of the wire format (model, graph, initializer), reads each
large `raw_data` straight into an array, and hands all the other fields to protobuf.
"""

import os
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from refcomp.errors import FormatError

# The raw data of the main graph's initializers, by position, where the message lacks it.
RawData = dict[int, NDArray[np.uint8]]

_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
_SMALLEST_DETACHED = 2**12


def parse_model(file: BinaryIO) -> tuple[onnx.ModelProto, RawData]:
    """The model in a file that can seek, and the weights that were kept out of the message."""
    model = onnx.ModelProto()
    raw: RawData = {}

    def raw_data(length: int) -> None:
        array = raw[len(model.graph.initializer) - 1] = np.empty(length, np.uint8)
        if file.readinto(array) != length:  # type: ignore[attr-defined]
            raise DecodeError

    def initializer(length: int) -> None:
        tensor = model.graph.initializer.add()
        if length < _SMALLEST_DETACHED:
            tensor.MergeFromString(file.read(length))
        else:
            _merge(file, length, tensor, tensor.RAW_DATA_FIELD_NUMBER, raw_data)

    def graph(length: int) -> None:
        _merge(file, length, model.graph, model.graph.INITIALIZER_FIELD_NUMBER, initializer)

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        _merge(file, size, model, model.GRAPH_FIELD_NUMBER, graph)
    except DecodeError as error:
        raise FormatError("this is not an ONNX model, or it is cut or corrupt") from error
    return model, raw


def _merge(
    file: BinaryIO, size: int, message: Any, number: int, read: Callable[[int], None]
) -> None:
    """Merge the next `size` bytes into `message`, but let `read` consume the field `number`."""
    end = file.tell() + size
    while (start := file.tell()) < end:
        field, kind = divmod(_varint(file), 8)
        if not field or kind not in (_VARINT, _DELIMITED, *_FIXED_LENGTHS):
            raise DecodeError
        value = _FIXED_LENGTHS.get(kind) or _varint(file)
        stop = file.tell() + (0 if kind == _VARINT else value)
        if stop > end:
            raise DecodeError
        if (field, kind) == (number, _DELIMITED):
            read(value)
        else:
            file.seek(start)
            message.MergeFromString(file.read(stop - start))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        for byte in file.read(1):
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
    raise DecodeError
