"""A matplotlib figure: copied at the put, and rendered to PNG later."""

import io
import pickle
import threading
import types
from typing import Any

from writers.events.media import pixels
from writers.events.media.base import Content, Info
from writers.events.snapshots import check_size, is_a

_rendering = threading.Lock()  # matplotlib's text layout isn't safe across threads


class _Pickler(pickle.Pickler):
    """Keeps local functions and classes, such as a tick formatter's lambda, by reference."""

    def __init__(self, file: io.BytesIO, figure: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._figure = figure

    def reducer_override(self, value: Any) -> Any:
        if value is self._figure:
            state = value.__getstate__()
            state.pop("_restore_to_pylab", None)  # or loading it would open a window
            return object.__new__, (type(value),), state
        if isinstance(value, types.FunctionType | type) and "<" in value.__qualname__:
            self.shared.append(value)
            return _shared, (len(self.shared) - 1,)
        return NotImplemented

    shared: list[Any]


def _shared(place: int) -> None:
    """A name for `_Unpickler` to replace."""


class _Unpickler(pickle.Unpickler):
    shared: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        is_ours = (module, name) == (__name__, _shared.__name__)
        return self.shared.__getitem__ if is_ours else super().find_class(module, name)


class Figure(Content):
    kind, suffix = "image", ".png"

    def __init__(self, figure: Any) -> None:
        if not is_a(figure, "matplotlib.figure", "Figure"):
            raise TypeError(f"needs a matplotlib Figure, not {type(figure).__name__}")
        width, height = figure.bbox.size
        check_size(int(width * height * 4))
        self._copy = io.BytesIO()
        pickler = _Pickler(self._copy, figure)
        pickler.shared = self._shared = []  # type: ignore[var-annotated]
        try:
            pickler.dump(figure)
        except pickle.PicklingError as error:
            raise TypeError(f"the figure can't be copied: {error}") from None
        check_size(self._copy.tell())
        super().__init__(nbytes=self._copy.tell())

    def encode(self) -> tuple[bytes, Info]:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        file = io.BytesIO()
        with self._copy as copy, _rendering:
            copy.seek(0)
            unpickler = _Unpickler(copy)
            unpickler.shared = self._shared
            FigureCanvasAgg(unpickler.load()).print_png(file)
        width, height = pixels.open_picture(file.getvalue()).size
        return file.getvalue(), {"height": height, "width": width, "caption": None}
