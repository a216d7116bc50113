import io
import json
import struct
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograder.sandbox import wire


def decode(data):
    return wire.decode(partial(wire.read_exactly, io.BytesIO(data).readinto))


def framed(arrays):
    header = json.dumps({"body": {}, "arrays": arrays}).encode()
    return struct.pack("<I", len(header)) + header + b"\xff" * 64


def test_arrays_and_json_arrive_as_sent():
    sent = {"x": np.ones((2, 3)).T, "n": np.array(3), "t": np.array(["é"]), "e": np.zeros((0, 2))}
    body, arrays = decode(wire.encode({"a": [1]}, sent))
    assert body == {"a": [1]}
    np.testing.assert_equal(arrays, sent)


@pytest.mark.parametrize(
    "layout",
    [
        ["x", "|O8", [1]],
        ["x", "<f8", [2**40]],
        ["x", "<f8", [-1]],
        ["x", "<f7", [1]],
        ["x"],
        ["x", "<U2", [1]],
    ],
)
def test_objects_and_oversized_arrays_are_refused(layout):
    with pytest.raises(wire.WireError):
        decode(framed([layout]))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.recursive(st.none() | st.integers() | st.sampled_from(["<f4", "x"]), st.lists))
def test_any_layout_gives_plain_arrays_or_a_wire_error(layout):
    with suppress(wire.WireError, EOFError):
        assert all(array.dtype.kind == "f" for array in decode(framed(layout))[1].values())
