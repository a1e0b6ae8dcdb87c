"""What a snippet shows: figures and images go on the step, and interactive charts in the folder."""

import io
import itertools
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from legionpy_sandbox import folder

_MAX_IMAGES = 16
_MAX_PIXELS = 2400  # on the longer side


def prepare() -> None:
    """Draws once, which loads the backend and the fonts while files can still be read freely."""
    if "matplotlib" not in sys.modules:
        return
    sys.modules["matplotlib"].use("Agg")
    pyplot = import_module("matplotlib.pyplot")
    figure, axes = pyplot.subplots(figsize=(1, 1))
    axes.plot([0, 1])
    axes.set_title("a", fontweight="bold")
    _png(figure)
    pyplot.close(figure)
    # An open font shares its file offset with every process forked from this one.
    import_module("matplotlib.font_manager")._get_font.cache_clear()


@cache
def _own_savefig(figure_class: Any) -> Any:
    """matplotlib's, as it was before the first gallery replaced it."""
    return figure_class.savefig


class Gallery:
    """Collects figures as a notebook does: at show() and at the end of a step, closing them."""

    current: ClassVar["Gallery"]

    def __init__(self) -> None:
        self._images: list[bytes] = []
        self._saved: set[bytes] = set()
        self._left_out = 0
        self._charts: dict[str, str] = {}  # this step's: the file's name by the chart's JSON
        self._closed_last: Any = None
        self.has_first_rules = False  # then only matplotlib is shown, and nothing is saved
        Gallery.current = self
        self._pyplot: Any = sys.modules.get("matplotlib.pyplot")
        if self._pyplot is None:
            return

        def show(*args: object, **kwargs: object) -> None:
            """Attaches the open figures to this step as images, and closes them."""
            self._capture_open()

        def savefig(figure: Any, fname: object, **options: object) -> None:
            """Saves the figure. Given a file's name, it also attaches the figure to this step."""
            if not isinstance(fname, str | os.PathLike):
                write(figure, fname, **options)
                return
            if folder.writable and not self.has_first_rules:
                write(figure, fname, **options)
            else:
                print("[no file was written: the figure is attached to this step as an image]")
            self._attach(figure)
            self._saved.update(self._images[-1:])

        def save_current(*args: Any, **options: object) -> None:
            """Saves the current figure, or else the one that was shown last."""
            is_gone = not (self.has_first_rules or self._pyplot.get_fignums())
            figure = self._closed_last if is_gone and self._closed_last else self._pyplot.gcf()
            figure.savefig(*args, **options)

        write = _own_savefig(self._pyplot.Figure)
        self._pyplot.Figure.savefig = savefig
        vars(self._pyplot).update(show=show, savefig=save_current)
        self._pyplot.Figure.show = lambda figure, warn=True: self._capture(figure)

    def show(self, value: Any) -> str | None:
        """Returns where a chart has gone, and "" for an image. Leaves all else alone."""
        if self.has_first_rules:
            return None
        if _is_a(value, "PIL.Image", "Image"):
            self._add(lambda: _pillow_png(value))
            self._saved.update(self._images[-1:])
            return ""
        if _is_a(value, "plotly.basedatatypes", "BaseFigure"):
            return self._save_chart(value, lambda: value.to_html(div_id="chart"))
        if _is_a(value, "altair", "TopLevelMixin"):
            return self._save_chart(value, value.to_html)
        return None

    def _save_chart(self, chart: Any, html: Callable[[], str]) -> str:
        if not folder.writable or folder.path is None:
            return "[the chart can't be shown: it is an HTML file, and no file can be written here]"
        if (spec := chart.to_json()) not in self._charts:
            names = (f"chart_{number}.html" for number in itertools.count(1))
            name = next(n for n in names if not os.path.lexists(os.path.join(folder.path, n)))
            page = html().encode()
            with open(os.path.join(folder.path, name), "xb") as file:
                file.write(page)
            self._charts[spec] = name
        return f"[the chart was saved as {self._charts[spec]}]"

    def collect(self) -> tuple[bytes, ...]:
        self._charts.clear()
        if self._pyplot is not None:
            self._capture_open()
        if self._left_out:
            print(f"[{self._left_out} more figures were left out: a step shows {_MAX_IMAGES}]")
        images, self._images, self._left_out = tuple(self._images), [], 0
        self._saved.clear()
        return images

    def _capture_open(self) -> None:
        for number in self._pyplot.get_fignums():
            self._capture(self._pyplot.figure(number))

    def _attach(self, figure: Any) -> None:
        is_drawn = figure.axes or figure.images or figure.texts or figure.artists
        if is_drawn or len(self._images) >= _MAX_IMAGES:
            self._add(lambda: _png(figure))

    def _add(self, draw: Callable[[], bytes]) -> None:
        if len(self._images) >= _MAX_IMAGES:
            self._left_out += 1
        elif (image := draw()) not in self._saved:
            self._images.append(image)

    def _capture(self, figure: Any) -> None:
        try:
            self._attach(figure)
        except MemoryError:
            raise
        except Exception as error:
            print(f"[a figure could not be drawn: {type(error).__name__}: {error}]")
        finally:
            self._pyplot.close(figure)
            self._closed_last = figure


def show(thing: object, *args: object, **kwargs: object) -> None:
    """Attaches an image to this step, or saves a chart as an HTML file."""
    if note := Gallery.current.show(thing):
        print(note)


def show_plotly(fig: object, *args: object, **kwargs: object) -> None:
    """Saves the chart as an HTML file."""
    show(import_module("plotly.graph_objects").Figure(fig) if type(fig) is dict else fig)


def _is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _pillow_png(picture: Any) -> bytes:
    if picture.mode not in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA"):  # all that PNG has
        picture = picture.convert("RGBA" if picture.mode in ("PA", "RGBa") else "RGB")
    if (scale := _MAX_PIXELS / max(picture.size)) < 1:
        picture = picture.resize([max(round(side * scale), 1) for side in picture.size])
    picture.save(image := io.BytesIO(), "PNG")
    return image.getvalue()


def _png(figure: Any) -> bytes:
    image = io.BytesIO()
    dpi = min(figure.dpi, _MAX_PIXELS / max(figure.get_size_inches()))
    figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
    return image.getvalue()
