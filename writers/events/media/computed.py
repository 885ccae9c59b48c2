"""An event whose file is made by a function, for styles that must match another library's."""

from collections.abc import Callable
from typing import Any

from writers.events.media.base import Content, Info
from writers.events.snapshots import Snapshot

Encoded = tuple[bytes, Info] | None


class Computed(Content):
    """`function` is called in the background, with a NumPy copy of each array or with None."""

    def __init__(self, function: Callable[..., Encoded], *arrays: Any) -> None:
        self._function = function
        self._arrays = [None if each is None else Snapshot(each) for each in arrays]
        super().__init__(*filter(None, self._arrays))

    def encode(self) -> Encoded:
        arrays, self._arrays = self._arrays, []
        function, self._function = self._function, lambda: None  # it may hold the input
        return function(*[each and each.numpy() for each in arrays])


def computed(kind: str, suffix: str) -> type[Computed]:
    return type(kind, (Computed,), {"kind": kind, "suffix": suffix})


IMAGE, VIDEO = computed("image", ".png"), computed("video", ".gif")
AUDIO, EMBEDDING = computed("audio", ".wav"), computed("embedding", ".npz")
HISTOGRAM, PR_CURVE = computed("histogram", ".json"), computed("pr_curve", ".json")
MARKDOWN, HPARAMS = computed("text", ".md"), computed("hparams", ".json")
TEXT, HTML = computed("text", ".txt"), computed("text", ".html")
TABLE = computed("table", ".json")
TENSORBOARD = computed("tensorboard", ".pb")  # an event that only TensorBoard can show
