"""State that steps leave outside their variables, such as a seed or the options of pandas.

Each kind is saved like a variable, under a name in angle brackets. What can't be read out of a
library goes by the library's name in square brackets, and comes back only by replay.
"""

import contextlib
import decimal
import itertools
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from legionpy_sandbox import folder
from legionpy_sandbox.guest import streams, tasks, threads
from legionpy_sandbox.guest.language import attributes, entropy, os_module
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.names import words
from legionpy_sandbox.guest.language.situation import NOW

_A_LIBRARY = "*library"  # among the words that call for a look: any allowed library

# For the modules that we know, the words by which a snippet changes what is not saved below.
_SETTERS = {
    "altair": words("enable register disable_max_rows"),
    "calendar": words("setfirstweekday"),
    "csv": words("register_dialect unregister_dialect field_size_limit"),
    "decimal": words("DefaultContext"),
    "logging": words("""basicConfig setLevel addHandler removeHandler addFilter removeFilter
        setFormatter disable disabled propagate handlers addLevelName captureWarnings"""),
    "matplotlib": words("register addfont set_color_codes"),
    "mimetypes": words("add_type types_map"),
    "pandas": words("register_dataframe_accessor register_series_accessor"),
    "plotly": words("templates defaults renderers"),
    "polars": words("Config enable_string_cache"),
    "sklearn": words("set_config"),
    "sqlite3": words("register_adapter register_converter"),
    "xml": words("register_namespace"),
    "PIL": frozenset(),
    **dict.fromkeys(
        words(
            "docx mpl_toolkits numpy openpyxl pyarrow pypdf scipy seaborn statsmodels xlsxwriter"
        ),
        frozenset(),
    ),
}


def hidden_state_changed_by(used: set[str]) -> list[str]:
    """Any use of another library counts, since it may keep anything, as duckdb keeps tables."""
    known = [root for root in used & _SETTERS.keys() if not _SETTERS[root].isdisjoint(used)]
    return [f"[{root}]" for root in (*known, *(used & NOW.libraries) - _SETTERS.keys())]


def objects_in_use() -> dict[int, str]:
    """The ids of those that hold such state, and that a variable can hold too, with the module."""
    found = {id(os_module._environment): "os", id(decimal.getcontext()): "decimal"}
    if "sys" in IMPORTER._built:
        found[id(vars(IMPORTER._built["sys"])["argv"])] = "sys"
    for reference in getattr(sys.modules.get("logging"), "_handlerList", ()):
        if (handler := reference()) is not None:
            stream = vars(handler).get("stream")
            found[id(handler)] = found[id(handler if stream is None else stream)] = "logging"
    return found


