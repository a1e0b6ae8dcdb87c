"""What it takes for the usual libraries to work in the jail as they do outside it."""

import contextlib
import errno
import functools
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from legionpy_sandbox import folder
from legionpy_sandbox.guest import figures

# Importing one of these loads little, and the first real use then takes up to seconds in each
# worker. Loaded once by the template, they cost its workers nothing.
_PARTS = {
    "scipy": "stats signal cluster.hierarchy cluster.vq io io.wavfile",
    "sklearn": """
        cluster compose datasets decomposition ensemble feature_extraction.text feature_selection
        impute linear_model manifold metrics mixture model_selection naive_bayes neighbors
        neural_network pipeline preprocessing svm tree
    """,
    "statsmodels": "api formula.api tsa.api",
    "pyarrow": "compute csv dataset feather json parquet",
    "plotly": "graph_objects express io subplots",
    "PIL": "Image ImageDraw ImageFilter ImageFont ImageOps",
}
# Allowed with a library, since its distribution holds them and its docs import them.
COMPANIONS = {"matplotlib": ("mpl_toolkits",)}

_MOST_COLUMNS = 200
_LINE_CHARS = 240
_THREADS = 4


def load_parts(libraries: Iterable[str]) -> None:
    """For a template that already finds only the modules that its workers will."""
    for library in libraries:
        for part in _PARTS.get(library, "").split():
            # They move between versions. A worker that wants it meets the same error.
            with contextlib.suppress(Exception):
                import_module(f"{library}.{part}")


class _Change(NamedTuple):
    assign: Callable[[Any], object]
    before: object
    after: object


def _replace(owner: object, name: str, value: object) -> _Change:
    return _Change(functools.partial(setattr, owner, name), getattr(owner, name), value)


class _Adapter:
    """Changes each library once it is loaded, which for most is in the template."""

    def __init__(self) -> None:
        self._waiting = dict(_ADAPTATIONS)
        self._changes: list[_Change] = []
        self._is_on = True

    def start(self) -> None:
        for name in self._waiting.keys() & sys.modules.keys():
            self._adapt(name, sys.modules[name])
        sys.meta_path.insert(0, self)

    def switch(self, on: bool) -> None:
        """Steps of stored format 1 ran with the libraries as they come."""
        if on != self._is_on:
            self._is_on = on
            for change in self._changes:
                change.assign(change.after if on else change.before)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                self._adapt(name, module)

            spec.loader.exec_module = execute_and_adapt
        return spec

    def _adapt(self, name: str, module: object) -> None:
        with contextlib.suppress(AttributeError, KeyError):  # another version, or adapted already
            for change in self._waiting.pop(name)(module):
                self._changes.append(change)
                if self._is_on:
                    change.assign(change.after)


def size_duckdb(memory_mb: int) -> None:
    """It reads these first. Else it goes by /proc, and fails where it sees but can't read that."""
    if "duckdb" in sys.modules:
        os.environ["SLURM_CPUS_ON_NODE"] = str(min(os.cpu_count() or 1, _THREADS))
        # Half, since threads' stacks and Python's copies count too.
        os.environ["SLURM_MEM_PER_NODE"] = str(max(memory_mb // 2, 32))


def _resolve_no_links(posixpath: Any) -> Iterator[_Change]:
    """The jail reads no link's target. A path through a link, such as a mount, works as it is."""
    resolve = posixpath.realpath

    @functools.wraps(resolve)
    def realpath(filename: Any, **options: Any) -> Any:
        try:
            return resolve(filename, **options)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        if options.get("strict"):
            os.stat(filename)
        return posixpath.abspath(filename)

    yield _replace(posixpath, "realpath", realpath)


def _find_mounted_databases(sqlite3: Any) -> Iterator[_Change]:
    """SQLite opens no path through a link that it can't read, so it is given the mount's own."""
    real_connect = sqlite3.connect

    @functools.wraps(real_connect)
    def connect(database: Any, *args: Any, **options: Any) -> Any:
        if folder.mounts and isinstance(database, str | os.PathLike):
            database = os.fsdecode(database)
            if options.get("uri") and (uri := urlsplit(database)).scheme == "file":
                if path := _in_mount(unquote(uri.path)):
                    database = f"file:{quote(path)}?{uri.query}"
            else:
                database = _in_mount(database) or database
        return real_connect(database, *args, **options)

    yield _replace(sqlite3, "connect", staticmethod(connect))


def _in_mount(path: str) -> str | None:
    for name, source in folder.mounts.items():
        if (full := os.path.abspath(path)).startswith(link := f"{folder.path}/{name}/"):
            return os.path.join(source, full.removeprefix(link))
    return None


def _show_pandas_columns(pandas: Any) -> Iterator[_Change]:
    """It takes the worker for a terminal of 80 characters, and drops the columns in the middle."""
    for option, value in (("display.max_columns", _MOST_COLUMNS), ("display.width", _LINE_CHARS)):
        yield _Change(
            functools.partial(pandas.set_option, option), pandas.get_option(option), value
        )


def _show_polars_columns(polars: Any) -> Iterator[_Change]:
    yield _Change(polars.Config.set_tbl_cols, None, _MOST_COLUMNS)
    yield _Change(polars.Config.set_tbl_width_chars, None, -1)


def _show_duckdb_columns(duckdb: Any) -> Iterator[_Change]:
    relation, show = duckdb.DuckDBPyRelation, duckdb.DuckDBPyRelation.show

    def show_all(self: Any, **options: Any) -> None:
        show(self, **{"max_width": 10 * _LINE_CHARS, **options})

    def as_text(self: Any) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            show_all(self)
        return text.getvalue().removesuffix("\n")

    yield _replace(relation, "show", show_all)
    yield _replace(relation, "__str__", as_text)
    yield _replace(relation, "__repr__", as_text)


def _find_thread_pools_without_proc(threadpoolctl: Any) -> Iterator[_Change]:
    """scikit-learn asks it before it clusters. Its way for other Unix systems needs no file."""
    controller = threadpoolctl.ThreadpoolController
    other_way = controller._find_libraries_with_dl_iterate_phdr
    yield _replace(controller, "_find_libraries_with_linux", other_way)


def _run_jobs_in_this_process(backends: Any) -> Iterator[_Change]:
    """joblib's own mark for a system that can't start processes. Any n_jobs then means 1."""
    yield _replace(backends, "mp", None)


def _leave_times_alone(workbook: Any) -> Iterator[_Change]:
    """xlsxwriter backdates its temporary files, and the jail lets no file's times be set."""

    class WithoutUtime:
        def __getattr__(self, name: str) -> object:
            return (lambda *_: None) if name == "utime" else getattr(os, name)

    yield _replace(workbook, "os", WithoutUtime())


_ADAPTATIONS: dict[str, Callable[[Any], Iterable[_Change]]] = {
    "posixpath": _resolve_no_links,
    "sqlite3": _find_mounted_databases,
    "pandas": _show_pandas_columns,
    "polars": _show_polars_columns,
    "duckdb": _show_duckdb_columns,
    "threadpoolctl": _find_thread_pools_without_proc,
    "joblib._parallel_backends": _run_jobs_in_this_process,
    "xlsxwriter.workbook": _leave_times_alone,
    # These would open a window or a browser.
    "PIL.Image": lambda module: [_replace(module.Image, "show", figures.show)],
    "plotly.io": lambda module: [_replace(module, "show", figures.show_plotly)],
    "altair": lambda module: [_replace(module.TopLevelMixin, "show", figures.show)],
}
ADAPTER = _Adapter()
