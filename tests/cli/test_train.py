import pytest

from tests.support.processes import ROOT, TRAIN_NET, run_python
from tests.support.readers import assert_dashboards_agree, read_json, wandb_runs
from tests.support.servers import TensorBoard
from tests.support.wandb_server import WandbServer

pytestmark = [pytest.mark.trainers, pytest.mark.usefixtures("asks_for_wandb")]


def test_the_digits_job_learns_and_every_back_end_agrees(tmp_path):
    config = ROOT / "configs/digits.yaml"
    with WandbServer() as server:
        no_login = server.env | {"WANDB_MODE": None, "WANDB_API_KEY": None}
        output = run_python(TRAIN_NET, "--config-file", config, cwd=tmp_path, env=no_login)
    assert not server.runs
    folder = tmp_path / "output/digits"
    assert "not logged in" in output and "tensorboard --logdir output/digits" in output

    json = read_json(folder)
    assert json.series("val/accuracy")[-1][1] >= 0.97
    assert json.steps("val/loss") == [99, 199, 299, 399, 499, 600]
    assert (
        json.steps("total_loss") == json.steps("lr") == json.steps("time") == [*range(19, 600, 20)]
    )
    with TensorBoard(folder) as server:
        shown = server.read(lambda shown: len(shown.histograms) == 18 and len(shown.images) == 6)
    assert_dashboards_agree(folder, shown)
    (run,) = wandb_runs(folder)
    assert (run.info.display_name, run.exit_code) == ("output/digits", 0)

    before = (folder / "metrics.json").read_bytes()
    accuracy = next(line for line in output.splitlines() if line.startswith("Held-out"))
    assert accuracy in run_python(TRAIN_NET, "--eval-only", cwd=tmp_path)
    assert (folder / "metrics.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["WRITERS.PERIOD", "0"], "WRITERS.PERIOD must be"),
        (["--config-file", "missing.yaml"], "missing.yaml"),
        (["WANDB.ENTTY=a"], "Did you mean entity"),
        (["SOLVER.CHECKPOINT_PERIOD=0"], "SOLVER.CHECKPOINT_PERIOD must be"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(tmp_path, arguments, message):
    (line,) = run_python(TRAIN_NET, *arguments, cwd=tmp_path, status=2).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_without_detectron2_it_says_how_to_install_it(tmp_path):
    code = "import sys; sys.modules['detectron2'] = None; import writers.cli.train as t; t.main()"
    config = ROOT / "configs/mask_rcnn_shapes.yaml"
    (line,) = run_python("-c", code, "--config-file", config, cwd=tmp_path, status=2).splitlines()
    assert "conda install -c conda-forge detectron2" in line