class Kind(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    words: frozenset[str] | None = None  # only a step that uses one of these can change it
    glance: Callable[[], Any] | None = None  # tells whether it has changed, where reading is slow


_imported: dict[str, None] = {}


def _imports() -> list[str]:
    _imported.update(dict.fromkeys([*IMPORTER._built, *IMPORTER._made]))
    return list(_imported)


def _import_each(paths: list[str]) -> None:
    """This also puts the policy's guards on the modules whose objects are about to be loaded."""
    _imported.update(dict.fromkeys(paths))
    for path in paths:
        if path in IMPORTER.everyday and path not in IMPORTER._built:
            IMPORTER._build(path)
        with contextlib.suppress(ImportError):  # what needs it fails in its turn
            IMPORTER.find(path)


def _counters() -> tuple[Any, ...]:
    threads._order, streams._next_number = map(
        itertools.count, counts := (next(threads._order), next(streams._next_number))
    )
    scheduler = tasks.Shared.scheduler
    return entropy.Draws.count, *counts, scheduler.now, scheduler._polls


def _set_counters(state: tuple[Any, ...]) -> None:
    scheduler = tasks.Shared.scheduler
    entropy.Draws.count, futures, numbers, scheduler.now, scheduler._polls = state
    threads._order, streams._next_number = itertools.count(futures), itertools.count(numbers)


def _numpy() -> Any:
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    name, keys, *rest = numpy.random.get_state()
    return name, keys.tobytes(), rest


def _set_numpy(state: Any) -> None:
    if numpy := sys.modules.get("numpy"):
        numpy.random.set_state((state[0], numpy.frombuffer(state[1], "uint32"), *state[2]))


def _numpy_options() -> Any:
    return (numpy := sys.modules.get("numpy")) and (numpy.get_printoptions(), numpy.geterr())


def _set_numpy_options(options: Any) -> None:
    sys.modules["numpy"].set_printoptions(**options[0])
    sys.modules["numpy"].seterr(**options[1])


def _pandas_options() -> dict[str, Any] | None:
    if (config := sys.modules.get("pandas._config.config")) is None:
        return None
    known = config._registered_options
    now = {key: config._get_root(key)[0][key.rpartition(".")[2]] for key in known}
    return {key: value for key, value in now.items() if value != known[key].defval}


def _set_pandas_options(options: dict[str, Any]) -> None:
    pandas, known = sys.modules["pandas"], sys.modules["pandas._config.config"]._registered_options
    defaults = {key: known[key].defval for key in _pandas_options() or ()}
    for key, value in (defaults | options).items():
        with contextlib.suppress(KeyError):  # a later pandas has dropped it
            pandas.set_option(key, value)


def _plot_style() -> dict[str, Any] | None:
    if (matplotlib := sys.modules.get("matplotlib")) is None:
        return None
    usual = dict(dict.items(matplotlib.rcParamsOrig))
    now = dict.items(matplotlib.rcParams)
    return {key: value for key, value in now if key != "backend" and value != usual.get(key)}


def _set_plot_style(style: dict[str, Any]) -> None:
    matplotlib = sys.modules["matplotlib"]
    usual = {key: dict.get(matplotlib.rcParamsOrig, key) for key in _plot_style() or ()}
    dict.update(matplotlib.rcParams, usual | style)


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


def _set_settings(settings: dict[tuple[str, str], object]) -> None:
    for (path, name), value in settings.items():
        attributes.set_attribute(IMPORTER.find(path), name, value)


def _process() -> tuple[Any, ...]:
    argv = vars(IMPORTER._built["sys"])["argv"] if "sys" in IMPORTER._built else [""]
    limits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
    return dict(os_module._environment), list(argv), *limits


def _set_process(state: tuple[Any, ...]) -> None:
    os_module._environment.clear()
    os_module._environment.update(state[0])
    if "sys" in IMPORTER._built:
        vars(IMPORTER._built["sys"])["argv"][:] = state[1]
    sys.setrecursionlimit(state[2])
    sys.set_int_max_str_digits(state[3])


def _walk(top: str) -> Iterator[tuple[str, list[str], list[str]]]:
    assert folder.path
    for place, folders, files in os.walk(os.path.join(folder.path, top)):
        folders.sort()
        yield os.path.relpath(place, folder.path), folders, sorted(files)


def _folders() -> tuple[list[str], str] | None:
    """The host keeps files. These are the folders that hold none, and the current one."""
    if not (folder.path and folder.writable):
        return None
    empty = [place for place, folders, files in _walk("") if not (folders or files)]
    return empty, os.path.relpath(os.getcwd(), folder.path)


def _set_folders(state: tuple[list[str], str]) -> None:
    assert folder.path
    for place in state[0]:
        os.makedirs(os.path.join(folder.path, place), exist_ok=True)
    with contextlib.suppress(OSError):  # it is a temporary one, which comes with those
        os.chdir(os.path.join(folder.path, state[1]))


def _temporary(look: Callable[[str], object]) -> tuple[Any, ...] | None:
    """The temporary files, and what chooses their names."""
    if not (folder.path and folder.writable and "tempfile" in IMPORTER._built):
        return None
    found: dict[str, object] = {}
    for place, _, files in _walk(folder.TEMP):
        found[place] = None
        for name in (os.path.join(place, each) for each in files):
            found[name] = look(os.path.join(folder.path, name))
    namer = getattr(sys.modules["tempfile"]._name_sequence, "_rng", None)
    return found, namer and namer.getstate(), os.path.relpath(os.getcwd(), folder.path)


def _contents(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _status(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_ctime_ns


def _set_temporary(state: tuple[Any, ...]) -> None:
    assert folder.path
    for name, data in state[0].items():
        if data is None:
            os.makedirs(os.path.join(folder.path, name), exist_ok=True)
        else:
            with open(os.path.join(folder.path, name), "wb") as file:
                file.write(data)
    if state[1]:
        sys.modules["tempfile"]._get_candidate_names().rng.setstate(state[1])
    with contextlib.suppress(OSError):
        os.chdir(os.path.join(folder.path, state[2]))


def _decimal_context() -> tuple[Any, ...]:
    return decimal.getcontext().__reduce__()[1]


def _set_decimal_context(state: tuple[Any, ...]) -> None:
    """In place, since a variable may hold it."""
    saved, context = decimal.Context(*state), decimal.getcontext()
    for name in words("prec rounding Emin Emax capitals clamp flags traps"):
        setattr(context, name, getattr(saved, name))


_MOVE_FOLDERS = words("""chdir extract extractall copytree makedirs mkdir move remove removedirs
    rename renames replace rmdir rmtree unlink unpack_archive""")
_PLOTTING = words("matplotlib seaborn")


def kinds(about_code: Kind) -> dict[str, Kind]:
    return {
        "<imports>": Kind(_imports, _import_each),
        "<random>": Kind(random.getstate, random.setstate, frozenset({"random", _A_LIBRARY})),
        "<numpy>": Kind(_numpy, _set_numpy, frozenset({_A_LIBRARY, "sample"})),
        "<arrays>": Kind(_numpy_options, _set_numpy_options, words("set_printoptions seterr")),
        "<pandas>": Kind(
            _pandas_options, _set_pandas_options, words("options set_option reset_option")
        ),
        "<plots>": Kind(_plot_style, _set_plot_style, _PLOTTING),
        "<warnings>": Kind(lambda: list(warnings.filters), _set_filters, words("warnings")),
        "<decimal>": Kind(_decimal_context, _set_decimal_context, words("decimal")),
        "<settings>": Kind(attributes.assigned_settings.copy, _set_settings),
        "<process>": Kind(_process, _set_process, words("os sys")),
        "<folders>": Kind(_folders, _set_folders, _MOVE_FOLDERS),
        "<temporary>": Kind(
            partial(_temporary, _contents), _set_temporary, glance=partial(_temporary, _status)
        ),
        "<code>": about_code,
        "<counters>": Kind(_counters, _set_counters),
    }


def to_look_at(all_kinds: dict[str, Kind], used: set[str]) -> Iterable[tuple[str, Kind]]:
    seen = used if NOW.libraries.isdisjoint(used) else {*used, _A_LIBRARY}
    return [
        item for item in all_kinds.items() if not (w := item[1].words) or not w.isdisjoint(seen)
    ]
