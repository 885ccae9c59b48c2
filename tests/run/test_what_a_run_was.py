"""Any config, stored once and shown everywhere; and how each attempt began and ended."""

import dataclasses
import enum
import signal
import subprocess
import threading
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
from yacs.config import CfgNode

from tests.support.processes import run_code, start_code, wait_until
from tests.support.readers import mlflow_run, mlflow_store, read_hparams, wandb_runs
from tests.support.stored_runs import FIXTURES
from writers import open_run, read_run
from writers.cli.main import main


@dataclasses.dataclass
class Optimizer:
    lr: float = 0.1


@dataclasses.dataclass
class Config:
    name: str = "a"
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)


PLAIN = {"name": "a", "optimizer": {"lr": 0.1}}


def omegaconf(data):
    from omegaconf import OmegaConf

    return OmegaConf.create(data)


def users(config):
    return {k: v for k, v in config.items() if k not in ("WRITERS", "WANDB", "OUTPUT_DIR")}


FORMS = {
    "mapping": lambda: PLAIN,
    "Namespace": lambda: Namespace(name="a", optimizer=Namespace(lr=np.float64(0.1))),
    "dataclass": Config,
    "OmegaConf": lambda: omegaconf(PLAIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_config_and_hparams_reach_every_back_end(tmp_path, monkeypatch, form, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_store())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "tests")
    with open_run(tmp_path, ["tensorboard", "wandb", "mlflow", "record"], cfg=FORMS[form]()) as run:
        run.put_hparams({"optimizer": {"momentum": 0.5}})
        run.log({"x": 1})
    flat = {"name": "a", "optimizer.lr": 0.1, "optimizer.momentum": 0.5}
    assert users(read_run(tmp_path).config) == PLAIN | {"optimizer": {"lr": 0.1, "momentum": 0.5}}
    assert wandb_runs(tmp_path)[0].config == PLAIN | {"optimizer.momentum": 0.5}
    assert mlflow_run(tmp_path)[1].data.params == {key: str(each) for key, each in flat.items()}
    assert read_hparams(tmp_path) == flat
    main(["show", str(tmp_path)])
    assert ["optimizer.lr", "0.1"] in [line.split() for line in capsys.readouterr().out.split("\n")]


def test_a_yacs_config_keeps_its_choice_of_sections(tmp_path):
    cfg = CfgNode({"SOLVER": {"LR": 0.1}, "DATASETS": {"TRAIN": "a"}})
    with open_run(tmp_path, ["wandb", "record"], cfg=cfg) as run:
        run.log({"x": 1})
    assert wandb_runs(tmp_path)[0].config == {"solver": {"LR": 0.1}}
    assert users(read_run(tmp_path).config) == cfg


@pytest.mark.parametrize(
    ("cfg", "has_wandb"),
    [
        ({"wandb": False}, False),
        ({"wandb": {"enabled": False, "project": "p"}}, False),
        ({"wandb": {"enabled": True, "project": "p", "log_every": 5}}, True),
        ({"wandb": True, "writers": 4}, True),
        ({"wandb": {"project": "???"}, "data": "???", "path": "${data}/x"}, True),
        ({"output_dir": "elsewhere", "lr": np.float64(0.5), "sizes": np.arange(2)}, True),
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [dict, omegaconf])
def test_keys_that_are_not_ours_are_stored_as_they_are(tmp_path, cfg, has_wandb, form):
    plain = {key: each.tolist() if hasattr(each, "tolist") else each for key, each in cfg.items()}
    with open_run(tmp_path, ["wandb", "record"], cfg=cfg if form is dict else form(plain)) as run:
        run.log({"x": 1})
    assert repr(users(read_run(tmp_path).config)) == repr(plain)
    assert bool(wandb_runs(tmp_path)) == has_wandb


def test_other_objects_become_text_and_a_wrong_config_is_refused(tmp_path):
    cfg = {"path": Path("a/b"), "mode": enum.Enum("Mode", "FAST").FAST, "sizes": (1, 2), "of": int}
    with open_run(tmp_path, ["record"], cfg=cfg):
        pass
    expected = {"path": "a/b", "mode": "FAST", "sizes": [1, 2], "of": "builtins.int"}
    assert users(read_run(tmp_path).config) == expected
    with pytest.raises(TypeError, match="the config must be a mapping"):
        open_run(tmp_path, cfg="config.yaml")


def test_each_attempt_keeps_its_config_and_a_resume_with_none_keeps_the_last(tmp_path):
    for cfg in ({"lr": 1}, {"lr": 2}, None):
        with open_run(tmp_path, ["tensorboard", "record"], cfg=cfg, resume=True) as run:
            run.log({"x": 1})
    assert [each["lr"] for each in read_run(tmp_path).attempts.config] == [1, 2, 2]
    assert read_run(tmp_path).config["lr"] == read_hparams(tmp_path)["lr"] == 2


def test_show_tells_runs_apart_by_their_hparams(tmp_path, capsys):
    for name, lr in [("a", 0.1), ("b", 0.01)]:
        with open_run(tmp_path / name, ["record"]) as run:
            run.put_hparams({"lr": lr})
            run.log({"loss": 1})
        (tmp_path / f"old_{name}").mkdir()
        (tmp_path / f"old_{name}/metrics.json").write_text('{"iteration": 1, "loss": 1}\n')

    def last_line(*names):
        main(["show", *(str(tmp_path / name) for name in names)])
        return capsys.readouterr().out.strip().splitlines()[-1].split()

    assert last_line("a", "b") == ["lr", "0.1", "0.01"]
    assert last_line("a", "old_b") == ["lr", "0.1", "unknown"]
    assert last_line("old_a", "old_b") == ["The", "configs", "are", "unknown."]


SCRIPT = """
    import signal, sys, time, writers
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run = writers.open_run("run", ["record"], resume=True)
    run.log({"x": 1})
    run.flush()
    print("ready", flush=True)
    exec(sys.argv[1])
"""


def test_each_attempt_says_how_it_ended(tmp_path):
    def start(then):
        return start_code(SCRIPT, then, cwd=tmp_path)

    start("1 / 0").finish(1)
    assert read_run(tmp_path / "run").status == "failed"
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        job = start("time.sleep(99)")
        wait_until(lambda job=job: "ready" in job.output)
        assert read_run(tmp_path / "run").status == "running"
        job.process.send_signal(number)
        job.finish(-number)
        assert read_run(tmp_path / "run").status in ("stopped", "killed")
    start("with run: sys.exit(3)").finish(3)
    start("sys.exit(0)").finish()
    attempts = read_run(tmp_path / "run").attempts
    assert list(attempts.status) == ["failed", "stopped", "killed", "stopped", "failed", "finished"]
    assert "ZeroDivisionError" in attempts.traceback[0] and attempts.signal[1] == "SIGTERM"
    assert (attempts.started <= attempts.ended).all()


def test_an_attempt_says_what_made_it(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    (tmp_path / "model.py").write_text("")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "a")
    run_code(SCRIPT, "", "--api-key", "sesame", cwd=tmp_path)
    (tmp_path / "model.py").write_text("changed")
    run_code(SCRIPT, "", cwd=tmp_path)
    attempts = read_run(tmp_path / "run").attempts
    assert list(attempts.commit) == [git("rev-parse", "HEAD")] * 2
    assert list(attempts.dirty) == [False, True] and attempts.folder[0] == str(tmp_path)
    assert attempts.command[0].endswith("--api-key '***'") and "numpy" in attempts.versions[0]


def test_a_slow_git_holds_up_neither_the_start_nor_a_flush(tmp_path, monkeypatch):
    answers = threading.Event()
    silent = subprocess.CompletedProcess("git", 1, b"")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answers.wait() and silent)
    with open_run(tmp_path, ["record"]) as run:
        run.log({"x": 1})
        assert run.flush(20)
        answers.set()


def test_a_run_that_does_not_say_is_unknown(tmp_path):
    (tmp_path / "metrics.json").write_text('{"iteration": 1, "loss": 1}\n')
    assert read_run(tmp_path).status == "unknown" and read_run(tmp_path).attempts.empty
    older = read_run(FIXTURES / "run-v1").attempts
    assert list(older.status) == ["unknown"] * 2 and list(older.start_iter) == [0, 20]


def test_dashboards_get_no_secret(tmp_path):
    cfg = {"hf_token": "sesame", "db": {"url": "db://me:sesame@host"}, "pad_token": "<pad>"}
    with open_run(tmp_path, ["tensorboard", "wandb", "record"], cfg=cfg) as run:
        run.log({"x": 1})
    (board,), (offline,) = tmp_path.glob("events.*hparams"), wandb_runs(tmp_path)
    (log,) = offline.files.parent.glob("*.wandb")
    for path in (board, log):
        assert b"sesame" not in path.read_bytes() and b"<pad>" in path.read_bytes()
    assert read_run(tmp_path).config["hf_token"] == "***"


def test_a_resumes_config_wins_over_earlier_hparams(tmp_path):
    with open_run(tmp_path, ["record"], cfg={"lr": 1, "size": 1}) as run:
        run.put_hparams({"lr": 5, "size": 5})
    with open_run(tmp_path, ["record"], cfg={"lr": 2, "size": 1}, resume=True) as run:
        run.log({"x": 1})
    assert {"lr": 2, "size": 5}.items() <= read_run(tmp_path).config.items()
