"""One label for each vector: numbers on any device, or text."""

from typing import Any

from writers.events.snapshots import Snapshot, is_tensor


class Labels:
    def __init__(self, labels: Any, count: int | None, what: str = "labels") -> None:
        self.snapshots: tuple[Snapshot, ...] = ()
        self._texts: list[str] = []
        if isinstance(labels, str) or not hasattr(labels, "__len__"):
            raise TypeError(f"{what} must be a list or an array, not {labels!r:.40}")
        if is_tensor(labels):
            self.snapshots = (Snapshot(labels),)
        else:
            self._texts = [str(each.item() if hasattr(each, "item") else each) for each in labels]
        if count is not None and len(labels) != count:
            raise ValueError(f"needs {count} {what}, not {len(labels)}")

    def texts(self) -> list[str]:
        return list(map(str, self.snapshots[0].numpy().tolist())) if self.snapshots else self._texts
