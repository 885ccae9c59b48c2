"""`ErrorAnalysis`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from writers.checks import whole_number
from writers.detectron2.trainer import tasks
from writers.detectron2.trainer.errors import objects, pictures, tables
from writers.detectron2.trainer.errors.matching import Objects, Tally, judge, judge_pixels
from writers.detectron2.trainer.errors.pictures import Judged, Maps
from writers.detectron2.trainer.errors.tables import PIXELS, Names
from writers.detectron2.trainer.storages import ours_for, their_stack
from writers.engine import evaluations
from writers.events.current import get_event_storage, has_event_storage
from writers.events.media import computed
from writers.events.media.base import Content, Info
from writers.events.media.image import MAX_BATCH
from writers.events.media.table import encode_rows, image_cell
from writers.events.storage import put_content_made
from writers.notices import describe, logger
from writers.run.run import Run

_WORST = "worst_images"


class ErrorAnalysis(DatasetEvaluator):
    """An evaluator that logs where a model goes wrong, for boxes, masks and semantic maps::

        inference_on_dataset(model, loader, [COCOEvaluator(name), ErrorAnalysis(name)])

    ``WRITERS.MONITORS.ERRORS`` adds it by itself. It returns no metric. Its tables go to the
    current storage or, if there is none, to the next `keep_evaluation`. If it fails, a warning
    says so, and the evaluation goes on.

    Args:
        images: how many are kept for each task, at most.
        min_score: a weaker prediction doesn't count.
        iou: what a prediction needs to match an object.
        prefix: of the tables' names.
        distributed: whether every rank takes part in the evaluation.
    """

    def __init__(
        self,
        dataset_name: str,
        images: int = 64,
        min_score: float = 0.3,
        iou: float = 0.5,
        prefix: str = "errors",
        distributed: bool = True,
    ) -> None:
        if whole_number("images", images) > MAX_BATCH:
            raise ValueError(f"{images:,} images are over the limit of {MAX_BATCH:,}")
        if not (0 <= min_score <= 1 and 0 < iou <= 1):
            raise ValueError(f"min_score and iou must be from 0 to 1, not {min_score} and {iou}")
        self._dataset, self._metadata = dataset_name, MetadataCatalog.get(dataset_name)
        self._images, self._min_score, self._iou, self._prefix = images, min_score, iou, prefix
        self._is_distributed = distributed
        self._worst_before: dict[str, list[str]] = {}
        self._clear()

    def _clear(self) -> None:
        self._records: dict[Any, tuple[str, dict[str, Any]]] = {}
        self._results: dict[str, dict[str, tuple[Tally, dict[str, Any], Maps | Judged]]] = {}
        self._unfit, self._failure = dict[str, str](), ""  # by task, an image that it doesn't fit

    @contextmanager
    def _only_noting(self) -> Iterator[None]:
        """A rank that fails must still meet the others."""
        try:
            yield
        except Exception as error:
            self._failure, self._results = describe(error), {}

    def reset(self) -> None:
        """Read the data set's labels."""
        self._clear()
        for name in [e for e in evaluations.waiting if e.rsplit("/", 2)[0] == self._prefix]:
            del evaluations.waiting[name]
        with self._only_noting():
            records = list(DatasetCatalog.get(self._dataset))
            self._records = dict(
                zip(map(objects.key_of, records), objects.named(records), strict=True)
            )

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        """Judge one batch."""
        with self._only_noting():
            for each, output in () if self._failure else zip(inputs, outputs, strict=True):
                if (key := objects.key_of(each)) not in self._records:
                    raise LookupError(f"the image {key} is not in that data set")
                name, record = self._records[key]
                for task, tally, result in self._judge(name, record, output):
                    self._results.setdefault(task, {})[name] = tally, record, result

    def _judge(
        self, name: str, record: dict[str, Any], output: dict[str, Any]
    ) -> Iterator[tuple[str, Tally, Maps | Judged]]:
        if "sem_seg" in output and "sem_seg_file_name" in record:
            truth, scores = tasks.read_map(record["sem_seg_file_name"]), output["sem_seg"]
            classes = scores.max(0).indices.cpu().numpy()
            count = max(len(scores), len(self._classes(PIXELS)))
            tally = judge_pixels(truth, classes, count, self._ignored)
            yield PIXELS, tally, Maps.of(classes, self._ignored)
        if "instances" not in output or "annotations" not in record:
            return
        instances, labels = output["instances"], record["annotations"]
        size, fields = tuple(instances.image_size), instances.get_fields()
        has_masks = "pred_masks" in fields and all(each.get("segmentation") for each in labels)
        has_boxes = "pred_boxes" in fields and fields["pred_boxes"].tensor.shape[1] == 4
        if has_boxes and has_masks and len(instances):  # Mask2Former's are all 0
            has_boxes = bool(fields["pred_boxes"].tensor.any())
        self._unfit |= {t: name for t, has in [("bbox", has_boxes), ("segm", has_masks)] if not has}
        if "pred_masks" in fields:  # so that it is missed, if it never fits
            self._results.setdefault("segm", {})
        if not (has_boxes or has_masks):
            return
        real = objects.truth_of(labels, size if has_masks else None)
        found = objects.predictions_of(instances, self._min_score, has_boxes, has_masks)
        unsure = self._unsure(record, real, found)
        for task in {"bbox", "segm"} - self._unfit.keys():
            verdicts = judge(real, found, task, self._iou, unsure)
            shown = [e if task == "segm" else e._replace(masks=None) for e in (real, found)]
            yield task, verdicts.tally, Judged(shown[0], shown[1], verdicts, size)

    def _unsure(self, record: dict[str, Any], real: Objects, found: Objects) -> set[int]:
        """LVIS labels only some classes of each image."""
        if "neg_category_ids" not in record:
            return set()
        ids = self._metadata.get("thing_dataset_id_to_contiguous_id") or {}
        absent, partial_ = (
            {ids.get(each, each - 1) for each in record.get(key, ())}
            for key in ("neg_category_ids", "not_exhaustive_category_ids")
        )
        return set(found.classes.tolist()) - set(real.classes.tolist()) - absent | partial_

    def evaluate(self) -> None:
        """Gather the ranks' results, and log them."""
        own = {task: {k: v[0] for k, v in each.items()} for task, each in self._results.items()}
        gathered = self._gather((own, self._unfit, self._failure))
        failure = next((each for *_, each in gathered if each), "")
        unfit = {task: name for _, each, _ in gathered for task, name in each.items()}
        found = set() if failure else {task for each, *_ in gathered for task in each}
        made: list[tuple[str, Content]] = []
        for task in sorted(found - unfit.keys()):
            tallies = {k: v for each, *_ in gathered for k, v in each.get(task, {}).items()}
            kept = tables.choose(tallies, self._images, self._worst_before.get(task, ()))
            self._worst_before[task] = [name for name, why in kept.items() if why == "worst"]
            part = {k: v[1:] for k, v in self._results.get(task, {}).items() if k in kept}
            results = {name: each for part in self._gather(part) for name, each in part.items()}
            made += self._tables(task, tallies, kept, results)
        self._clear()
        if self._is_distributed and not comm.is_main_process():
            return
        causes = [f"For {t}, {unfit[t]} lacks a label or an output." for t in unfit if t in found]
        with self._only_noting():
            self._put(made)
        causes += filter(None, [failure, self._failure])
        if causes or not made:
            cause = " ".join(causes) or "It needs upright boxes, masks or maps, and their labels."
            logger.warning(f"Errors on {self._dataset} are not analysed. {cause}")

    def _gather(self, own: Any) -> list[Any]:
        return comm.all_gather(own) if self._is_distributed else [own]

    def _put(self, made: list[tuple[str, Content]]) -> None:
        if stack := their_stack() or ([get_event_storage()] if has_event_storage() else []):
            Run.of(storage := ours_for(stack[-1])).fetch()  # a mirror so learns of the iteration
            put_content_made(storage, None, made)
        else:
            evaluations.waiting.update(made)

    def _tables(
        self, task: str, tallies: dict[str, Tally], kept: dict[str, str], results: dict[str, Any]
    ) -> list[tuple[str, Content]]:
        """Each is made in the background, which is also when the images' files are read."""
        names, ignored = Names(self._classes(task)), self._ignored
        rule = f"IoU from {self._iou:g}, scores from {self._min_score:g}"
        about = f"{len(tallies):,} images of {self._dataset}" + f"; {rule}" * (task != PIXELS)

        def matrix() -> computed.Encoded:
            cells = tables.total(each.cells for each in tallies.values())
            order = sorted({kind for cell in cells for kind in cell}, key=lambda k: (k < 0, k))
            info: Info = {"confusion": [names[kind] for kind in order], "images": _WORST}
            rows, shown = (
                tables.confusion(cells, names),
                {c for k in kept for c in tallies[k].cells},
            )
            info["shown"] = [[names[real], names[predicted]] for real, predicted in sorted(shown)]
            return encode_rows(["truth", "prediction", "count"], rows), info | {"caption": about}

        def classes() -> computed.Encoded:
            return encode_rows(*tables.by_class(task, tallies.values(), names)), {"caption": about}

        def row(name: str) -> dict[str, Any]:
            record, result = results.pop(name)
            data, info = pictures.encode(name, record, result, names.listed, ignored)
            info["confusion"] = tables.confusion(tallies[name].cells, names)
            figures = tables.of_an_image(task, tallies[name])
            return {"name": name, "image": image_cell(data, info), **figures, "kept as": kept[name]}

        def images() -> computed.Encoded:
            rows = [*map(row, kept)]
            caption = f"{len(rows):,} of {about}"
            return encode_rows(list(rows[0]), [e.values() for e in rows]), {"caption": caption}

        makers: dict[str, Callable[[], computed.Encoded]]
        makers = {"confusion": matrix, "classes": classes, _WORST: images}
        return [(f"{self._prefix}/{task}/{k}", computed.TABLE(v)) for k, v in makers.items()]

    def _classes(self, task: str) -> list[str]:
        return list(
            self._metadata.get("stuff_classes" if task == PIXELS else "thing_classes") or ()
        )

    @property
    def _ignored(self) -> int:
        return self._metadata.get("ignore_label", 255)
