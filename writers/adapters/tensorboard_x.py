"""tensorboardX's `SummaryWriter` under `writers.patch`: where it differs from torch's."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorboardX

from writers.adapters import summary_writer
from writers.adapters.base import arrange


def _clean(tag: str) -> str:
    return re.sub(r"[^-/\w.]", "_", tag).lstrip("/")


class SummaryWriter(summary_writer.SummaryWriter, tensorboardX.SummaryWriter):
    def __init__(
        self,
        logdir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        log_dir: Any = None,
        comet_config: Any = None,
        **_: Any,
    ) -> None:
        others = comment, purge_step, max_queue, flush_secs, filename_suffix
        summary_writer.SummaryWriter.__init__(self, log_dir or logdir, *others)
        self.logdir, self.scalar_dict = self.log_dir, dict[str, list[Any]]()
        self._usual: tuple[Any, Any] = None, None

    @contextmanager
    def use_metadata(self, *, global_step: Any = None, walltime: Any = None) -> Iterator[Any]:
        self._usual = global_step, walltime
        try:
            yield self
        finally:
            self._usual = None, None

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        super().add_scalar(_clean(tag), scalar_value, *self._place(global_step, walltime))

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: Any = None,
    ) -> None:
        step, when = self._place(global_step, walltime)
        super().add_scalars(_clean(main_tag), tag_scalar_dict, step, when)
        for key, value in tag_scalar_dict.items():  # for `export_scalars_to_json`
            rows = self.scalar_dict.setdefault(f"{self.logdir}/{main_tag}/{key}", [])
            rows.append([when or time.time(), step, float(value)])

    def add_hparams(  # type: ignore[override]
        self, hparam_dict: Any, metric_dict: Any, name: str | None = None, global_step: Any = None
    ) -> None:
        super().add_hparams(hparam_dict, metric_dict, None, name, global_step)

    def add_image_with_boxes(  # type: ignore[override]
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: Any = None,
        dataformats: str = "CHW",
        labels: Any = None,
        rescale: float = 1,
    ) -> None:
        others = global_step, walltime, rescale, dataformats, labels
        super().add_image_with_boxes(tag, img_tensor, box_tensor, *others)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: Any = None,
        dataformats: str = "NTCHW",
    ) -> None:
        super().add_video(
            tag, arrange(vid_tensor, dataformats, "NTCHW"), global_step, fps, walltime
        )

    def _put(self, kind: Any, tag: str, step: Any, walltime: Any, *arguments: Any) -> None:
        super()._put(kind, _clean(tag), *self._place(step, walltime), *arguments)

    def _place(self, step: Any, walltime: Any) -> tuple[Any, Any]:
        return self._usual[0] if step is None else step, walltime or self._usual[1]
