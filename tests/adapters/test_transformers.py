import inspect

import pytest
import torch
import transformers

from tests.support.readers import read_json, read_tensorboard, read_wandb, wandb_runs
from tests.support.versions import needs
from writers import read_run, read_runs
from writers.integrations.transformers import WritersCallback
from writers.run import exits

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.libraries,
    pytest.mark.usefixtures("asks_for_wandb"),
]

DATA = [{"x": torch.ones(1), "labels": torch.zeros(1)}] * 8


class Model(torch.nn.Module):
    def __init__(self, attempt):
        super().__init__()
        self.attempt, self.layer = attempt, torch.nn.Linear(1, 1)

    def forward(self, x, labels):
        return {"loss": self.layer(x).sum() * 0 + self.attempt}


class Crash(transformers.TrainerCallback):
    def on_save(self, args, state, control, **kwargs):
        assert read_run(args.output_dir).scalars("eval/loss").step.max() == state.global_step

    def on_step_begin(self, args, state, control, model, **kwargs):
        if state.global_step == 17 and model.attempt == 1:
            raise ZeroDivisionError


def make_arguments(folder, **options):
    options |= {"max_steps": 20, "logging_steps": 2, "eval_steps": 5, "save_steps": 10}
    known = inspect.signature(transformers.TrainingArguments).parameters
    options["eval_strategy" if "eval_strategy" in known else "evaluation_strategy"] = "steps"
    options["use_cpu" if "use_cpu" in known else "no_cuda"] = True
    return transformers.TrainingArguments(str(folder), report_to=[], disable_tqdm=True, **options)


def test_a_crash_a_resume_and_an_evaluation_make_one_history(tmp_path):
    args = make_arguments(tmp_path)
    cfg = {"WRITERS": {"MONITORS": {"NORM_PERIOD": 2}}}
    callbacks = [WritersCallback(backends=["json", "tensorboard", "record"], cfg=cfg), Crash()]

    def make_trainer(attempt):
        return transformers.Trainer(Model(attempt), args, None, DATA, DATA, callbacks=callbacks)

    with pytest.raises(ZeroDivisionError):
        make_trainer(1).train()
    trainer = make_trainer(2)
    trainer.train(resume_from_checkpoint=True)
    trainer.evaluate(metric_key_prefix="test")
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path)):
        assert shown.series("train/loss") == [(step, 1 + (step > 10)) for step in range(2, 21, 2)]
        assert shown.series("eval/loss") == [(5, 1), (10, 1), (15, 2), (20, 2)]
        assert shown.steps("norm/gradient") == shown.steps("train/loss")
        assert shown.series("test/loss") == [(20, 2)]
    assert list(read_run(tmp_path).media().kind) == ["hparams"]


def test_a_baseline_training_and_a_prediction_are_one_named_run(tmp_path):
    model, args = Model(2), make_arguments(tmp_path, run_name="first try")
    model.config = transformers.PretrainedConfig(width=7)
    trainer = transformers.Trainer(model, args, None, DATA, DATA, callbacks=[WritersCallback()])
    trainer.evaluate()
    trainer.train()
    trainer.predict(DATA)
    for shown in (read_json(tmp_path), read_tensorboard(tmp_path), read_wandb(tmp_path)):
        assert shown.steps("eval/loss") == [0, 5, 10, 15, 20]
        assert shown.series("test/loss") == [(20, 2)]
    runs = wandb_runs(tmp_path)
    assert len({(run.info.run_id, run.info.display_name) for run in runs}) == 1
    assert runs[0].info.display_name == "first try" and not (tmp_path / "previous").exists()
    assert {"width": 7, "max_steps": 20}.items() <= runs[1].config.items()


@needs("transformers", "4.32", "folders that it keeps back")
def test_push_to_hub_would_upload_none_of_the_logs(tmp_path):
    from huggingface_hub.utils import filter_repo_objects

    args = make_arguments(tmp_path)
    trainer = transformers.Trainer(Model(2), args, None, DATA, DATA, callbacks=[WritersCallback()])
    trainer.args.push_to_hub = True  # only now, or the trainer would make a repository
    trainer.evaluate()
    assert '"_*"' in inspect.getsource(transformers.Trainer.push_to_hub)
    files = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
    assert files and not list(filter_repo_objects(files, ignore_patterns=["_*"]))
    assert read_json(tmp_path / "_logs").steps("eval/loss") == [0]


def test_report_to_names_it_and_each_trial_of_a_search_is_a_run(tmp_path):
    args = make_arguments(tmp_path)
    args.report_to = ["writers"]
    trainer = transformers.Trainer(None, args, None, DATA, DATA, model_init=lambda: Model(0))
    space = lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.1, 1)}  # noqa: E731
    best = trainer.hyperparameter_search(space, n_trials=3, backend="optuna")
    runs = read_runs(tmp_path)
    assert sorted(runs) == ["run-0", "run-1", "run-2"]
    assert len({run.config["learning_rate"] for run in runs.values()}) == 3
    assert (
        runs[f"run-{best.run_id}"].config["learning_rate"] == best.hyperparameters["learning_rate"]
    )
    assert [len(run.scalars("train/loss")) for run in runs.values()] == [10] * 3


def test_a_crash_that_the_script_catches_fails_the_run(tmp_path):
    callbacks = [WritersCallback(backends=["record"]), Crash()]
    args = make_arguments(tmp_path)
    with pytest.raises(ZeroDivisionError):
        transformers.Trainer(Model(1), args, None, DATA, DATA, callbacks=callbacks).train()
    exits.close_everything()
    assert read_run(tmp_path).status == "failed"


def test_a_run_at_a_url(tmp_path, monkeypatch):
    url, args = f"file://{tmp_path}/bucket", make_arguments(tmp_path / "out")
    for attempt, checkpoint in [(1, None), (2, str(tmp_path / "out/checkpoint-10"))]:
        monkeypatch.setenv("WRITERS_CACHE", str(tmp_path / f"machine{attempt}"))
        callbacks = [WritersCallback(url, backends=["json"])]
        trainer = transformers.Trainer(Model(attempt), args, None, DATA, DATA, callbacks=callbacks)
        trainer.train(resume_from_checkpoint=checkpoint)
    assert list(read_run(url).scalars("train/loss").value) == [1] * 5 + [2] * 5
    assert read_json(tmp_path / "bucket").steps("train/loss") == list(range(2, 21, 2))
