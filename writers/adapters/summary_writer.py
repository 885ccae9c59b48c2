"""`SummaryWriter`: torch's class, on a run of this library."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from torch.utils import tensorboard

from writers import patches
from writers.adapters import like_torch
from writers.adapters.base import arrange, check_wall_time, close_figures
from writers.backends.wandb.session import syncs_tensorboard
from writers.bucket.opening import is_owned, restored
from writers.bucket.turns import Taken
from writers.config.forms import as_mapping
from writers.events.buffer import Place, placed
from writers.events.media import computed
from writers.events.media.pixels import height_and_width
from writers.events.snapshots import MAX_EVENT_MB, is_tensor, numeric, size_of
from writers.events.storage import check_step, pin, put_at_its_place, put_content, show_as_it_is
from writers.files import PathLike, writable_folder
from writers.locks import Lock, in_forked_children
from writers.masking import mask_config
from writers.process import acting_alone, get_rank, get_world_size
from writers.read.sources import open_source
from writers.read.sources.tensorboard import hparams_in
from writers.record import launched
from writers.record.facts import training_facts
from writers.record.habits import is_an_evaluation
from writers.record.layout import RecordError, attempt_numbers
from writers.record.lock import FolderInUse, is_held
from writers.record.marks import PEER, RANK
from writers.run.fork import inherit
from writers.run.open_run import start_without_console
from writers.run.run import Run
from writers.run.start import has_logs
from writers.run.storage import RunStorage, closes_by_itself, go_to, open_in
from writers.urls import local_path, url_of

_RANK_0_WAIT_S, _JOIN_S = 2, 10
_FLUSH_TIMEOUT_S = 60

_shared: dict[str, RunStorage] = {}  # by folder
_users: dict[str, "WeakSet[SummaryWriter]"] = {}  # one that is no longer used holds nothing open
_checkpoints_runs: list[Path] = []
_lock = Lock()
in_forked_children(_shared.clear)
in_forked_children(_users.clear)


class SummaryWriter(tensorboard.SummaryWriter):
    """Takes the place of `torch.utils.tensorboard.SummaryWriter`, of which it is a subclass::

        writer = SummaryWriter("runs/a")
        writer.add_scalar("loss", loss, step)
        writer.close()

    TensorBoard shows what it would for torch's, but the work is done in the background, and the
    run has a record. On a folder that has a run it goes on with that, as ``resume=True`` does. It
    shares a run that is open in that folder, in this process or in another.

    Args:
        log_dir: a folder or a URL. By default, ``runs/`` and then the time, the host and `comment`.
        purge_step: TensorBoard hides all earlier events from this step on.
        max_queue, flush_secs: have no effect. Events are written within 5 s.
        run_options: `backends`, `period` and `cfg`, as `open_run` takes them. The back ends are
            by default TensorBoard and the record, and W&B if it was told to ``sync_tensorboard``.
    """

    def __init__(
        self,
        log_dir: PathLike | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        **run_options: Any,
    ) -> None:
        name = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self._set_up(log_dir or launched.folder_for(comment) or os.path.join("runs", name))
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self._options = run_options
        if patches.leaves_folders_to_trainers and not self._is_another_rank:
            writable_folder(self._key)
        elif not self._is_another_rank:  # those often make one, and never use it
            self._storage()
        elif not url_of(Path(self._key)):
            self._is_rank_0s = _is_taken_soon(writable_folder(self._key))

    def _set_up(self, log_dir: PathLike, host: Callable[[], RunStorage] | None = None) -> None:
        self.log_dir, self._host = log_dir, host
        self.default_bins = list(like_torch.tensorflow_bins())
        self._open: RunStorage | None = None
        self._is_guest = host is not None  # in a run that other code has opened, and will close
        self._key = str(local_path(log_dir).resolve())
        self._may_rerun = False  # it was made on an open run, as by a cell that is run again
        self._is_another_rank, self._is_rank_0s = get_rank() != 0, False

    @property
    def file_writer(self) -> Any:  # type: ignore[override]
        """What torch's own methods write to: those for graphs, meshes, tensors and layouts."""
        return SimpleNamespace(
            add_summary=self._add_summary,
            add_graph=lambda profile, walltime=None: self._add_graph(*profile),
            add_onnx_graph=lambda graph, walltime=None: self._add_graph(graph),
            get_logdir=self.get_logdir,
            flush=self.flush,
        )

    def _get_file_writer(self) -> Any:
        return self.file_writer

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a number or a one-element tensor. The last two arguments change nothing."""
        storage = self._storage()
        step, name = self._go_to(storage, global_step, tag), show_as_it_is(storage, tag)
        hint = storage.smoothing_hints().get(name, True)
        if walltime is None:
            return storage.put_scalar(tag, scalar_value, hint, step)
        with placed(Place(wall_time=check_wall_time(walltime))):
            put_at_its_place(storage, tag, scalar_value, hint, step)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers on the chart `main_tag`, each in the sub-run ``{main_tag}_{key}``."""
        for key, value in tag_scalar_dict.items():
            name = self._in_sub_run(f"{main_tag}_{key}", main_tag)
            SummaryWriter.add_scalar(self, name, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log hyperparameters and their results, as a sub-run that is named by the time."""
        hparam_dict = mask_config(hparam_dict)
        summaries = tensorboard.summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        run_name = os.path.relpath(os.path.join(self._key, run_name or str(time.time())), self._key)
        for summary in summaries:
            self._add_summary(summary, global_step, sub_run=run_name)
        for key, value in metric_dict.items():
            SummaryWriter.add_scalar(self, self._in_sub_run(run_name, key), value, global_step)
        dump = partial(like_torch.hparams, as_mapping(hparam_dict))
        self._put(computed.HPARAMS, "hparams", global_step, None, dump)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a distribution. `bins` is as for `numpy.histogram`, or ``"tensorflow"``."""
        bins = bins if isinstance(bins, str | int) else np.array(bins)
        make = partial(like_torch.histogram, bins=bins, max_bins=max_bins)
        if not (size := size_of(numeric(values))):
            raise ValueError(f"The histogram {tag!r} has no values")
        if size <= MAX_EVENT_MB << 20:
            return self._put(computed.HISTOGRAM, tag, global_step, walltime, make, values)
        binned = make(values.detach().float().cpu().numpy() if is_tensor(values) else values)
        self._put(
            computed.HISTOGRAM, tag, global_step, walltime, lambda: binned
        )  # too large to copy

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: float,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log a histogram that you have binned. `bucket_limits` has each bin's right edge."""
        if len(bucket_limits) != len(bucket_counts):
            raise ValueError(f"The histogram {tag!r} needs a count for each of its bucket_limits")
        make = partial(like_torch.raw_histogram, (*map(float, (min, max, sum, sum_squares)), 0))
        self._put(
            computed.HISTOGRAM, tag, global_step, walltime, make, bucket_limits, bucket_counts
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image of uint8, or of floats in [0, 1]. `dataformats` names its axes."""
        pixels = arrange(numeric(img_tensor), dataformats, "NCHW")
        if pixels.ndim > 2 and pixels.shape[-3] not in (1, 3, 4):
            raise ValueError(f"The image {tag!r} has {pixels.shape[-3]} channels as {dataformats}")
        height_and_width(pixels.shape[-3:])
        self._put(computed.IMAGE, tag, global_step, walltime, like_torch.image, pixels)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as one, in rows of eight."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """Log an image with N x 4 boxes drawn in, each with its label if there are N of those."""
        labels = [labels] if isinstance(labels, str) else labels
        labels = list(labels) if labels is not None and len(labels) == len(box_tensor) else None
        options = {"rescale": rescale, "dataformats": dataformats, "labels": labels}
        make = partial(like_torch.image_with_boxes, **options)
        self._put(computed.IMAGE, tag, global_step, walltime, make, img_tensor, box_tensor)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a matplotlib figure or a list of them, and close each unless `close` is False."""
        figures = figure if isinstance(figure, list) else [figure]
        self._put(like_torch.Figures, tag, global_step, walltime, figures)
        close_figures(figures if close else [])

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: int | None = None,
        fps: float = 4,
        walltime: float | None = None,
    ) -> None:
        """Log N x T x C x H x W clips, side by side in one GIF. It needs no moviepy."""
        if len(shape := tuple(numeric(vid_tensor).shape)) != 5:
            raise ValueError(f"The video {tag!r} must be N x T x C x H x W, not {shape}")
        make = partial(like_torch.video, fps=fps)
        self._put(computed.VIDEO, tag, global_step, walltime, make, vid_tensor)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log one channel of samples in [-1, 1]."""
        make = partial(like_torch.audio, sample_rate=int(sample_rate))
        self._put(computed.AUDIO, tag, global_step, walltime, make, snd_tensor)

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log Markdown."""
        if not isinstance(text_string, str):
            raise TypeError(f"The text {tag!r} must be a string, not {text_string!r:.40}")
        make = partial(like_torch.text, text_string)
        self._put(computed.MARKDOWN, tag, global_step, walltime, make)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, from binary labels and predictions in [0, 1]."""
        make = partial(like_torch.pr_curve, count=num_thresholds)
        self._put(computed.PR_CURVE, tag, global_step, walltime, make, labels, predictions, weights)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a curve that you have computed, with one value of each for each threshold."""
        curves = true_positive_counts, false_positive_counts, true_negative_counts
        curves += false_negative_counts, precision, recall  # type: ignore[assignment]
        self._put(computed.PR_CURVE, tag, global_step, walltime, like_torch.raw_pr_curve, *curves)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log N x D vectors for the projector, with N labels, rows of labels, or NCHW pictures."""
        if numeric(mat).ndim != 2:
            raise ValueError(f"The embedding {tag!r} must be N x D")
        if any(each is not None and len(each) != len(mat) for each in (metadata, label_img)):
            raise ValueError(f"The embedding {tag!r} needs a label for each of {len(mat)} vectors")
        rows = metadata.tolist() if hasattr(metadata, "tolist") else metadata
        labels = rows and [_cells(row if metadata_header else [row]) for row in rows]
        header = _cells(metadata_header) if metadata_header else None
        make = partial(like_torch.embedding, labels=labels, header=header)
        self._put(computed.EMBEDDING, tag, global_step, None, make, mat, label_img)

    def flush(self) -> None:
        """Wait until all that was logged is in the files, and would survive a kill."""
        if (storage := self._open) is not None and not Run.of(storage).is_closed:
            (run := Run.of(storage)).write_everything()
            storage.flush()
            run.flush_workers(time.monotonic() + _FLUSH_TIMEOUT_S)

    def close(self) -> None:
        """Write what is left. As with torch's, a later ``add_`` call opens it again."""
        with _lock:
            storage, self._open = self._open, None
            is_last = storage is not None and _shared.get(self._key) is storage
            _users.get(self._key, WeakSet()).discard(self)
            if is_last := is_last and not _users[self._key]:
                del _shared[self._key]
        if storage is not None:
            storage.close() if is_last else Run.of(storage).write_everything()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open": None}

    def _storage(self) -> RunStorage:
        if self._host:
            self._open = self._host()
        elif self._open is None or (self._is_guest and Run.of(self._open).is_closed):
            with _lock:
                self._open = open_in(Path(self._key))
                self._is_guest = self._open not in (None, _shared.get(self._key))
                if self._open and self._is_guest:
                    return self._open
                self._may_rerun = self._key in _shared and not Run.of(_shared[self._key]).is_closed
                if not self._may_rerun:
                    _shared[self._key], _users[self._key] = self._start(), WeakSet()
                    self.purge_step = None
                _users[self._key].add(self)
                self._open = _shared[self._key]
        return self._open

    def _start(self) -> RunStorage:
        folder, names = self._key, ["tensorboard", "record"]
        if syncs_tensorboard() and sys.modules["wandb"].run is not None:
            names.append("wandb")
        defaults: dict[str, Any] = {"WRITERS.BACKENDS": names, "WRITERS.WANDB.RULES": []}
        if url_of(restored(folder)) and self._is_another_rank:
            self._is_rank_0s = _is_taken_soon(Path(folder))
        options = {"purge_step": self.purge_step, "filename_suffix": self.filename_suffix}
        own = {"tensorboard": options | {"like_torch": True}}
        for earlier in [] if self._is_another_rank else _checkpoints_runs:
            if earlier.parent == Path(folder).parent and not has_logs(Path(folder)):
                inherit(writable_folder(folder), earlier, open_source(earlier).next_step())
        label = RANK if self._is_another_rank else PEER
        joins = self._is_rank_0s or _is_for_an_evaluation(Path(folder))
        with acting_alone():
            storage = _own_or_join(folder, defaults, self._options, own, label, joins)
        closes_by_itself(storage)
        Run.of(storage).flush_before_saves()
        return storage

    def _go_to(self, storage: RunStorage, step: Any, tag: str | None = None) -> int:
        step = 0 if step is None else step
        if self._is_guest:
            return check_step(step)
        before = storage.iter
        step = go_to(storage, step, tag, self._may_rerun)
        self._may_rerun &= storage.iter == before
        return step

    def _put(self, kind: Any, tag: str, step: Any, walltime: Any, *arguments: Any) -> None:
        storage = self._storage()
        with placed(Place(wall_time=check_wall_time(walltime))):
            put_content(storage, self._go_to(storage, step), kind, tag, *arguments)

    def _in_sub_run(self, sub_run: str, tag: str) -> str:
        if sub_run == ".":
            return tag
        name = f"{sub_run.replace('/', '_')}/{tag}"
        pin(self._storage(), name, sub_run=True)
        return name

    def _add_summary(
        self, summary: Any, global_step: Any = None, walltime: Any = None, sub_run: str = ""
    ) -> None:
        step = global_step
        for value in summary.value:
            name = self._in_sub_run(sub_run, value.tag) if sub_run else value.tag
            if value.HasField("simple_value"):
                SummaryWriter.add_scalar(self, name, value.simple_value, step, walltime)
                continue
            self._add_event(name, step, walltime, summary={"value": [value]})
            is_a_start = value.tag.startswith("_hparams_/") and not sub_run
            if is_a_start and (values := hparams_in(value)):
                self._put(
                    computed.HPARAMS, "hparams", step, None, partial(like_torch.hparams, values)
                )

    def _add_graph(self, definition: Any, statistics: Any = None) -> None:
        self._add_event("graph", 0, None, graph_def=definition.SerializeToString())
        if statistics is not None:
            metadata = {"tag": "step1", "run_metadata": statistics.SerializeToString()}
            self._add_event("graph/step1", 0, None, tagged_run_metadata=metadata)

    def _add_event(self, name: str, step: Any, walltime: Any, **fields: Any) -> None:
        data = Event(**fields).SerializeToString()
        self._put(computed.TENSORBOARD, name, step, walltime, lambda: (data, {}))


@contextmanager
def resuming_from(checkpoint: Any) -> Iterator[None]:
    """In the block, a new folder beside that of the checkpoint's run starts with its history."""
    parents = Path(checkpoint).resolve().parents if isinstance(checkpoint, str | Path) else ()
    _checkpoints_runs[:] = [each for each in parents if attempt_numbers(each)][:1]
    try:
        yield
    finally:
        _checkpoints_runs.clear()


def let_go_of(folder: PathLike) -> None:
    """Close the writers on a folder that a trainer is about to take. Their next call joins that."""
    for writer in list(_users.get(str(local_path(folder).resolve()), ())):
        writer.close()


def guest_in(log_dir: PathLike, host: Callable[[], RunStorage]) -> SummaryWriter:
    """A writer on the run that `host` gives. It asks for that only when it has something to put."""
    writer = object.__new__(SummaryWriter)
    writer._set_up(log_dir, host)
    return writer


def _own_or_join(
    folder: str, defaults: Any, options: dict[str, Any], own: Any, label: str, joins: bool
) -> RunStorage:
    """torch lets several processes write to one folder. Its holder may be coming or going."""
    joining = {k: v for k, v in options.items() if k in ("backends", "period", "cfg")}
    resuming, deadline = {"resume": "join" not in options} | options, time.monotonic() + _JOIN_S
    while True:
        with suppress(FolderInUse, *[Taken] * ("WORLD_SIZE" in os.environ or get_world_size() > 1)):
            if not joins:
                return start_without_console(folder, defaults, None, resuming, own)
        try:
            return start_without_console(folder, {}, None, joining | {"join": label}, own)
        except RecordError:
            if time.monotonic() > deadline:
                raise
            joins = False
            time.sleep(0.02)


def _is_for_an_evaluation(folder: Path) -> bool:
    """Such a process leaves the folder free, for a training that may start again meanwhile."""
    command = training_facts(folder).get("command")
    return bool(command) and is_an_evaluation(command or ())


def _is_taken_soon(folder: Path) -> bool:
    """If the folder is rank 0's too, that must be the one to own it."""
    deadline = time.monotonic() + _RANK_0_WAIT_S
    while not (is_taken := is_held(folder) or is_owned(folder)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return is_taken


def _cells(row: Any) -> str:
    return "\t".join(" ".join(str(cell).split()) for cell in row)
