"""Each way in, at a URL, and then again from an empty disk."""

import signal
import sys
from pathlib import Path

import pytest
from fvcore.common.checkpoint import Checkpointer

from tests.support.buckets import points, train
from tests.support.commands import writers
from tests.support.processes import Python, run_python, run_ranks, wait_until
from tests.support.readers import read_json, read_tensorboard, read_wandb
from tests.support.training import make_trainer
from writers import build_writers, engine, local_folder, read_run, read_runs
from writers.frontends import SummaryWriter

pytestmark = pytest.mark.services


def test_summary_writer(bucket, machine):
    for start, stop in [(0, 30), (20, 40)]:
        machine()
        with SummaryWriter(bucket.url) as writer:
            for step, x in points(start, stop):
                writer.add_scalar("x", x, step)
                writer.add_scalars("pair", {"a": x}, step)
            writer.flush()
            assert read_tensorboard(bucket.copy()).series("x")[-1] == (stop - 1, start)
            assert writer.log_dir == bucket.url
    expected, copy = points(0, 20) + points(20, 40), bucket.copy()
    assert bucket.recorded() == read_tensorboard(copy).series("x") == expected
    assert read_tensorboard(copy / "pair_a").series("pair") == expected
    assert list(read_runs(bucket.root)) == ["run"]


def fit(url, folder, stop):
    trainer = make_trainer()
    saver = Checkpointer(trainer.model, folder, trainer=trainer)
    start = saver.resume_or_load("").get("iteration", -1) + 1
    cfg = {"OUTPUT_DIR": url, "WRITERS": {"BACKENDS": ["json"], "PERIOD": 5}}
    trainer.register_hooks(
        [
            engine.EvalHook(10, lambda: {"AP": -abs(trainer.iter - 19)}),
            engine.BestCheckpointer(10, saver, "AP"),
            engine.PeriodicCheckpointer(saver, 10),
            engine.PeriodicWriter(build_writers(cfg)),
        ]
    )
    trainer.train(start, stop)
    return start


def test_the_engines_checkpointers(bucket, machine):
    with pytest.raises(ValueError, match=r"writers\.local_folder"):
        fit(f"{bucket.root}/other", f"{bucket.root}/other", 5)
    assert fit(bucket.url, local_folder(bucket.url), 30) == 0
    machine()
    assert not list(Path(local_folder(bucket.url)).glob("model_0*"))
    assert fit(bucket.url, local_folder(bucket.url), 50) == 30
    assert read_json(bucket.copy()).steps("total_loss") == list(range(4, 50, 5))
    assert b'"iteration": 19' in bucket.files.cat(f"{bucket.url}/model_best.json")
    assert len(bucket.files.glob(f"{bucket.url}/model_0*")) == 5
    assert f"{bucket.url}/model_best.pth" in writers("runs", bucket.url, "--sort", "AP")


def test_the_train_command(bucket, machine):
    def command(*words):
        machine()
        sizes = ["MODEL.CHANNELS", 4, "SOLVER.CHECKPOINT_PERIOD", 10, "TEST.EVAL_PERIOD", 0]
        return writers("train", "OUTPUT_DIR", bucket.url, *sizes, *words)

    assert f"writers show {bucket.url}" in command("SOLVER.MAX_ITER", 20)
    command("--resume", "SOLVER.MAX_ITER", 40)
    assert read_run(bucket.url).attempts.start_iter.tolist() == [0, 20]
    command("--eval-only", "MODEL.WEIGHTS", f"{bucket.url}/model_0000009.pth")
    assert len(read_runs(bucket.url)) == 2
    command("SOLVER.MAX_ITER", 10)
    assert bucket.files.exists(f"{bucket.url}/previous/1/model_0000029.pth")
    assert not bucket.files.exists(f"{bucket.url}/model_0000029.pth")


