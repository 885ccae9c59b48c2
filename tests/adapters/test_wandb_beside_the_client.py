"""Random calls on the real ``wandb`` and on ours. ``SEEDS=200`` tries more."""

import math
import os

import pytest
import wandb as client

from tests.support.readers import wandb_runs
from tests.support.wandb_calls import in_folder, plain, play, spare_the_server
from writers import read_run
from writers.frontends import wandb

pytestmark = pytest.mark.libraries

SEEDS = range(int(os.environ.get("SEEDS", 5)))


def leaves(row, prefix=""):
    for key, value in row.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from leaves(value, f"{prefix}{key}.")
        elif key[0] != "_" and value is not None:
            yield prefix + key, value


@pytest.mark.parametrize("seed", SEEDS)
def test_offline(tmp_path, monkeypatch, seed, warnings):
    spare_the_server(monkeypatch)
    seen = []
    for module, folder in [(client, tmp_path / "real"), (wandb, tmp_path / "ours")]:
        run_id, outcomes = play(module, seed, mode="offline", **in_folder(folder, monkeypatch))
        (run,) = wandb_runs(folder)
        held = [*map(plain, (run.rows, run.config, run.summary)), run.axes, run.exit_code]
        seen.append([outcomes, *held])
    for theirs, ours in zip(*seen, strict=True):
        assert ours == theirs
    assert not [each for each in warnings if "WandbWriter" in each]

    stored = read_run(folder / "runs" / run_id)
    assert stored.status == ("failed" if run.exit_code else "finished")
    assert {key: stored.config[key] for key in run.config if run.config[key] in (1, "x", 0.1)} == {
        key: value for key, value in run.config.items() if value in (1, "x", 0.1)
    }
    scalars, media = stored.scalars(), stored.media()
    for row in run.rows:
        for name, value in leaves(row):
            there = scalars[(scalars.name == name) & (scalars.step == row["_step"])].value
            if name == "epoch":  # W&B repeats an axis's value in other rows
                there = scalars[scalars.name == name].value
            if isinstance(value, int | float):
                assert there.isna().any() if math.isnan(value) else float(value) in [*there]
            else:
                assert ((media.name == name) & (media.step == row["_step"])).any(), (name, value)
