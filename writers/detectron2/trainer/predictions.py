"""The monitor that shows a few held-out images with the truth and the model's prediction."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import HookBase

from writers.detectron2.trainer import tasks
from writers.detectron2.trainer.held_out import HeldOut
from writers.engine.hooks.base import bare_model, ends_period
from writers.engine.monitors.aside import leaving_no_trace, seeded_apart
from writers.events.storage import buffer_of
from writers.notices import describe
from writers.process import get_rank


class _Sample(NamedTuple):
    inputs: dict[str, Any]  # for the model
    truth: tasks.Truth


def _with_their_truth(inputs: Iterable[Any], records: Any, metadata: Any) -> Iterator[_Sample]:
    """A mapper drops the labels. Each input takes the first unused record that it agrees with."""
    used: set[int] = set()
    for each in inputs:
        keys = each.keys() & {"image_id", "file_name"}
        for place, record in enumerate(records):
            if place not in used and all(record.get(k, each[k]) == each[k] for k in keys):
                break
        else:
            raise LookupError("an input of the test loader is not in its data set")
        used.add(place)
        truth = tasks.Truth(record, metadata, each.get("image"))
        height, width = truth.picture.shape[1:]  # a model scales its outputs to these
        yield _Sample(each | {"height": height, "width": width}, truth)


class Predictions(HookBase):
    """Puts ``predictions/<task>_<n>`` for each task that the model has an output for."""

    def __init__(self, settings: Any, held_out: HeldOut) -> None:
        self._period, self._count = settings.PREDICTION_PERIOD, settings.PREDICTION_IMAGES
        self._min_score, self._held_out = settings.PREDICTION_MIN_SCORE, held_out
        self._samples: list[_Sample] = []

    def before_train(self) -> None:
        """Read the first images of the test loader, and their labels, once.

        Every rank makes the loader, since a data set may wait for them all as it loads.
        """
        name, self._samples = self._held_out.names[0], []
        with self._only_warning(), seeded_apart(bare_model(self.trainer)):
            batches, records = self._held_out.test_loader(), DatasetCatalog.get(name)
            if get_rank() == 0:
                inputs = islice(chain.from_iterable(batches), self._count)
                self._samples = list(_with_their_truth(inputs, records, MetadataCatalog.get(name)))

    def after_step(self) -> None:
        if get_rank() != 0 or not ends_period(self.trainer, self._period):
            return
        storage, model = self.trainer.storage, bare_model(self.trainer)
        with self._only_warning():
            with leaving_no_trace(model, storage):
                model.eval()
                shown = [self._predict(model, sample) for sample in self._samples]
            if not any(shown):
                raise ValueError(
                    "WRITERS.MONITORS.PREDICTION_PERIOD needs held-out images, and a model that "
                    "returns 'instances', 'sem_seg' or 'panoptic_seg'"
                )
            for number, (sample, found) in enumerate(zip(self._samples, shown, strict=True)):
                for task, options in found.items():
                    name, truth = f"predictions/{task}_{number}", sample.truth
                    storage.put_image(name, truth.picture, truth.caption, **options)

    @contextmanager
    def _only_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"No predictions are shown; training goes on. {describe(error)}"
            buffer_of(self.trainer.storage).notices.warn_once("predictions", message)

    def _predict(self, model: Any, sample: _Sample) -> dict[str, dict[str, Any]]:
        inputs = {k: v.clone() if hasattr(v, "clone") else v for k, v in sample.inputs.items()}
        (output,) = model([inputs])
        return tasks.compare(sample.truth, output, self._min_score)
