import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from legionpy_sandbox.wire import WireError, decode, encode
from support.tables import ARRAYS, COLUMNS, INDEXES, SCALARS


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_an_array_keeps_its_dtype_and_shape_and_is_writable(array):
    copy = decode(encode(array))
    np.testing.assert_array_equal(copy, array, strict=True)
    assert copy.flags.writeable


@pytest.mark.parametrize("scalar", SCALARS, ids=repr)
def test_a_scalar_keeps_its_type(scalar):
    copy = decode(encode(scalar))
    assert (type(copy), repr(copy)) == (type(scalar), repr(scalar))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_series_keeps_its_dtype(name):
    series = pd.Series(COLUMNS[name], name=(name, 1))
    pd.testing.assert_series_equal(decode(encode(series)), series)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_a_frame_keeps_its_labels_on_both_axes(index):
    frame = pd.DataFrame(COLUMNS).set_axis(index)
    pd.testing.assert_frame_equal(decode(encode(frame)), frame)
    square = pd.DataFrame(np.eye(3), index, index)
    pd.testing.assert_frame_equal(decode(encode(square)), square)


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(), pd.DataFrame(index=[1]), pd.DataFrame(COLUMNS)[:0]]
)
def test_an_empty_frame_crosses(frame):
    pd.testing.assert_frame_equal(decode(encode(frame)), frame)


def test_objects_inside_a_frame_go_through_convert():
    frame = pd.DataFrame({"a": [date.min, Decimal(1), Ellipsis]})
    assert decode(encode(frame, repr))["a"].tolist() == [date.min, Decimal(1), "Ellipsis"]


def test_a_structured_array_is_refused_with_the_fix():
    with pytest.raises(WireError, match="tolist"):
        encode(np.zeros(1, dtype=[("a", "i4")]))


def test_a_missing_library_is_named(monkeypatch):
    data = encode(pd.DataFrame({"a": [1]}))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(WireError, match=r"allow=\['pandas'\]"):
        decode(data)


def test_the_wire_imports_no_library_until_it_meets_one():
    code = (
        "import sys; from legionpy_sandbox.wire import decode, encode; decode(encode((1,)));"
        "sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
