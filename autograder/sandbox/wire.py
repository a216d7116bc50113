"""Messages of JSON and raw arrays, capped in size. Nothing on the wire is ever unpickled."""

import json
import math
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

MAX_HEADER_BYTES = 16 * 2**20
MAX_ARRAY_BYTES = 64 * 2**20
_LENGTH = struct.Struct("<I")
_PLAIN_DTYPE = re.compile(r"[<|][biufU][1-9]\d{0,4}")


class WireError(Exception):
    """What arrived is not a message."""


def encode(body: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> bytes:
    arrays = arrays or {}
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"body": body, "arrays": layout}).encode()
    return b"".join([_LENGTH.pack(len(header)), header, *(a.tobytes() for a in arrays.values())])


def decode(read: Callable[[int], bytearray]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """One message, from a function that returns exactly the number of bytes asked for."""
    (length,) = _LENGTH.unpack(read(_LENGTH.size))
    if length > MAX_HEADER_BYTES:
        raise WireError(f"its header is over {MAX_HEADER_BYTES >> 20} MB")
    arrays, room = {}, MAX_ARRAY_BYTES
    try:
        header = json.loads(read(length))
        for name, dtype, shape in header["arrays"]:
            if not _PLAIN_DTYPE.fullmatch(dtype):
                raise WireError("an array is not of numbers or text")
            if len(shape) > 32 or not all(type(n) is int and n >= 0 for n in shape):
                raise WireError("an array has an impossible shape")
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if (room := room - size) < 0:
                raise WireError(f"its arrays are over {MAX_ARRAY_BYTES >> 20} MB")
            array = np.frombuffer(read(size), dtype).reshape(shape)
            if array.dtype.kind == "U" and (array.ravel().view("<u4") > 0x10FFFF).any():
                raise WireError("its text is not Unicode")
            arrays[str(name)] = array
        return dict(header["body"]), arrays
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        raise WireError("it is malformed") from error


def read_exactly(receive_into: Callable[[memoryview], int], size: int) -> bytearray:
    buffer = bytearray(size)
    view = memoryview(buffer)
    while view:
        if not (received := receive_into(view)):
            raise EOFError
        view = view[received:]
    return buffer
