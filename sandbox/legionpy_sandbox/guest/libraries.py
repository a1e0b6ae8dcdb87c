"""What it takes for the usual libraries to work in the jail as they do outside it."""

import contextlib
import errno
import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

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


class Adapter:
    """Changes each library as soon as it is loaded. Steps of stored format 1 ran without this."""

    def __init__(self, memory_mb: int, more: Mapping[str, Callable[[Any], None]]) -> None:
        self._waiting = {**_ADAPTATIONS, **more}
        self._memory_mb = memory_mb

    def start(self) -> None:
        if "duckdb" in sys.modules:
            # Else it sizes itself by /proc and /sys, and fails where it can see but not read them.
            # Half the memory, since threads' stacks and Python's copies count too.
            os.environ["SLURM_CPUS_ON_NODE"] = str(min(os.cpu_count() or 1, _THREADS))
            os.environ["SLURM_MEM_PER_NODE"] = str(max(self._memory_mb // 2, 32))
        for name in self._waiting.keys() & sys.modules.keys():
            self._waiting.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if adapt := self._waiting.pop(name, None):
                    adapt(module)

            spec.loader.exec_module = execute_and_adapt
        return spec


def _resolve_no_links(posixpath: Any) -> None:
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

    posixpath.realpath = realpath


def _show_pandas_columns(pandas: Any) -> None:
    """It takes the worker for a terminal of 80 characters, and drops the columns in the middle."""
    for option, default, value in (("max_columns", 0, _MOST_COLUMNS), ("width", 80, _LINE_CHARS)):
        if pandas.get_option(f"display.{option}") == default:
            pandas.set_option(f"display.{option}", value)


def _show_polars_columns(_: object) -> None:
    os.environ.setdefault("POLARS_FMT_MAX_COLS", str(_MOST_COLUMNS))
    os.environ.setdefault("POLARS_TABLE_WIDTH", "-1")


def _find_thread_pools_without_proc(threadpoolctl: Any) -> None:
    """scikit-learn asks it before it clusters. Its way for other Unix systems needs no file."""
    controller = getattr(threadpoolctl, "ThreadpoolController", None)
    if other_way := getattr(controller, "_find_libraries_with_dl_iterate_phdr", None):
        controller._find_libraries_with_linux = other_way  # type: ignore[union-attr]


def _run_jobs_in_this_process(backends: Any) -> None:
    """joblib's own mark for a system that can't start processes. Any n_jobs then means 1."""
    backends.mp = None


def _leave_times_alone(workbook: Any) -> None:
    """xlsxwriter backdates its temporary files, and the jail lets no file's times be set."""
    workbook.os = SimpleNamespace(**vars(os) | {"utime": lambda *_: None})


_ADAPTATIONS: dict[str, Callable[[Any], None]] = {
    "posixpath": _resolve_no_links,
    "pandas": _show_pandas_columns,
    "polars": _show_polars_columns,
    "threadpoolctl": _find_thread_pools_without_proc,
    "joblib._parallel_backends": _run_jobs_in_this_process,
    "xlsxwriter.workbook": _leave_times_alone,
}
