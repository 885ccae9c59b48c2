"""A callback for Hugging Face's `Trainer`: ``Trainer(..., callbacks=[WritersCallback()])``."""

from itertools import count
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.integrations import INTEGRATION_TO_CALLBACK

from writers.adapters.reduced import TrainersRun
from writers.bucket.opening import restored
from writers.files import PathLike
from writers.record.layout import has_our_run
from writers.urls import local_path


class WritersCallback(TrainerCallback):
    """Sends what Hugging Face's `Trainer` logs to this library's back ends::

        import writers.integrations.transformers

        args = TrainingArguments("output/run", report_to="writers")
        Trainer(model, args, train_dataset=data).train()

    To give it arguments, pass it among the trainer's `callbacks`, and set ``report_to=[]``.
    The names are those of the trainer's own integrations, such as ``train/loss`` and ``eval/loss``.
    Training from a checkpoint resumes the run in the folder, and training from the start moves that
    run aside. Each trial of a hyperparameter search is a run in a sub-folder.

    Args:
        log_dir: the run's folder. By default it is the trainer's ``output_dir`` or, with
            ``push_to_hub``, ``_logs`` in there, which isn't uploaded.
        run_options: `backends`, `period` and `cfg`, as for `open_run`.
    """

    def __init__(self, log_dir: PathLike | None = None, **run_options: Any) -> None:
        self._folder, self._run = log_dir, TrainersRun(log_dir or "", run_options)
        self._trial = ""  # its sub-folder, which an evaluation after the training goes to as well

    def on_train_begin(
        self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any
    ) -> None:
        """Open the run on the main process, with the arguments and the model's config."""
        if self._run.is_training:  # the trainer tells no callback of an exception
            self._run.close(failed=True)
        if state.is_world_process_zero:
            self._trial = _trial(self._root(args), state) if state.is_hyper_param_search else ""
            self._prepare(args).begin_training(state.global_step)
            self._is_training(True)
            self._run.watch(model, shift=1)
            config = getattr(model, "config", None) or {}
            config = config.to_dict() if hasattr(config, "to_dict") else config
            config = config if isinstance(config, dict) else {}
            self._run.add_hparams(config | args.to_dict() | (state.trial_params or {}))

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        """Put `logs` at the trainer's global step, unsmoothed. Strings are put as text.

        Outside training, as in ``trainer.evaluate()``, they are added to the folder's run.
        """
        if state.is_world_process_zero:
            run = self._prepare(args)
            run.open()
            run.reach(state.global_step)
            run.put_metrics({_name(k): v for k, v in (logs or {}).items()}, state.global_step)
            self.on_step_end(args, state, control) if run.is_training else run.close()

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        """Put the metrics of ``trainer.predict()``, which the trainer doesn't log."""
        self.on_log(args, state, control, metrics)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Write if a period has ended, and flush if the trainer is about to save a checkpoint.

        The trainer has no event just before a save, so this also runs after a log and at the end
        of an epoch.
        """
        self._run.reach(state.global_step)
        if control.should_save:
            self._run.before_checkpoint()

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """With ``save_strategy="best"``, flush: the trainer decides only later whether to save."""
        if args.save_strategy == "best":
            self._run.before_checkpoint()

    on_epoch_end = on_step_end

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Write what is left and close the run."""
        self._is_training(False)
        self._run.close()

    def _is_training(self, value: bool) -> None:
        """A script may catch the trainer's exception, and end as if all were well."""
        if run := self._run.run:
            run.is_in_mid_work = value

    def _root(self, args: Any) -> Path:
        folder = local_path(self._folder or args.output_dir)
        is_hidden = not self._folder and args.push_to_hub and not has_our_run(folder)
        return folder / "_logs" if is_hidden else folder

    def _prepare(self, args: Any) -> TrainersRun:
        if self._run.run is None:
            self._run.folder = self._root(args) / self._trial
            name = " ".join(filter(None, [args.run_name, self._trial]))
            self._run.wandb = {"name": name} if name else {}
        return self._run


INTEGRATION_TO_CALLBACK["writers"] = WritersCallback


def _trial(root: Path, state: Any) -> str:
    """The trainer's name for it, or the first that is free. One that is resumed takes the last."""
    named = (state.trial_name or "").replace("/", "_")

    def name(number: int) -> str:
        return f"{named or 'run'}-{number}" if number or not named else named

    free = next(number for number in count() if not has_our_run(restored(root / name(number))))
    return name(max(free - bool(state.global_step), 0))


def _name(key: str) -> str:
    group, _, rest = key.partition("_")
    return f"{group}/{rest}" if group in ("eval", "test") and rest else f"train/{key}"
