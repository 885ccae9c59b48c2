"""The monitor that shows a few held-out images with the truth and the model's prediction."""

from itertools import chain, islice
from typing import Any, NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.engine import HookBase

from writers.engine.hooks.base import bare_model, ends_period
from writers.engine.monitors.aside import leaving_no_trace, seeded_apart
from writers.events.storage import buffer_of
from writers.integrations.detectron2 import tasks
from writers.integrations.detectron2.held_out import HeldOut
from writers.notices import describe


class _Sample(NamedTuple):
    inputs: dict[str, Any]  # for the model
    truth: tasks.Truth


class Predictions(HookBase):
    """Puts ``predictions/<task>_<n>`` for each task that the model has an output for."""

    def __init__(self, settings: Any, held_out: HeldOut) -> None:
        self._period, self._count = settings.PREDICTION_PERIOD, settings.PREDICTION_IMAGES
        self._min_score, self._held_out = settings.PREDICTION_MIN_SCORE, held_out
        self._samples: list[_Sample] = []

    def before_train(self) -> None:
        """Read the first images of the test loader, and their labels, once."""
        name = self._held_out.names[0]
        with seeded_apart(bare_model(self.trainer)):
            batches = self._held_out.test_loader()
            inputs = list(islice(chain.from_iterable(batches), self._count))
            records = {each["file_name"]: each for each in DatasetCatalog.get(name)}
        self._samples = []
        for each in inputs:
            truth = tasks.Truth(records[each["file_name"]], MetadataCatalog.get(name))
            height, width = truth.picture.shape[1:]  # a model scales its outputs to these
            self._samples.append(_Sample(each | {"height": height, "width": width}, truth))

    def after_step(self) -> None:
        if not ends_period(self.trainer, self._period):
            return
        storage, model = self.trainer.storage, bare_model(self.trainer)
        warn_once = buffer_of(storage).notices.warn_once
        try:
            with leaving_no_trace(model, storage):
                model.eval()
                shown = [self._predict(model, sample) for sample in self._samples]
            for number, (sample, found) in enumerate(zip(self._samples, shown, strict=True)):
                for task, options in found.items():
                    name, truth = f"predictions/{task}_{number}", sample.truth
                    storage.put_image(name, truth.picture, truth.caption, **options)
        except Exception as error:
            warn_once(
                "predictions", f"No predictions are shown; training goes on. {describe(error)}"
            )
        else:
            if not any(shown):
                warn_once(
                    "predictions",
                    "WRITERS.MONITORS.PREDICTION_PERIOD shows nothing: it needs held-out images, "
                    "and a model that returns 'instances', 'sem_seg' or 'panoptic_seg'.",
                )

    def _predict(self, model: Any, sample: _Sample) -> dict[str, dict[str, Any]]:
        inputs = {k: v.clone() if hasattr(v, "clone") else v for k, v in sample.inputs.items()}
        (output,) = model([inputs])
        return tasks.compare(sample.truth, output, self._min_score)
