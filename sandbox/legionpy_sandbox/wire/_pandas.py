"""pandas values as a kind and a list of parts. pandas is imported only when one is met.

The parts of each kind are the parameters of its function in `_BUILDERS`. Nothing here depends on
how a version of pandas lays out its memory.
"""

import re
from collections.abc import Callable
from datetime import UTC, timezone
from typing import Any
from zoneinfo import ZoneInfo

from legionpy_sandbox.wire._format import WireError
from legionpy_sandbox.wire._numpy import library
from legionpy_sandbox.wire.tables import expect

_NULLABLE = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|boolean")
_FREQUENCY = re.compile(r"-?\d{0,6}[A-Za-z]{1,5}(-[A-Z0-9]{1,4})?", re.ASCII)
_MAX_UNSORTED_CATEGORIES = 10_000

Parts = tuple[str, list[Any]]


def split(value: Any) -> Parts | None:
    pandas = library("pandas")
    if isinstance(value, pandas.DataFrame):
        return "frame", [value.index, value.columns, [_data(data) for _, data in value.items()]]
    if isinstance(value, pandas.Series):
        return "series", [value.index, value.name, _data(value)]
    if isinstance(value, pandas.Index):
        return _split_index(pandas, value)
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return _split_array(pandas, value)
    if value is pandas.NA or value is pandas.NaT:
        return "NA" if value is pandas.NA else "NaT", []
    if isinstance(value, pandas.Timestamp):
        return "timestamp", [value.to_datetime64(), _zone(value.tz)]
    if isinstance(value, pandas.Timedelta):
        return "timedelta", [value.to_timedelta64()]
    if isinstance(value, pandas.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pandas.Interval):
        return "interval", [value.left, value.right, value.closed]
    return None


def _data(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, library("numpy").dtype) else column.array


def _zone(zone: Any) -> Any:
    if zone is None or type(zone) in (timezone, ZoneInfo):
        return zone
    if name := getattr(zone, "zone", None):  # pytz
        return ZoneInfo(name)
    offset = zone.utcoffset(None)
    return UTC if offset is None else timezone(offset)


def _split_index(pandas: Any, index: Any) -> Parts:
    if isinstance(index, pandas.RangeIndex):
        return "range index", [range(index.start, index.stop, index.step), index.name]
    if isinstance(index, pandas.MultiIndex):
        codes = [library("numpy").asarray(level) for level in index.codes]
        return "multi index", [list(index.levels), codes, list(index.names)]
    is_regular = isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex)
    frequency = index.freqstr if is_regular else None
    return "index", [_data(index), index.name, frequency]


def _split_array(pandas: Any, array: Any) -> Parts:
    dtype = array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return "categories", [array.categories, array.codes, bool(array.ordered)]
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return "timestamps", [array.tz_convert(None).to_numpy(), _zone(array.tz)]
    if isinstance(dtype, pandas.PeriodDtype):
        return "periods", [array.asi8, array.freqstr]
    if isinstance(dtype, pandas.IntervalDtype):
        return "intervals", [array.left, array.right, array.closed]
    if isinstance(dtype, pandas.StringDtype):
        return "strings", [array.to_numpy(object, na_value=None).tolist(), dtype.name]
    if _NULLABLE.fullmatch(dtype.name):
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return "nullable", [values, array.isna()]
    return "other", [library("numpy").asarray(array)]  # sparse and Arrow data, as numpy holds it


def build(kind: str, parts: list[Any]) -> object:
    return _BUILDERS[kind](library("pandas"), *parts)


def _vector(value: Any, kinds: str) -> Any:
    if expect(value, library("numpy").ndarray).ndim != 1 or value.dtype.kind not in kinds:
        raise TypeError("expected an array of one dimension")
    return value


def _column(pandas: Any, data: Any) -> Any:
    if isinstance(data, pandas.api.extensions.ExtensionArray):
        return data
    return _vector(data, "biufcmMOS")


def _frequency(text: str) -> str:
    if not _FREQUENCY.fullmatch(text):
        raise ValueError("unknown frequency")
    return text


def _frame(pandas: Any, index: Any, names: Any, columns: list[Any]) -> Any:
    # Labels go on last, so that pandas aligns nothing and accepts duplicates.
    rows = pandas.RangeIndex(len(expect(index, pandas.Index)))
    series = [_series(pandas, rows, None, data) for data in expect(columns, list)]
    frame = pandas.DataFrame(dict(enumerate(series)), index=rows)
    frame.index, frame.columns = index, expect(names, pandas.Index)
    return frame


