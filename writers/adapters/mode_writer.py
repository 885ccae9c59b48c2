"""`ModeWriter`: the style of the PyTorch project templates."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from writers.adapters.base import FrontEnd, arrange, close_figures
from writers.adapters.stats import Stats
from writers.checks import one_of
from writers.events.entries import to_number
from writers.files import PathLike
from writers.process import get_rank

_KINDS = "scalar image images figure audio text histogram table pr_curve embedding"


class ModeWriter(FrontEnd):
    """`SummaryWriter`'s methods, for loops that set the step and the mode once and then log::

        with ModeWriter("{name}/{mode}", log_dir="output/run") as writer:
            for step, batch in enumerate(loader):
                writer.set_step(step, "train")
                writer.add_scalar("loss", train_step(batch))  # shown as loss/train

    Each mode has an x-axis of its own, and every value is shown unsmoothed. An ``add_`` method
    logs at the mode's latest step or, if the mode has had no step, at the epoch. `global_step=` and
    `walltime=` override the place and the time, and the value may be passed as `data=`.

    Args:
        name_format: how a tag and the mode make a name.
        log_dir: the folder of a run of its own. Without it, the current storage gets the events.
        mode_exempt: kinds whose names take no mode, such as ``("histogram", "embedding")``.
        enabled: with False, nothing is logged or saved.
        run_options: with `log_dir`: `backends`, `period`, `start_iter` and `cfg`, as `open_run`
            takes them.
    """

    def __init__(
        self,
        name_format: str = "{name}_{mode}",
        log_dir: PathLike | None = None,
        mode_exempt: Iterable[str] = (),
        enabled: bool = True,
        **run_options: Any,
    ) -> None:
        try:
            is_valid = "\0" in name_format.format(name="\0", mode="")
        except (AttributeError, LookupError, ValueError):
            is_valid = False
        if not is_valid:
            raise ValueError(
                f"name_format needs {{name}} and may have {{mode}}, unlike {name_format!r}. "
                "A folder goes in log_dir=."
            )
        self._format = name_format
        self._exempt = {one_of("mode_exempt", kind, _KINDS.split()) for kind in mode_exempt}
        self._enabled = enabled
        self.mode, self.step, self.epoch = "train", 0, 0
        self._steps: dict[str, int] = {}  # by mode
        self._step_start: float | None = None
        self._epoch_start: tuple[int, str, float] | None = None
        self._stats = Stats()
        super().__init__(log_dir if enabled else None, run_options if enabled else {})

    def set_step(self, step: int, mode: str = "train") -> None:
        """Set the step and the mode of what is logged next.

        If the step has advanced within one mode and epoch, this also logs ``steps_per_sec``.
        """
        started, steps_done = self._step_start, step - self.step
        is_same_mode, now = mode == self.mode, time.perf_counter()
        self.step, self.mode, self._steps[mode], self._step_start = step, mode, step, now
        if self._enabled:
            if mode == "train":
                self._reach(step)
            if started is not None and is_same_mode and steps_done > 0 and now > started:
                self.add_scalar("steps_per_sec", steps_done / (now - started))

    def set_epoch(self, epoch: int, mode: str = "train") -> None:
        """Start an epoch in a mode. `stats` files the scalars that follow under the two.

        This logs how long the previous epoch took, as ``second_per_epoch``. `close` does that for
        the last epoch.
        """
        self._end_epoch()
        self.epoch, self.mode, self._step_start = epoch, mode, None
        self._epoch_start = epoch, mode, time.perf_counter()

    def add_scalar(self, tag: str, scalar_value: Any = None, *place: Any, **options: Any) -> None:
        """Log a number or a one-element tensor, and keep it in `stats` as the tag's last value."""
        if self._enabled:
            value = options.pop("data", scalar_value)
            self._put("scalar", tag, [value], place, options)
            self._stats.add(self.epoch, self.mode, tag, to_number(value))

    def add_scalars(
        self, tag: str | None = None, values: Any = None, *place: Any, **options: Any
    ) -> None:
        """Log each number of a dict under its key followed by the tag.

        For example::

            writer.add_scalars("loss", {"box": 0.3, "mask": 0.5})  # box_loss_train, mask_loss_train
        """
        tag = options.pop("main_tag", tag)
        values = options.pop("data", options.pop("tag_scalar_dict", values))
        if self._enabled and not isinstance(values, Mapping):
            raise TypeError(f"add_scalars({tag!r}) needs a dict of numbers, not {values!r:.40}")
        for name, value in values.items() if self._enabled else ():
            self.add_scalar(f"{name}_{tag}", value, *place, **options)

    def add_image(self, tag: str, img_tensor: Any = None, *place: Any, **options: Any) -> None:
        """Log a CHW, HWC or HW image. The order is inferred, unless `dataformats=` names it."""
        if self._enabled:
            image = arrange(
                options.pop("data", img_tensor), options.pop("dataformats", None), "CHW"
            )
            self._put("image", tag, [image], place, options)

    def add_images(self, tag: str, img_tensor: Any = None, *place: Any, **options: Any) -> None:
        """Log a batch of images, shown together. `dataformats=` names the axes, as in ``NHWC``."""
        if self._enabled:
            batch = arrange(
                options.pop("data", img_tensor), options.pop("dataformats", None), "NCHW"
            )
            self._put("images", tag, [batch], place, options)

    def add_figure(
        self,
        tag: str,
        figure: Any = None,
        global_step: int | None = None,
        close: bool = True,
        **options: Any,
    ) -> None:
        """Log a matplotlib figure or a list of them, and close each unless `close` is False."""
        if self._enabled:
            figure = options.pop("data", figure)
            figures = figure if isinstance(figure, list) else [figure]
            for each in figures:
                self._put("figure", tag, [each], (global_step,), options)
            close_figures(figures if close else [])

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any = None,
        global_step: int | None = None,
        sample_rate: int = 44100,
        **options: Any,
    ) -> None:
        """Log mono or stereo samples: floats in [-1, 1], or int16. `sample_rate` is in hertz."""
        self._put(
            "audio", tag, [options.pop("data", snd_tensor), sample_rate], (global_step,), options
        )

    def add_text(self, tag: str, text_string: Any = None, *place: Any, **options: Any) -> None:
        """Log a string. It is shown as typed, and not as Markdown."""
        self._put("text", tag, [options.pop("data", text_string)], place, options)

    def add_histogram(
        self,
        tag: str,
        values: Any = None,
        global_step: int | None = None,
        bins: int | str | None = None,
        **options: Any,
    ) -> None:
        """Log the distribution of an array of any shape, in `bins` bins of equal width.

        There are 64 by default, and also if `bins` names a method such as ``"auto"``. `max_bins=`
        takes the place of `bins`.
        """
        count = options.pop("max_bins", None) or (
            64 if bins is None or isinstance(bins, str) else bins
        )
        self._put("histogram", tag, [options.pop("data", values), count], (global_step,), options)

    def add_table(self, tag: str, table: Any = None, *place: Any, **options: Any) -> None:
        """Log a DataFrame, or a list of dicts such as ``[{"class": "cat", "AP": 41.2}]``."""
        self._put("table", tag, [options.pop("data", table)], place, options)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any = None,
        predictions: Any = None,
        global_step: int | None = None,
        num_thresholds: int = 127,
        **options: Any,
    ) -> None:
        """Log precision against recall, from binary labels and predictions in [0, 1].

        `data=` takes the pair ``(labels, predictions)``.
        """
        pair = options.pop("data", (labels, predictions))
        self._put("pr_curve", tag, [*pair, num_thresholds], (global_step,), options)

    def add_embedding(self, *arguments: Any, **options: Any) -> None:
        """Log N x D vectors, with an optional label for each.

        Both of these orders work::

            writer.add_embedding("words", vectors, labels)  # the tag first, as in the other methods
            writer.add_embedding(vectors, labels, tag="words")  # as in SummaryWriter
        """
        has_tag = arguments and isinstance(arguments[0], str)
        order = ("tag", "mat", "metadata") if has_tag else ("mat", "metadata")
        if len(arguments) > len(order):
            raise TypeError(f"add_embedding takes {', '.join(order)}, and the rest by keyword")
        options |= dict(zip(order, arguments, strict=False))
        vectors = options.pop("data", options.pop("mat", None))
        values = [vectors, options.pop("metadata", None)]
        self._put("embedding", options.pop("tag", "default"), values, (), options)

    @property
    def stats(self) -> dict[int, dict[str, dict[str, float]]]:
        """Each scalar's last value by epoch and mode, as in ``stats[0]["valid"]["loss"]``.

        Reading it waits for any values that are still on a device.
        """
        return self._stats.read()

    def dump_stats(self, path: PathLike | None = None) -> None:
        """Save `stats` as JSON, by default to the file ``log`` in the run's folder.

        The file is replaced atomically, and only rank 0 writes it.
        """
        if self._enabled and get_rank() == 0:
            self._stats.dump(Path(path) if path else self._own_path() / "log")

    def plot_stats(self, folder: PathLike | None = None) -> None:
        """Save one PNG for each name in `stats`: its values by epoch, with a line for each mode.

        `folder` is by default the run's. This needs matplotlib, and only rank 0 draws.
        """
        if self._enabled and get_rank() == 0:
            self._stats.plot(Path(folder) if folder else self._own_path())

    def close(self) -> None:
        """Log the last epoch's duration, write what is left, and close the run in `log_dir`."""
        self._end_epoch()
        super().close()

    def _own_path(self) -> Path:
        if (folder := self._folder) is None:
            raise ValueError("this storage has no folder, so name a path")
        return folder

    def _put(
        self,
        kind: str,
        tag: str,
        values: list[Any],
        place: tuple[Any, ...],
        options: dict[str, Any],
    ) -> None:
        if not self._enabled:
            return
        step, wall_time = _step_and_time(*place, **options)
        mode = None if kind in self._exempt else self.mode
        x = self._steps.get(self.mode, self.epoch) if step is None else step
        name = self._name(tag, mode)
        if self.mode == "train":
            self._reach(x)
        with self._at(name, self._name("step", mode), x, wall_time=wall_time) as storage:
            getattr(storage, f"put_{kind}")(name, *values)

    def _name(self, tag: str, mode: str | None) -> str:
        return self._format.format(name=tag, mode=mode) if mode else tag

    def _end_epoch(self) -> None:
        if self._enabled and self._epoch_start:
            (epoch, mode, start), self._epoch_start = self._epoch_start, None
            name, seconds = self._name("second_per_epoch", mode), time.perf_counter() - start
            with self._at(name, self._name("epoch", mode), epoch) as storage:
                storage.put_scalar(name, seconds)
            self._stats.add(epoch, mode, "second_per_epoch", seconds)
            self._write()


def _step_and_time(global_step: Any = None, walltime: float | None = None) -> tuple[Any, Any]:
    return global_step, walltime
