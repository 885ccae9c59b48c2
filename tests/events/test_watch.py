"""`watch`, against norms that are computed by hand."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.support.devices import on_device
from tests.support.processes import run_ranks
from tests.support.readers import read_json
from tests.support.versions import needs, needs_compile, needs_dtensor
from writers import open_run, read_run

needs_hooks = needs("torch", "2.3", "hooks on all optimisers, nor a scaler for the CPU")
BACKWARD = torch.autograd.backward


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.act, self.last = nn.Linear(3, 5), nn.ReLU(True), nn.Linear(5, 1)
        self.drop, self.is_reentrant = nn.Dropout(), None

    def forward(self, x):
        def rest(hidden):
            return self.last(self.drop(self.act(hidden * 1)))

        if self.is_reentrant is None:
            return rest(self.first(x))
        return checkpoint(rest, self.first(x), use_reentrant=self.is_reentrant)


def logged(folder, name):
    table = read_run(folder).scalars(name)
    return dict(zip(table["step"], table["value"], strict=True))


def train(run, case, steps=3):
    """Returns the weights, and the norms by hand."""
    model = called = Model()
    model.is_reentrant = {"checkpoint": False, "reentrant": True}.get(case)
    if case.startswith("compile"):
        torch.compiler.reset()
        called = torch.compile(model, backend="aot_eager", fullgraph=True)
    optimizers = [torch.optim.Adam(model.parameters(), 0.1)]
    if case == "two optimisers":
        optimizers = [
            torch.optim.Adam(each.parameters(), 0.1) for each in (model.first, model.last)
        ]
    scaler, found = torch.amp.GradScaler("cpu", 64, enabled=case == "amp"), {}
    run and run.watch(model if case == "compile, the inner" else called)
    for step in range(steps):
        model.zero_grad()
        batches, outputs = torch.randn(3 if case == "accumulate" else 1, 4, 3), []
        for batch in batches:
            with torch.autocast("cpu", enabled=case == "amp"):
                scaler.scale(called(batch).float().square().mean()).backward()
                with torch.no_grad():
                    outputs.append(model.first(batch).float())
        named = dict(model.named_parameters())
        norms = {f"gradient/{k}": p.grad.norm() / scaler.get_scale() for k, p in named.items()}
        norms["gradient"] = torch.stack([*norms.values()]).norm()
        before = {name: each.detach().clone() for name, each in named.items()}
        scaler.unscale_(optimizers[0])
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        torch.ones(1, requires_grad=True).backward()  # another model's
        for each in optimizers:
            scaler.step(each)
        scaler.update()
        norms |= {f"update/{k}": (p - before[k]).norm() for k, p in named.items()}
        norms |= {f"weight/{k}": p.norm() for k, p in named.items()}
        if not case.startswith("compile"):
            norms["activation/first"] = torch.cat(outputs).square().mean().sqrt()
            norms["activation/model_input"] = batches.square().mean().sqrt()
        for name, value in norms.items():
            found.setdefault(f"norm/{name}", {})[step] = value.item()
        run and run.log({"loss": 1}, step)
    return model.state_dict(), found


@needs_hooks
@pytest.mark.parametrize(
    "case",
    [
        *("plain", "amp", "accumulate", "checkpoint", "reentrant", "two optimisers"),
        *(
            pytest.param(e, marks=[pytest.mark.trainers, needs_compile])
            for e in ("compile", "compile, the inner")
        ),
    ],
)
def test_the_norms_are_right_and_training_is_unchanged(tmp_path, warnings, case):
    with open_run(tmp_path, ["record", "json"]) as run:
        weights, expected = train(run, case)
    torch.testing.assert_close(weights, train(None, case)[0], rtol=0, atol=0)
    for name, values in expected.items():
        assert logged(tmp_path, name) == pytest.approx(values, rel=1e-5), name
    shown = read_json(tmp_path).names()
    assert {"norm/gradient", "norm/weight", "norm/update"} < shown and len(shown) <= 6
    assert not warnings and torch.autograd.backward is BACKWARD


def one_step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2, 3)).sum().backward()
    optimizer.step()


LOOPS = {  # what a loop does after its n-th step, and the steps at which the norms should be
    "step()": (lambda run, n: run.step(), range(6)),
    "log": (lambda run, n: run.log({"loss": 1}), range(6)),
    "log from 1": (lambda run, n: run.log({"loss": 1}, n + 1), range(1, 7)),
    "log now and then": (lambda run, n: n % 3 == 2 and run.log({"loss": 1}, n + 50), range(50, 56)),
    "log by tokens": (lambda run, n: run.log({"loss": 1}, 512 * (n + 1)), range(512, 3073, 512)),
    "log by epoch": (lambda run, n: n % 2 and run.log({"loss": 1}, n // 2), [0, 0, 1, 1, 2, 2]),
    "nothing": (lambda run, n: None, range(6)),
}
SELDOM = "log now and then", "log by epoch", "nothing"  # only the optimiser shows their steps


@pytest.mark.libraries
@pytest.mark.parametrize(
    "loop", [pytest.param(each, marks=[needs_hooks] * (each in SELDOM)) for each in LOOPS]
)
@pytest.mark.parametrize("period", [1, 2])
def test_the_norms_are_at_the_loops_own_steps(tmp_path, loop, period):
    optimizer = torch.optim.SGD((model := Model()).parameters(), 0.1)
    with open_run(tmp_path, ["record"]) as run:
        run.watch(model, period)
        for number in range(6):
            one_step(model, optimizer)
            with torch.no_grad():
                model(torch.ones(2, 3))
            model.eval()(torch.ones(2, 3)), model.train()
            LOOPS[loop][0](run, number)
    for name in ("norm/gradient", "norm/activation/act"):
        assert list(read_run(tmp_path).scalars(name).step) == list(
            LOOPS[loop][1][period - 1 :: period]
        )


@needs_hooks
@pytest.mark.parametrize("place", ["before backward", "before the optimiser"])
def test_a_loop_that_logs_each_part_of_an_accumulation(tmp_path, place):
    optimizer, expected = torch.optim.SGD((model := Model()).parameters(), 0.1), {}
    with open_run(tmp_path, ["record"]) as run:
        run.watch(model)
        for step in range(9):
            loss = model(torch.randn(2, 3)).sum()
            place == "before backward" and run.log({"loss": loss}, step)
            loss.backward()
            place == "before the optimiser" and run.log({"loss": loss}, step)
            if step % 3 == 2:
                expected[step] = model.last.bias.grad.norm().item()
                optimizer.step(), optimizer.zero_grad()
    assert logged(tmp_path, "norm/gradient/last.bias") == expected


@needs_hooks
def test_a_step_that_amp_skips_has_its_gradient_and_no_update_and_is_no_trouble(tmp_path):
    optimizer, scaler = (
        torch.optim.SGD((model := Model()).parameters(), 0),
        torch.amp.GradScaler("cpu"),
    )
    with open_run(tmp_path, ["record"]) as run:
        run.watch(model)
        for step in range(3):
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(2, 3)).sum() * (1e38 if step == 1 else 1)).backward()
            scaler.step(optimizer), scaler.update(), run.step()
    assert logged(tmp_path, "norm/gradient/last.bias") == {0: 2, 1: float("inf"), 2: 2}
    assert list(logged(tmp_path, "norm/update")) == [0, 2] and read_run(tmp_path).explain().empty
    assert logged(tmp_path, "norm/loss_scale") == {0: 65536, 1: 65536, 2: 32768}


@needs_hooks
@pytest.mark.parametrize("rounds", [1, 3])
def test_a_critic_that_its_generator_also_passes_through(tmp_path, rounds):
    critic, generator = Model(), nn.Linear(3, 3)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (critic, generator)]
    with open_run(tmp_path, ["record"]) as run:
        run.watch(critic), run.watch(generator)
        for step in range(4):
            for _ in range(rounds):
                one_step(critic, optimizers[0])
            one_step(lambda batch: 9 * critic(generator(batch)), optimizers[1])
            run.log({"loss": 1}, step)
    own = read_run(tmp_path).scalars("norm/gradient/last.bias")
    assert list(own.step) == sorted([*range(4)] * rounds) and set(own.value) == {2}
    assert list(read_run(tmp_path).scalars("Linear/norm/update").step) == [*range(4)]


def test_nothing_is_read_from_the_device(tmp_path, warnings):
    model = nn.Linear(1, 1, bias=False)
    model.weight = nn.Parameter(on_device([[2.0]]))
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    with open_run(tmp_path, ["console", "record"], 1) as run:
        run.watch(model)
        model(on_device([[3.0]])).sum().backward()
        optimizer.step(), run.step()
    names = ("activation/model_output", "gradient/weight", "weight")
    assert [logged(tmp_path, f"norm/{name}")[0] for name in names] == [6, 3, 0.5] and not warnings


def test_an_exception_in_the_forward_pass_leaves_the_outputs_so_far(tmp_path):
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1))
    with pytest.raises(RuntimeError), open_run(tmp_path, ["record"]) as run:
        run.watch(model)
        model(torch.ones(3))
    assert set(read_run(tmp_path).scalars("norm/*/*").name) == {
        "norm/activation/0",
        "norm/activation/model_input",
    }


def test_copies_of_the_model_are_not_watched_and_need_no_library(tmp_path):
    optimizer = torch.optim.SGD((model := Model()).parameters(), 0.1)
    with open_run(tmp_path, ["record"]) as run:
        watch = run.watch(model)
        torch.save(model, io.BytesIO())
        pickled = pickle.dumps(model)
        assert b"writers" not in pickled
        for other in (copy.deepcopy(model), pickle.loads(pickled)):
            one_step(other, torch.optim.SGD(other.parameters(), 0.1)), run.step()
        one_step(model, optimizer), run.step()
        watch.close()
        one_step(model, optimizer), run.step()
    assert set(read_run(tmp_path).scalars().step) == {2}


@needs_compile
def test_tracing_exporting_and_mapping_a_watched_model_measure_nothing(tmp_path, warnings):
    optimizer = torch.optim.SGD((model := Model().eval()).parameters(), 0.1)
    with open_run(tmp_path, ["record"]) as run:
        run.watch(model)
        torch.jit.trace(model, batch := torch.full((2, 3), 9.0))
        torch.export.export(model, (batch,)), torch.vmap(model)(batch)
        one_step(model, optimizer), run.step()
    assert logged(tmp_path, "norm/activation/model_input") == {0: 1} and not warnings


def test_two_models_the_configs_periods_and_more_for_dashboards(tmp_path, warnings):
    first, second = Model(), nn.Linear(3, 1)
    cfg = {"WRITERS": {"MONITORS": {"NORM_PERIOD": 2, "HISTOGRAM_PERIOD": 4}}}
    with open_run(tmp_path, ["record", "json"], cfg=cfg) as run:
        run.define("norm/gradient/*", dashboards=True)
        run.watch(first), run.watch(second)
        for _ in range(4):
            for model in (first, second):
                one_step(model, torch.optim.SGD(model.parameters(), 0.1))
            run.step()
    assert logged(tmp_path, "Linear/norm/gradient/bias") == {1: 2, 3: 2} and not warnings
    assert read_json(tmp_path).series("norm/gradient/last.bias") == [(1, 2), (3, 2)]
    assert list(read_run(tmp_path).media().step) == [3] * 12
    refusal = pytest.raises(TypeError, match=r"needs a torch\.nn\.Module")
    with open_run(tmp_path / "unwatched", ["record"], cfg=cfg) as run, refusal:
        run.watch("model")
    assert "they need run.watch(model)" in warnings[0]


@pytest.mark.trainers
@needs_dtensor
@pytest.mark.parametrize("wrap", ["DistributedDataParallel", "fully_shard"])
def test_ranks_give_the_norms_of_the_whole_model(tmp_path, wrap):
    code = f"""
        import copy, torch
        from torch.distributed.fsdp import fully_shard
        from torch.nn.parallel import DistributedDataParallel
        torch.manual_seed(0)
        whole = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 1))
        batches, model = torch.randn(2, 2, 4, 3), copy.deepcopy(whole)
        if "{wrap}" == "fully_shard":
            mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
            [fully_shard(each, mesh=mesh) for each in (model[0], model)]
        else:
            model = DistributedDataParallel(model)
        optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, whole)]
        expected = {{}}
        with writers.open_run(folder, ["record"]) as run:
            run.watch(model)
            for step, batch in enumerate(batches):
                found = {{"activation/0": whole[0](batch).square().mean().sqrt()}}
                for each, optimizer, own in zip((model, whole), optimizers, (batch[rank], batch)):
                    optimizer.zero_grad(), each(own).square().mean().backward(), optimizer.step()
                for name, p in whole.named_parameters():
                    found |= {{f"weight/{{name}}": p.norm(), f"gradient/{{name}}": p.grad.norm()}}
                    found[f"update/{{name}}"] = 0.1 * p.grad.norm()
                found["gradient"] = torch.stack([p.grad.norm() for p in whole.parameters()]).norm()
                expected |= {{(f"norm/{{k}}", step): value.item() for k, value in found.items()}}
                run.step()
        if rank == 0:
            table = writers.read_run(folder).scalars()
            logged = dict(zip(zip(table["name"], table["step"]), table["value"]))
            assert len(logged) == len(table), table.to_string()
            assert all(abs(logged[key] / value - 1) < 1e-4 for key, value in expected.items())
        dist.barrier()
        os._exit(0)
    """
    assert "watch leaves out" not in "".join(run_ranks(code, tmp_path, 2))
