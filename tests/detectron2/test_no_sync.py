"""The mixin in place of detectron2's `.item()` and gather."""

import itertools
import math

import pytest

from tests.support.detectron2_trainer import TinyTrainer, make_cfg
from tests.support.devices import on_device
from tests.support.processes import start_code
from tests.support.readers import read_json
from writers.integrations.detectron2 import WritersMixin


class OnDevice(TinyTrainer):
    scales = (1.0,)

    @classmethod
    def build_train_loader(cls, cfg):
        return itertools.cycle(map(on_device, cls.scales))


class Trainer(WritersMixin, OnDevice):
    pass


def test_detectron2s_step_syncs_and_the_mixins_does_not(tmp_path, printed):
    with pytest.raises(AssertionError, match="syncs"):
        OnDevice(make_cfg(tmp_path)).train()
    Trainer(make_cfg(tmp_path)).train()
    assert read_json(tmp_path).series("loss_b") == [(19, 9.5), (39, 29.5)]
    assert "loss_b: 29.5" in printed[-1]


def test_a_nan_reaches_no_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(OnDevice, "scales", [1.0] * 19 + [math.nan])
    with pytest.raises(FloatingPointError, match="iteration=19"):
        Trainer(make_cfg(tmp_path, "WRITERS.BACKENDS", ["json"])).train()
    assert not list(tmp_path.glob("*.pth"))


def test_two_ranks_average_their_losses_without_a_gather(tmp_path):
    code = """
        import itertools, sys, torch.distributed as dist
        from detectron2.engine import defaults
        from detectron2.utils import comm
        from tests.support.detectron2_trainer import TinyTrainer, make_cfg
        from writers.integrations.detectron2 import WritersMixin
        folder, rank = sys.argv[1], int(sys.argv[2])
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        comm.gather = None
        defaults.create_ddp_model = lambda model, **_: model  # theirs needs a GPU
        class Trainer(WritersMixin, TinyTrainer):
            build_train_loader = staticmethod(lambda cfg: itertools.repeat(1.0 + 2 * rank))
        Trainer(make_cfg(folder, "SOLVER.BASE_LR", 0.0, "WRITERS.BACKENDS", ["json"])).train()
    """
    for job in [start_code(code, tmp_path, rank) for rank in range(2)]:
        job.finish()
    assert read_json(tmp_path).series("loss_a") == [(19, 2), (39, 2)]
