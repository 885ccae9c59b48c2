"""`ScalarPicker`."""

from collections.abc import Mapping
from typing import Any

from writers.adapters.base import FrontEnd
from writers.events.entries import to_number
from writers.events.snapshots import is_tensor, on_device
from writers.files import PathLike


class ScalarPicker(FrontEnd):
    """Logs chosen scalars from each batch and from the model's outputs. Say once where they are::

        with ScalarPicker({"size": "n"}, {"loss": 0}, log_dir="output/run") as pick:
            for step, batch in enumerate(loader):
                pick(step, batch, model(batch))  # size is batch["n"], loss is outputs[0]

    A value of None is skipped, and a missing key raises `KeyError`. To average over micro-batches,
    use `update` and `means`.

    Args:
        batch, outputs: for each name to log, its dict key or tuple index.
        writer: anything with ``add_scalar(name, value, step)``, to log to instead of a storage.
        log_dir: the folder of a run of its own. With neither this nor `writer`, the current
            storage gets the values.
        run_options: with `log_dir`: `backends`, `period`, `start_iter` and `cfg`, as `open_run`
            takes them.
    """

    def __init__(
        self,
        batch: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        writer: Any = None,
        log_dir: PathLike | None = None,
        **run_options: Any,
    ) -> None:
        self._keys = {"batch": dict(batch or {}), "outputs": dict(outputs or {})}
        if twice := self._keys["batch"].keys() & self._keys["outputs"].keys():
            raise ValueError(f"{sorted(twice)} can't come from both the batch and the outputs")
        if writer is not None and (log_dir is not None or not hasattr(writer, "add_scalar")):
            raise TypeError("writer needs an add_scalar method, and excludes log_dir")
        self._writer = writer
        self._sums: dict[str, tuple[Any, int]] = {}
        super().__init__(log_dir, run_options)

    def __call__(self, step: int, last_batch: Any = None, last_outputs: Any = None) -> None:
        """Log the picked values at `step`."""
        values = self._pick(last_batch, last_outputs)
        if self._writer is not None:
            for name, value in values.items():
                self._writer.add_scalar(name, value, step)
            return
        self._reach(step)
        for name, value in values.items():
            with self._at(name, "step", step) as storage:
                storage.put_scalar(name, value)

    def update(self, last_batch: Any = None, last_outputs: Any = None) -> None:
        """Add one micro-batch's values to the averages that `means` returns. Nothing is logged.

        Values on a device are summed there, so this doesn't wait for the device.
        """
        for name, value in self._pick(last_batch, last_outputs).items():
            total, count = self._sums.get(name, (0.0, 0))
            if on_device(value) and value.numel() == 1:
                number = (
                    value.reshape(()) if value.element_size() == 8 else value.reshape(()).float()
                )
            else:
                try:
                    number = to_number(value)
                except (TypeError, ValueError) as error:
                    raise type(error)(f"Cannot pick {name!r}: {error}") from None
            self._sums[name] = total + number, count + 1

    def means(self, clear: bool = True) -> dict[str, float]:
        """Each name's average over the calls of `update`. With `clear`, the averages start again::

            for loss in (1.0, 3.0):
                pick.update({"n": 4}, (loss,))
            pick.means()  # {'size': 4.0, 'loss': 2.0}

        This waits for any sums that are on a device.
        """
        means = {name: float(total) / count for name, (total, count) in self._sums.items()}
        if clear:
            self._sums = {}
        return means

    def _pick(self, *sources: Any) -> dict[str, Any]:
        picked = {}
        for (place, keys), source in zip(self._keys.items(), sources, strict=True):
            for name, key in keys.items() if source is not None else ():
                try:
                    value = source[key]
                except (LookupError, TypeError):
                    has = (
                        f"the keys {list(source)}"
                        if isinstance(source, Mapping)
                        else "no such item"
                    )
                    raise KeyError(
                        f"Cannot pick {name!r} by {key!r}: the {place} has {has}"
                    ) from None
                if value is not None:
                    picked[name] = value.detach() if is_tensor(value) else value
        return picked
