import pytest

from tests.support.processes import run_code
from tests.support.readers import read_json, read_tensorboard, read_wandb
from writers import JSONWriter, RecordWriter, open_run


def test_importing_loads_no_heavy_library():
    heavy = "{'torch', 'wandb', 'pandas', 'tensorboard', 'pyarrow', 'PIL', 'matplotlib'}"
    assert run_code(f"import sys, writers; print({heavy} & set(sys.modules))") == "set()\n"


def test_a_start_at_0_sets_the_earlier_run_aside(tmp_path):
    (tmp_path / "other_run").mkdir()
    (tmp_path / "other_run/events.out.tfevents.1.host").write_text("x")
    cfg = {"WRITERS": {"TENSORBOARD": {"SPLIT": True}}, "WANDB": {"PROJECT": "tests"}}
    for value in (1, 2, 3):
        with open_run(tmp_path, period=2, cfg=cfg) as run:
            assert not (tmp_path / "last_checkpoint").exists()
            for _ in range(3):
                run.put_scalar("val/x", value)
                run.step()
        (tmp_path / "last_checkpoint").write_text("model.pth")
        (tmp_path / "model.pth").write_text("weights")
    for value, folder in enumerate([tmp_path / "previous/1", tmp_path / "previous/2", tmp_path], 1):
        expected = [(1, value), (2, value)]
        assert read_json(folder).series("val/x") == read_wandb(folder).series("val/x") == expected
        assert read_tensorboard(folder / "val").series("x") == expected
    assert len(list(tmp_path.glob("previous/*/model.pth"))) == 2
    assert not list(tmp_path.glob("previous/*/other*"))


@pytest.mark.parametrize(
    "options", [{"backends": ["jsn"]}, {"period": 0}, {"cfg": {"WANDB": {"projet": "a"}}}]
)
def test_a_wrong_setting_leaves_the_folder_alone(tmp_path, options):
    (tmp_path / "metrics.json").write_text("{}\n")
    with pytest.raises(ValueError, match=r"json|period|project"), open_run(tmp_path, **options):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.json"]


def test_writers_made_for_this_run_are_no_earlier_run(tmp_path):
    own = [RecordWriter(tmp_path), JSONWriter(tmp_path / "metrics.json")]
    with open_run(tmp_path, own) as storage:
        storage.put_scalar("x", 1)
    assert read_json(tmp_path).steps("x") == [0] and not (tmp_path / "previous").exists()
