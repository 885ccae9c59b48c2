import inspect

import pytest
import torch
import transformers

from tests.support.readers import read_json, read_tensorboard
from writers import read_run
from writers.integrations.transformers import WritersCallback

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


def test_a_crash_a_resume_and_an_evaluation_make_one_history(tmp_path):
    steps = {"max_steps": 20, "logging_steps": 2, "eval_steps": 5, "save_steps": 10}
    known = inspect.signature(transformers.TrainingArguments).parameters
    steps["eval_strategy" if "eval_strategy" in known else "evaluation_strategy"] = "steps"
    steps["use_cpu" if "use_cpu" in known else "no_cuda"] = True
    args = transformers.TrainingArguments(str(tmp_path), report_to=[], disable_tqdm=True, **steps)
    callbacks = [WritersCallback(backends=["json", "tensorboard", "record"]), Crash()]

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
        assert shown.series("test/loss") == [(20, 2)]
    assert list(read_run(tmp_path).media().kind) == ["hparams"]
