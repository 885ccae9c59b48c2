"""FSDP2 and other DTensors, on gloo."""

import json
from pathlib import Path

import pytest

from tests.support.processes import run_ranks
from tests.support.versions import needs_dtensor
from writers import read_run

pytestmark = [pytest.mark.trainers, needs_dtensor]

IMPORTS = """
        import json, torch
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
        from torch.distributed.tensor.debug import CommDebugMode
        torch.manual_seed(0)
"""


def logged(folder):
    table = read_run(folder).scalars()
    return {name: list(rows.value) for name, rows in table.groupby("name", observed=True)}


@pytest.mark.parametrize(
    ("shape", "placements"),
    [((2,), "[Shard(0)]"), ((2,), "[Replicate()]"), ((2, 2), "[Replicate(), Shard(0)]")],
)
def test_a_scalar_is_its_whole_value_with_no_collective(tmp_path, shape, placements):
    code = f"""
        mesh = init_device_mesh("cpu", {shape})
        w = distribute_tensor(torch.randn(8), mesh, {placements})
        values = dict(sum=w.sum(), mean=w.mean(), max=w.max(), min=w.min(), norm=w.norm())
        values |= dict(norm_3=w.norm(3), norm_inf=w.norm(torch.inf), count=(w > 0).sum())
        values["one"] = distribute_tensor(torch.tensor([7.0]), mesh, {placements})
        whole = {{name: [value.full_tensor().item()] * 2 for name, value in values.items()}}
        with writers.open_run(folder, ["record"], 1) as storage, CommDebugMode() as calls:
            for step in range(2):
                storage.put_scalars(**values)
                storage.put_histogram("w", w)
                storage.step()
        assert calls.get_total_counts() == 0
        rank or json.dump(whole, open(f"{{folder}}/whole", "w"))
    """
    output = run_ranks(IMPORTS + code, tmp_path, 2 * len(shape))[0]
    whole = json.loads((tmp_path / "whole").read_text())
    assert logged(tmp_path) == {name: pytest.approx(each, rel=1e-5) for name, each in whole.items()}
    bins = json.loads(Path(read_run(tmp_path).media().path[1]).read_text())
    assert sum(bins["counts"]) == (4 if "Shard" in placements else 8)
    assert output.count("only rank 0's part") == ("Shard" in placements)
    assert "estimate" not in output


@pytest.mark.parametrize("ranks", ["joined", "apart"])
def test_a_part_that_only_rank_0_puts_is_called_an_estimate(tmp_path, ranks):
    code = f"""
        w = distribute_tensor(torch.ones(8), init_device_mesh("cpu", (2,)), [Shard(0)])
        is_joined = {ranks == "joined"}
        with writers.open_run(folder, ["record"]) if is_joined else writers.EventStorage() as s:
            rank or s.put_scalar("sum", w.sum())
    """
    assert run_ranks(IMPORTS + code, tmp_path, 2)[0].count("its value is an estimate") == 1


def test_fsdp2_trains_with_the_monitors_and_logs_the_norms_of_the_whole_model(tmp_path):
    code = """
        class Model(torch.nn.Sequential):
            def forward(self, batch):
                return {"loss": super().forward(batch).square().mean()}
        model = Model(torch.nn.Linear(5, 7), torch.nn.Linear(7, 1))
        fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        whole = {"norm/weight": [], "norm/gradient": [], "clipped": []}
        class Whole(writers.engine.HookBase):
            def after_backward(self):
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9)
                trainer.storage.put_scalar("clipped", norm)
                whole["clipped"].append(norm.full_tensor().item())
            def after_step(self):
                for name, part in [("weight", "data"), ("gradient", "grad")]:
                    each = [getattr(p, part).full_tensor().flatten() for p in model.parameters()]
                    whole[f"norm/{name}"].append(torch.cat(each).norm().item())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        trainer = writers.engine.SimpleTrainer(model, [torch.randn(4, 5) + rank], optimizer)
        monitors = {"NORM_PERIOD": 1, "HISTOGRAM_PERIOD": 3}
        cfg = {"OUTPUT_DIR": folder, "WRITERS": {"BACKENDS": ["record"], "MONITORS": monitors}}
        writer = writers.engine.PeriodicWriter(writers.build_writers(cfg))
        trainer.register_hooks([Whole(), *writers.engine.build_monitors(cfg), writer])
        trainer.train(0, 3)
        rank or json.dump(whole, open(f"{folder}/whole", "w"))
    """
    run_ranks(IMPORTS + code, tmp_path, 2)
    for name, values in json.loads((tmp_path / "whole").read_text()).items():
        assert logged(tmp_path)[name] == pytest.approx(values, rel=1e-5)
    assert len(read_run(tmp_path).media()) == 8