def _series(pandas: Any, index: Any, name: Any, data: Any) -> Any:
    if len(_column(pandas, data)) != len(expect(index, pandas.Index)):
        raise ValueError("a column differs in length from its index")
    return pandas.Series(data, index=index, name=name, dtype=data.dtype, copy=False)


def _index(pandas: Any, data: Any, name: Any, frequency: str | None) -> Any:
    index = pandas.Index(_column(pandas, data), dtype=data.dtype, name=name, tupleize_cols=False)
    # A frequency is checked by generating the dates again, which is only cheap if it is simple.
    if frequency is not None and _FREQUENCY.fullmatch(frequency) and len(index) <= 100_000:
        try:
            kind = type(expect(index, pandas.DatetimeIndex, pandas.TimedeltaIndex))
            return kind(index, freq=frequency)
        except ValueError:  # custom business days: the text leaves out their holidays
            pass
    return index


def _multi_index(pandas: Any, levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    for level, positions in zip(expect(levels, list), expect(codes, list), strict=True):
        size = len(expect(level, pandas.Index))
        if len(_vector(positions, "i")) != len(codes[0]):
            raise ValueError("levels differ in length")
        if isinstance(level, pandas.MultiIndex) or ((positions < -1) | (positions >= size)).any():
            raise ValueError("a code is outside its level")
    # pandas's own check would also hash the levels, which the sender can make collide.
    return pandas.MultiIndex(levels, codes, names=expect(names, list), verify_integrity=False)


def _categories(pandas: Any, categories: Any, codes: Any, ordered: bool) -> Any:
    # pandas hashes categories to see that they are distinct, unless they are sorted.
    if len(expect(categories, pandas.Index)) > _MAX_UNSORTED_CATEGORIES and not (
        categories.inferred_type == "string" or categories.is_monotonic_increasing
    ):
        raise WireError(f"over {_MAX_UNSORTED_CATEGORIES:,} categories must be strings or sorted")
    return pandas.Categorical.from_codes(_vector(codes, "i"), categories, expect(ordered, bool))


def _timestamps(pandas: Any, utc: Any, zone: Any) -> Any:
    moments = pandas.DatetimeIndex(_vector(utc, "M")).tz_localize(UTC)
    return moments.tz_convert(expect(zone, timezone, ZoneInfo)).array


def _timestamp(pandas: Any, utc: Any, zone: Any) -> Any:
    moment = pandas.Timestamp(expect(utc, library("numpy").datetime64))
    if zone is None:
        return moment
    return moment.tz_localize(UTC).tz_convert(expect(zone, timezone, ZoneInfo))


def _strings(pandas: Any, items: list[Any], dtype: str) -> Any:
    if not set(map(type, expect(items, list))) <= {str, type(None)}:
        raise TypeError("expected strings")
    if dtype == "string":
        return pandas.array(items, dtype="string")
    if isinstance(default := pandas.api.types.pandas_dtype("str"), pandas.StringDtype):
        return pandas.array(items, dtype=default)
    return library("numpy").array(items, dtype=object)  # pandas 2


def _nullable(pandas: Any, values: Any, missing: Any) -> Any:
    arrays = pandas.arrays
    kinds = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
    kind = kinds.get(_vector(values, "biuf").dtype.kind, arrays.IntegerArray)
    return kind(values, _vector(missing, "b"))


def _periods(pandas: Any, ordinals: Any, frequency: str) -> Any:
    dtype = pandas.PeriodDtype(_frequency(frequency))
    return pandas.arrays.PeriodArray(_vector(ordinals, "i"), dtype=dtype)


def _intervals(pandas: Any, left: Any, right: Any, closed: str) -> Any:
    bounds = expect(left, pandas.Index), expect(right, pandas.Index)
    return pandas.arrays.IntervalArray.from_arrays(*bounds, expect(closed, str))


_BUILDERS: dict[str, Callable[..., object]] = {
    "frame": _frame,
    "series": _series,
    "index": _index,
    "range index": lambda pandas, rows, name: pandas.RangeIndex.from_range(rows, name),
    "multi index": _multi_index,
    "categories": _categories,
    "timestamps": _timestamps,
    "periods": _periods,
    "intervals": _intervals,
    "strings": _strings,
    "nullable": _nullable,
    "other": _column,
    "NA": lambda pandas: pandas.NA,
    "NaT": lambda pandas: pandas.NaT,
    "timestamp": _timestamp,
    "timedelta": lambda pandas, span: pandas.Timedelta(expect(span, library("numpy").timedelta64)),
    "period": lambda pandas, ordinal, text: pandas.Period(ordinal=ordinal, freq=_frequency(text)),
    "interval": lambda pandas, left, right, closed: pandas.Interval(left, right, closed),
}
