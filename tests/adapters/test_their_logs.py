"""Lightning's and Hugging Face's own logs, against the readers that their users have."""

import pandas as pd
import pytest

from writers import read_run, read_runs

pytestmark = [pytest.mark.trainers, pytest.mark.libraries]


def test_lightnings_table_reads_as_pandas_reads_it(tmp_path):
    from lightning.pytorch.loggers import CSVLogger

    for rate in (0.1, 0.2):
        logger = CSVLogger(tmp_path, flush_logs_every_n_steps=3)
        logger.log_hyperparams({"lr": rate})
        for step in range(10):
            logger.log_metrics({"loss": rate / (step + 1), "epoch": step // 5}, step)
            if step % 5 == 4:  # a new column, for which the file is written anew
                logger.log_metrics({'val, "acc"': step / 7, "epoch": step // 5}, step)
        logger.finalize("success")
    theirs = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    for name in ("loss", 'val, "acc"'):
        ours = read_run(logger.log_dir).scalars(name)[["step", "value"]]
        assert ours.values == pytest.approx(theirs[["step", name]].dropna().values)
    assert list(read_runs(tmp_path).table()["lr"]) == [0.1, 0.2]


def test_a_trainers_state_reads_as_the_trainer_loads_it(tmp_path):
    from transformers import TrainerState

    state = TrainerState(max_steps=30)
    for step in (10, 20):
        state.log_history += [
            {"loss": 1 / step, "step": step},
            {"eval_f1": step / 99, "step": step},
        ]
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        state.save_to_json(folder / "trainer_state.json")
    history = TrainerState.load_from_json(folder / "trainer_state.json").log_history
    (run,) = read_runs(tmp_path).values()
    assert run.scalars()[["name", "step", "value"]].values.tolist() == [
        [name, row["step"], value]
        for row in history
        for name, value in row.items()
        if name != "step"
    ]


@pytest.mark.parametrize("checkpoint", [None, 10])
def test_a_killed_trainers_events_go_on_after_its_checkpoint(tmp_path, checkpoint):
    from torch.utils.tensorboard import SummaryWriter
    from transformers import TrainerState, TrainingArguments
    from transformers.integrations import TensorBoardCallback

    arguments = TrainingArguments(str(tmp_path), learning_rate=0.25, report_to=[])
    callback = TensorBoardCallback(SummaryWriter(tmp_path / "runs/Dec26_10-00-00_host"))
    callback.on_train_begin(arguments, state := TrainerState(), None)
    for state.global_step in (10, 20):
        callback.on_log(arguments, state, None, {"loss": 2, "eval_f1": 0.5})
        if state.global_step == checkpoint:
            (folder := tmp_path / "checkpoint-10").mkdir()
            state.save_to_json(folder / "trainer_state.json")
    callback.on_train_end(arguments, state, None)
    (run,) = read_runs(tmp_path).values()
    assert run.scalars()[["name", "step"]].values.tolist() == [
        [name, step] for step in (10, 20) for name in ("loss", "eval_f1")
    ]
    assert run.path == tmp_path and run.config["learning_rate"] == 0.25
