"""`EventWriter`: detectron2's interface of writers."""

from typing import Any, TypeVar

from writers.events.detectron2_view import hand_written

Self = TypeVar("Self", bound="EventWriter")


class EventWriter:
    """Something that takes events from the current storage whenever `write` is called.

    A subclass runs on the caller's thread, as in detectron2. To run in the background and get
    each event exactly once, write a `Backend`.
    """

    def __new__(cls: type[Self], *arguments: Any, **options: Any) -> Self:
        writer = super().__new__(cls)
        if not cls.write.__module__.startswith("writers."):  # it may read ``_vis_data``
            hand_written[id(writer)] = writer
        return writer

    def write(self) -> None:
        """Take what is new in the current storage. A hook or `open_run` calls it each period."""
        raise NotImplementedError

    def flush(self) -> bool:
        """Wait until all that was written is durable, and say whether it is."""
        return True

    def close(self) -> None:
        """Release what the writer holds."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