def test_the_launcher_sends_the_output_and_the_end(bucket, machine):
    script = """
import os, sys, time
from torch.utils.tensorboard import SummaryWriter
writer, start = SummaryWriter(), int(sys.argv[1])
for step in range(start, start + 30):
    writer.add_scalar("x", start, step)
print("last words", start, flush=True)
time.sleep(0.5)
start or os.kill(os.getpid(), 9)
"""
    for start, status in [(0, -9), (20, 0)]:
        machine()
        words = ["run", "--dir", bucket.url, "--", sys.executable, "-c", script, start]
        run_python("-m", "writers.cli", *words, status=status)
    run = read_run(bucket.url)
    assert bucket.recorded() == read_tensorboard(bucket.copy()).series("x")
    assert bucket.recorded() == points(0, 20) + points(20, 50)
    assert run.attempts.exit_code.tolist() == [-9, 0]
    assert "last words 0" in (output := writers("logs", bucket.url)) and "words 20" in output


def test_a_command_with_no_run_of_its_own_is_seen_while_it_runs(bucket):
    command = ["sh", "-c", "echo begun; while [ ! -e seen ]; do sleep 0.1; done; exit 3"]
    job = Python("-m", "writers.cli", "run", "--dir", bucket.url, "--", *command)
    wait_until(lambda: bucket.files.exists(f"{bucket.url}/.pieces/head"))
    assert read_run(bucket.url).status == "running"
    Path("seen").touch()
    job.finish(3)
    assert read_run(bucket.url).status == "failed" and "begun" in writers("logs", bucket.url)


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("name", ["runs/x", "checkpoints/x"])
def test_a_run_in_a_folder_that_the_command_names_is_mirrored(bucket, is_late, name):
    """If it is late, the launcher's stand-in has gone up by then."""
    script = f"""if True:
        import glob, time, writers
        while {is_late} and not glob.glob("bucket/*/.pieces/head"):
            time.sleep(0.05)
        writers.open_run("{name}", ["json"]).log({{"x": 1}})
        print("words")
    """
    run_python("-m", "writers.cli", "run", "--dir", bucket.url, "--", sys.executable, "-c", script)
    assert list(read_runs(bucket.url)) == [name] and bucket.recorded() == [(0, 1)]
    assert "words" in writers("logs", bucket.url)


def test_the_launcher_leaves_a_url_alone_that_it_has_put_nothing_at(bucket, machine):
    def pieces():
        return {path: path.read_bytes() for path in Path("bucket/run/.pieces").iterdir()}

    train(bucket.url, 0, 5)
    before, script = pieces(), "import writers; writers.open_run('evals/run').log({'x': 1})"
    machine()
    run_python("-m", "writers.cli", "run", "--dir", bucket.url, "--", sys.executable, "-c", script)
    assert pieces() == before and read_run(f"{bucket.url}/evals/run").status == "finished"


def test_sync_follows_live_runs_into_a_bucket(bucket):
    def check(run):
        assert run.flush()
        wait_until(lambda: bucket.files.exists(f"{bucket.url}/a/.pieces/head"))
        assert read_run(f"{bucket.url}/a").status == "running"

    job = Python("-m", "writers.cli", "sync", "runs", "--to", bucket.url, "--follow")
    train("runs/a", 0, 20, {10: check})
    wait_until(lambda: "up to date" in job.output)
    job.process.send_signal(signal.SIGINT)
    job.finish()
    bucket.assert_has(points(0, 20), "a")


def test_an_offline_wandb_run_comes_along(bucket, machine):
    for start, stop in [(0, 20), (10, 30)]:
        machine()
        train(bucket.url, start, stop, backends=["wandb"])
    machine()
    assert read_wandb(Path(local_folder(bucket.url))).steps("x") == list(range(30))


def test_ranks_on_machines_of_their_own(bucket, tmp_path):
    code = f"""
        os.environ["WRITERS_CACHE"] = f"{{folder}}/machine{{rank}}"
        from writers.frontends import SummaryWriter
        with writers.open_run("{bucket.url}", ["json"], 1, resume=True) as run:
            dist.barrier()  # as in a training step
            run.log({{"x": rank}}, 0)
        with SummaryWriter("{bucket.url}/board") as writer:
            writer.add_scalar(f"rank{{rank}}", 1, 0)
            dist.barrier()
    """
    run_ranks(code, tmp_path, 2)
    assert bucket.recorded() == [(0, 0.5)]
    assert sorted(read_run(f"{bucket.url}/board").scalars().name) == ["rank0", "rank1"]
