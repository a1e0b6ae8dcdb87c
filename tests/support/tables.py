"""One numpy or pandas value of each kind that the wire carries."""

import numpy as np
import pandas as pd

ARRAYS = [
    np.arange(6).reshape(2, 3).T,
    np.arange(6, dtype=">f4")[::2],
    np.array([True, False]),
    np.array([1j]),
    np.array(3, dtype="u1"),
    np.zeros((0, 4)),
    np.array(["é", ""]),
    np.array([b"a"]),
    np.array(["é", "long"], dtype="T"),
    np.array(["2030-01-01", "NaT"], dtype="M8[D]"),
    np.array([{"a": 1}, None, (1, 2)], dtype=object),
]
SCALARS = [
    *(
        np.int8(1),
        np.float64("nan"),
        np.bool_(True),
        np.str_("a"),
        np.str_(""),
        np.timedelta64(1, "h"),
    ),
    *(pd.NA, pd.NaT, pd.Timedelta(1, "ns"), pd.Period("2030Q1"), pd.Interval(1, 2.5, "left")),
    pd.Timestamp("2030-01-01 00:00:00.000000001"),
    pd.Timestamp("2030-01-01", tz="Europe/Paris"),
]
COLUMNS = {
    "int": [1, 2, 3],
    "float": [1.5, None, 3],
    "text": ["a", None, "c"],
    "object text": pd.Series(["a", "b", "c"], dtype=object),
    "mixed": [1, "a", None],
    "string": pd.array(["a", None, "c"], dtype="string"),
    "nullable int": pd.array([1, None, 2**62]),
    "nullable float": pd.array([1.5, None, 2]),
    "nullable bool": pd.array([True, None, False]),
    "category": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
    "bins": pd.cut([1, 5, 9], 2),
    "moment": pd.to_datetime(["2030-01-01", None, "2030-01-03"]),
    "zoned": pd.date_range("2030-03-30", periods=3, tz="Europe/Paris"),
    "span": pd.to_timedelta([1, 2, None], "s"),
    "month": pd.period_range("2030-01", periods=3, freq="M"),
}
INDEXES = [
    pd.RangeIndex(10, 4, -2, name="n"),
    pd.Index(["a", "a", "b"]),
    pd.Index([(1, 2), (3,), None], tupleize_cols=False),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), (None, 1)], names=["k", None]),
    pd.date_range("2030-01-01", periods=3, freq="W", tz="UTC"),
    pd.timedelta_range("1D", periods=3),
    pd.period_range("2030", periods=3, freq="Y"),
    pd.CategoricalIndex(["x", "y", "x"]),
    pd.interval_range(0, 3),
]
