"""matplotlib's figures, as images on the step."""

import io
import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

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

    def __init__(self) -> None:
        self._images: list[bytes] = []
        self._saved: set[bytes] = set()
        self._left_out = 0
        self._pyplot: Any = sys.modules.get("matplotlib.pyplot")
        if self._pyplot is None:
            return

        def show(*args: object, **kwargs: object) -> None:
            """Attaches the open figures to this step as images, and closes them."""
            self._capture_open()

        def savefig(figure: Any, fname: object, **options: object) -> None:
            """Writes to a buffer. Given a file's name, it attaches the figure to this step."""
            if not isinstance(fname, str | os.PathLike):
                write(figure, fname, **options)
                return
            print("[no file was written: the figure is attached to this step as an image]")
            self._attach(figure)
            self._saved.update(self._images[-1:])

        write = _own_savefig(self._pyplot.Figure)
        self._pyplot.Figure.savefig = savefig
        vars(self._pyplot).update(show=show)
        self._pyplot.Figure.show = lambda figure, warn=True: self._capture(figure)

    def collect(self) -> tuple[bytes, ...]:
        if self._pyplot is None:
            return ()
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
        if len(self._images) >= _MAX_IMAGES:
            self._left_out += 1
        elif figure.axes or figure.images or figure.texts or figure.artists:
            image = _png(figure)
            if image not in self._saved:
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


def _png(figure: Any) -> bytes:
    image = io.BytesIO()
    dpi = min(figure.dpi, _MAX_PIXELS / max(figure.get_size_inches()))
    figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
    return image.getvalue()
