"""A callback for Hugging Face's `Trainer`: ``Trainer(..., callbacks=[WritersCallback()])``."""

from typing import Any

from transformers import TrainerCallback

from writers.files import PathLike
from writers.integrations import reduced
from writers.run.run import Run

__all__ = ["WritersCallback"]


class WritersCallback(TrainerCallback):
    """Sends what Hugging Face's `Trainer` logs to this library's back ends::

        args = TrainingArguments("output/run", report_to=[])
        Trainer(model, args, train_dataset=data, callbacks=[WritersCallback()]).train()

    The names are those of the trainer's own integrations, such as ``train/loss`` and ``eval/loss``.
    Set ``report_to=[]``, or those integrations will log the same values again. Training from a
    checkpoint resumes the run in the folder, and training from the start moves that run aside.

    Args:
        log_dir: the run's folder. By default it is the trainer's ``output_dir``.
        run_options: `backends`, `period` and `cfg`, as for `open_run`.
    """

    def __init__(self, log_dir: PathLike | None = None, **run_options: Any) -> None:
        self._folder, self._options = log_dir, run_options
        self._run: Run | None = None
        self._last_points: dict[str, Any] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Open the run on the main process. At step 0, put the training arguments as hparams."""
        self._close()  # the trainer tells no callback of an exception
        if state.is_world_process_zero:
            self._run = reduced.start_run(
                self._folder or args.output_dir, state.global_step, self._options
            )
            if state.global_step == 0:
                self._run.storage.put_hparams(args.to_dict())  # which hides tokens

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        """Put `logs` at the trainer's global step, unsmoothed. Strings are put as text.

        Outside training, as in a later ``trainer.evaluate()``, they are added to the folder's run.
        """
        if not state.is_world_process_zero:
            return
        run = self._run or reduced.start_run(self._folder or args.output_dir, None, self._options)
        metrics = {_name(key): value for key, value in (logs or {}).items()}
        reduced.reach(run, state.global_step)
        reduced.put_metrics(run, metrics, state.global_step, self._last_points if self._run else {})
        if run is not self._run:  # an evaluation outside training
            run.close()
        self.on_step_end(args, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Write if a period has ended, and flush if the trainer is about to save a checkpoint.

        The trainer has no event just before a save, so this also runs after a log and at the end
        of an epoch.
        """
        if self._run:
            reduced.reach(self._run, state.global_step)
        if self._run and control.should_save:
            reduced.before_checkpoint(self._run)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """With ``save_strategy="best"``, flush: the trainer decides only later whether to save."""
        if self._run and args.save_strategy == "best":  # decided only after this event
            reduced.before_checkpoint(self._run)

    on_epoch_end = on_step_end

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Write what is left and close the run."""
        self._close()

    def _close(self) -> None:
        if self._run:
            self._run.close()
            self._run, self._last_points = None, {}


def _name(key: str) -> str:
    group, _, rest = key.partition("_")
    return f"{group}/{rest}" if group in ("eval", "test") and rest else f"train/{key}"
