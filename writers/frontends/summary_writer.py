"""`SummaryWriter`: torch's class, on a run of this library."""

import os
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from writers.backends.wandb.session import syncs_tensorboard
from writers.config.forms import as_mapping
from writers.config.open_run import start_without_console
from writers.config.run_storage import RunStorage, closes_by_itself, go_to, open_in
from writers.events.buffer import Place, placed
from writers.events.media import computed
from writers.events.media.pixels import height_and_width
from writers.events.snapshots import MAX_EVENT_MB, is_tensor, numeric, size_of
from writers.events.storage import check_step, pin, put_at_its_place, put_content, show_as_it_is
from writers.files import PathLike, is_url
from writers.frontends import like_torch
from writers.frontends.base import arrange, check_wall_time, close_figures
from writers.frontends.checkpoints import flush_before_saves
from writers.locks import Lock, in_forked_children
from writers.notices import Notices
from writers.process import get_rank
from writers.run.run import Run

_FLUSH_TIMEOUT_S = 60

_shared: dict[str, RunStorage] = {}  # by folder
_users: Counter[str] = Counter()
_lock, _notices = Lock(), Notices()
in_forked_children(_shared.clear)
in_forked_children(_users.clear)


class SummaryWriter:
    """Takes the place of `torch.utils.tensorboard.SummaryWriter`, with the same methods::

        writer = SummaryWriter("runs/a")
        writer.add_scalar("loss", loss, step)
        writer.close()

    TensorBoard shows what it would for torch's, but the work is done in the background, and the
    run has a record. On a folder that has a run it goes on with that: a tag that is logged again
    from some step on replaces what that had from there. It shares a run that is already open
    in that folder, in this process.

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
        self._set_up(log_dir or os.path.join("runs", name))
        self.purge_step, self.filename_suffix = purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self._options = run_options
        self._storage()

    def _set_up(self, log_dir: PathLike, host: Callable[[], RunStorage] | None = None) -> None:
        self.log_dir, self._host = log_dir, host
        self.default_bins = list(like_torch.tensorflow_bins())
        self._open: RunStorage | None = None
        self._is_guest = host is not None  # in a run that other code has opened, and will close
        self._key = str(log_dir if is_url(log_dir) else Path(log_dir).expanduser().resolve())
        self._is_unheard = get_rank() != 0
        like_torch.torchs_summaries()

    def get_logdir(self) -> PathLike:
        """The folder that it writes to."""
        return self.log_dir

    @property
    def file_writer(self) -> Any:
        """For subclasses that make summaries of their own, and call its ``add_summary``."""
        return SimpleNamespace(
            add_summary=lambda summary, global_step=None, walltime=None: self._add_summary(
                summary, global_step, walltime
            ),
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
        step, name = self._go_to(storage, global_step), show_as_it_is(storage, tag)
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
            self.add_scalar(name, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log hyperparameters and their results, as a sub-run that is named by the time."""
        from torch.utils.tensorboard.summary import hparams

        summaries = hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        run_name = os.path.relpath(os.path.join(self._key, run_name or str(time.time())), self._key)
        for summary in summaries:
            self._add_summary(summary, global_step, sub_run=run_name)
        for key, value in metric_dict.items():
            self.add_scalar(self._in_sub_run(run_name, key), value, global_step)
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
        if size_of(numeric(values)) <= MAX_EVENT_MB << 20:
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

    # What only TensorBoard can show. These are made at the call, by torch.

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Trace the model with this input, for the Graphs tab."""
        from torch.utils.tensorboard.writer import graph

        definition, statistics = graph(model, input_to_model, verbose, use_strict_trace)
        self._add_event("graph", 0, None, graph_def=definition.SerializeToString())
        metadata = {"tag": "step1", "run_metadata": statistics.SerializeToString()}
        self._add_event("graph/step1", 0, None, tagged_run_metadata=metadata)

    def add_onnx_graph(self, prototxt: str) -> None:
        """Show the graph of an ONNX file. It needs the package onnx."""
        from torch.utils.tensorboard.writer import load_onnx_graph

        self._add_event("graph", 0, None, graph_def=load_onnx_graph(prototxt).SerializeToString())

    def add_tensor(
        self, tag: str, tensor: Any, global_step: int | None = None, walltime: float | None = None
    ) -> None:
        """Store a whole tensor in the event file."""
        from torch.utils.tensorboard.summary import tensor_proto

        self._add_summary(tensor_proto(tag, tensor), global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: dict[str, Any] | None = None,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log B x N x 3 vertices as meshes or point clouds."""
        from torch.utils.tensorboard.summary import mesh

        self._add_summary(mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def add_custom_scalars(self, layout: dict[str, Any]) -> None:
        """Lay out the Custom Scalars tab: ``{category: {title: ["Multiline", tags]}}``."""
        from torch.utils.tensorboard.summary import custom_scalars

        self._add_summary(custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` for one chart of several tags."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: list[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """`add_custom_scalars` for one chart of a value, its lower bound and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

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
            _users[self._key] -= is_last
            if is_last := is_last and not _users[self._key]:
                del _shared[self._key]
        if storage is not None:
            storage.close() if is_last else Run.of(storage).write_everything()

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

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
                if self._key not in _shared or Run.of(_shared[self._key]).is_closed:
                    _shared[self._key], _users[self._key] = self._start(), 0
                    self.purge_step = None
                _users[self._key] += 1
                self._open = _shared[self._key]
        return self._open

    def _start(self) -> RunStorage:
        folder, names = self._key, ["tensorboard", "record"]
        if syncs_tensorboard() and sys.modules["wandb"].run is not None:
            names.append("wandb")
        defaults: dict[str, Any] = {"WRITERS.BACKENDS": names, "WRITERS.WANDB.RULES": []}
        if is_url(folder):
            defaults["WRITERS.TENSORBOARD.URL"], folder = folder, tempfile.mkdtemp("-writers")
        options = {"purge_step": self.purge_step, "filename_suffix": self.filename_suffix}
        own = {"tensorboard": options | {"like_torch": True}}
        storage = start_without_console(
            folder, defaults, None, {"resume": True} | self._options, own
        )
        closes_by_itself(storage)
        flush_before_saves(Run.of(storage))
        return storage

    def _go_to(self, storage: RunStorage, step: Any) -> int:
        if self._is_unheard:
            _notices.warn_once("rank", "A SummaryWriter logs nothing on ranks other than 0.")
        step = 0 if step is None else step
        return check_step(step) if self._is_guest else go_to(storage, step)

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
        self, summary: Any, step: Any = None, walltime: Any = None, sub_run: str | None = None
    ) -> None:
        for value in summary.value:
            name = self._in_sub_run(sub_run, value.tag) if sub_run else value.tag
            self._add_event(name, step, walltime, summary={"value": [value]})

    def _add_event(self, name: str, step: Any, walltime: Any, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        data = Event(**fields).SerializeToString()
        self._put(computed.TENSORBOARD, name, step, walltime, lambda: (data, {}))


def guest_in(log_dir: PathLike, host: Callable[[], RunStorage]) -> SummaryWriter:
    """A writer on the run that `host` gives. It asks for that only when it has something to put."""
    writer = object.__new__(SummaryWriter)
    writer._set_up(log_dir, host)
    return writer


def _cells(row: Any) -> str:
    return "\t".join(" ".join(str(cell).split()) for cell in row)
