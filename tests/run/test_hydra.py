from tests.support.processes import ROOT, run_python
from tests.support.readers import read_hparams
from writers import read_run


def test_each_job_of_the_examples_sweep_is_a_run_with_its_own_config(tmp_path):
    script = ROOT / "examples/hydra/train.py"
    run_python(script, "--multirun", "lr=0.01,0.1", "seed=0,1", cwd=tmp_path)
    folders = sorted(tmp_path.glob("output/hydra/lr*"))
    runs = [read_run(folder) for folder in folders]
    assert [(run.config["lr"], run.config["seed"]) for run in runs] == [
        (lr, seed) for lr in (0.01, 0.1) for seed in (0, 1)
    ]
    assert all(run.status == "finished" and len(run.scalars("loss")) == 200 for run in runs)
    assert read_hparams(folders[-1]) == {"lr": 0.1, "seed": 1, "steps": 200}
    shown = run_python("-m", "writers.cli", "show", *folders)
    assert "lr 0.01 0.01 0.1 0.1" in " ".join(shown.split())
