"""`WritersMixin`."""

from typing import TYPE_CHECKING, Any

from detectron2.engine import DefaultTrainer
from detectron2.engine import hooks as their_hooks

from writers.config.folders import localise
from writers.detectron2.trainer.attachment import Attachment, TrainersWriters, attachment_of
from writers.detectron2.trainer.doubles import without_doubles
from writers.detectron2.trainer.errors.switch import analysing_errors
from writers.detectron2.trainer.forms import build_writers, read_settings, settings_of
from writers.notices import logger
from writers.process import get_rank
from writers.urls import as_url

if TYPE_CHECKING:
    from detectron2.engine import DefaultTrainer as _Trainer
else:
    _Trainer = object


class WritersMixin(_Trainer):
    """Makes detectron2's `DefaultTrainer` use this library's storage and writers::

        class Trainer(WritersMixin, DefaultTrainer):  # the mixin comes first
            pass

        add_writers_config(cfg)
        Trainer(cfg).train()

    detectron2's models, hooks and hand-written writers put into that storage and read from it as
    before. The writers come from ``cfg.WRITERS``. A start at iteration 0 moves an earlier run in
    ``OUTPUT_DIR`` aside. That may be a URL.
    """

    def __init__(self, cfg: Any, *arguments: Any, **options: Any) -> None:
        if as_url(cfg.OUTPUT_DIR):
            localise(cfg := cfg.clone(), resuming=False)
        super().__init__(cfg, *arguments, **options)

    def resume_or_load(self, resume: bool = True) -> None:
        """detectron2's, once a run in a bucket has had its last checkpoint fetched."""
        localise(self.cfg, resume)
        super().resume_or_load(resume)

    def build_writers(self) -> list[Any]:
        """The writers that ``cfg.WRITERS`` names. Override this to add your own::

            def build_writers(self):
                return [*super().build_writers(), MyWriter()]

        It is called when training starts, once it is known whether this is a resume. If a base
        class has writers of its own, those that don't double ours are kept.
        """
        ours, inherited = build_writers(self.cfg), super().build_writers
        if getattr(inherited, "__func__", None) is DefaultTrainer.build_writers:
            return ours
        return [*ours, *without_doubles(inherited(), ours, True)]

    def build_hooks(self) -> list[Any]:
        """detectron2's hooks, with our hook for the writers in place of its own.

        The config is checked here, so a mistake in it raises as the trainer is made.
        """
        Attachment(self, self.cfg, self._all_writers)
        # DefaultTrainer would build the writers now, before it is known whether this is a resume.
        self.build_writers = list  # type: ignore[method-assign]
        try:
            hooks = super().build_hooks()
        finally:
            del self.build_writers
        return [
            TrainersWriters(read_settings(self.cfg).period)
            if type(hook) is their_hooks.PeriodicWriter and not hook._writers
            else hook
            for hook in hooks
        ]

    @classmethod
    def test(cls, cfg: Any, *arguments: Any, **options: Any) -> Any:
        """detectron2's evaluation, with ``WRITERS.MONITORS.ERRORS`` also outside training."""
        with analysing_errors(read_settings(cfg)):
            return super().test(cfg, *arguments, **options)

    def _all_writers(self) -> list[Any]:
        if get_rank() != 0:  # as under DefaultTrainer
            return []
        writers = self.build_writers()
        if not settings_of(writers) and read_settings(self.cfg).backends:
            logger.warning(
                f"{type(self).__name__}.build_writers leaves out super().build_writers(), so "
                "WRITERS.BACKENDS and the back ends' settings have no effect."
            )
        return writers

    def before_train(self) -> None:
        """Enter this library's storage and build the writers and monitors, then call the hooks."""
        attachment = attachment_of(self) or Attachment(self, self.cfg, self._all_writers)
        attachment.cfg = self.cfg
        attachment.before_train(super().before_train)

    def after_step(self) -> None:
        """Call the hooks, then raise `FloatingPointError` if a non-finite loss has been seen.

        A loss on a GPU is seen only after the next write. The last step waits for every loss.
        """
        attachment_of(self).after_step(super().after_step)

    def after_train(self) -> None:
        """Call the hooks, then close the writers, which so get whatever the hooks put."""
        if attachment := attachment_of(self):
            attachment.after_train(super().after_train)
