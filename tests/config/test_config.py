from functools import reduce

import pytest
from yacs.config import CfgNode

from tests.support.readers import read_json, read_tensorboard
from writers import add_writers_config, build_writers, engine, get_cfg
from writers.checks import ConfigError
from writers.config.settings import Settings

pytestmark = pytest.mark.libraries


def load(tmp_path, given):
    cfg = get_cfg()
    if isinstance(given, list):
        cfg.merge_from_list(given)
    else:
        (tmp_path / "c.yaml").write_bytes(given if isinstance(given, bytes) else given.encode())
        cfg.merge_from_file(tmp_path / "c.yaml")
    Settings(cfg)
    return cfg


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        ("SOLVER: {BASE_LR: 1}", "SOLVER.BASE_LR", 1.0),
        ("SOLVER: {BASE_LR: 1e-3}", "SOLVER.BASE_LR", 0.001),
        ("SOLVER: {MAX_ITER: '010'}", "SOLVER.MAX_ITER", 10),
        (["SOLVER.MAX_ITER", "1e3"], "SOLVER.MAX_ITER", 1000),
        (["SOLVER.MAX_ITER=1_000"], "SOLVER.MAX_ITER", 1000),
        (["WANDB.NAME", "10"], "WANDB.NAME", "10"),
        (["WANDB.NAME=a=b: [c"], "WANDB.NAME", "a=b: [c"),
        ("WANDB: {NAME: 2024-05-01}", "WANDB.NAME", "2024-05-01"),
        ("WANDB: {NAME: 1.10}", "WANDB.NAME", "1.10"),
        ("WANDB: {TAGS: [no, 1.10]}", "WANDB.TAGS", ["no", "1.10"]),
        (["WANDB.SAVE_CODE", "true"], "WANDB.SAVE_CODE", True),
        (["wandb.entity", "team"], "WANDB.ENTITY", "team"),
        (["WRITERS.BACKENDS", "[json,wandb]"], "WRITERS.BACKENDS", ["json", "wandb"]),
        (["WRITERS.BACKENDS", "json,wandb"], "WRITERS.BACKENDS", ["json", "wandb"]),
        (["WRITERS.BACKENDS", "json"], "WRITERS.BACKENDS", ["json"]),
        ("WRITERS:\nWANDB:\n", "WRITERS.PERIOD", 20),
        ("writers: {json: {period: 5}}", "WRITERS.JSON.PERIOD", 5),
        ("WRITERS.PERIOD: 5", "WRITERS.PERIOD", 5),
        ("WRITERS:\r\n  PERIOD: 5\r\n".encode("utf-8-sig"), "WRITERS.PERIOD", 5),
        ("", "WRITERS.PERIOD", 20),
        ("WRITERS:\n  PERIOD: 5\n  WINDOW: 3\n  PERIOD: 5", "WRITERS.PERIOD", 5),
        ("WANDB:\n  TAGS: [a, b]\n  TAGS:\n  - 'a'\n  - b", "WANDB.TAGS", ["a", "b"]),
    ],
)
def test_values_as_people_type_them(tmp_path, given, key, value):
    found = reduce(getattr, key.split("."), load(tmp_path, given))
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["WRITERS.PERIOID", "5"], r"WRITERS.PERIOID \(set to '5'\).*Did you mean WRITERS.PERIOD"),
        ("WRITERS: {BACKENDS: [tensorbord]}", "'tensorbord' is unknown. Did you mean tensorboard"),
        ("WRITERS: {RULES: [{when: {IsInn: a}}]}", "WRITERS.RULES: 'IsInn'.*Did you mean IsIn"),
        ("WRITERS: {JSON: {RULES: [{then: Prefix}]}}", "WRITERS.JSON.RULES: .*keyword"),
        ("WRITERS: {RULES: [{wen: {IsIn: a}}]}", "Did you mean when"),
        ("WRITERS: {METRICS: [{match: a, reduce: summ}]}", "WRITERS.METRICS: .*Did you mean sum"),
        ("WRITERS: {PERIOD: 0}", "WRITERS.PERIOD must be a whole number, 1 or more, not 0"),
        ("WRITERS: {PERIOD: 2.5}", "WRITERS.PERIOD must be a whole number.*'2.5'"),
        ("WRITERS: {PERIOD: yes}", "WRITERS.PERIOD must be a whole number"),
        ("SOLVER:\n  BASE_LR: 0,01", "SOLVER.BASE_LR must be a number.*'0,01'"),
        ("WRITERS: 5", "WRITERS is a section"),
        ("WRITERS:\n\tPERIOD: 5", "line 2 .*indent with spaces"),
        ("SEED: 1\nSEED: 2", "line 2 .*SEED is set twice"),
        ("SEED: !!python/object/apply:eval ['1']", "SEED holds Python code"),
        ("_BASE_: c.yaml", "its own _BASE_"),
        ("_BASE_: missing.yaml", "cannot read the config .*missing.yaml"),
        (b"SEED: \xff", "not UTF-8"),
        (["SEED"], "SEED has no value"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        load(tmp_path, given)
    assert "\n" not in str(caught.value)


def test_a_file_builds_on_its_base(tmp_path):
    (tmp_path / "base.yaml").write_text("WRITERS: {PERIOD: 3, WINDOW: 4}")
    cfg = load(tmp_path, "_BASE_: base.yaml\nWRITERS: {WINDOW: 5}")
    assert (cfg.WRITERS.PERIOD, cfg.WRITERS.WINDOW) == (3, 5)


def test_any_yacs_config_can_be_extended():
    cfg = CfgNode({"WANDB": {"PROJECT": "OneFormer"}})
    add_writers_config(cfg)
    cfg.merge_from_list(["WANDB.ENTITY", "team", "WRITERS.JSON.PERIOD", "5"])
    assert (cfg.WANDB.PROJECT, cfg.WANDB.ENTITY) == ("OneFormer", "team")
    assert CfgNode.load_cfg(cfg.dump()) == cfg


class Counting(engine.TrainerBase):
    def run_step(self):
        self.storage.put_scalars(loss=self.iter, box_count=1, debug_x=1, **{"a/loss": 1})


def test_writers_follow_the_configs_rules_periods_and_metrics(tmp_path):
    text = f"""
        OUTPUT_DIR: {tmp_path}
        WRITERS:
          BACKENDS: [json, tensorboard]
          PERIOD: 5
          WINDOW: 3
          RULES:
            - {{when: {{All: [{{IsIn: loss}}, {{Not: {{IsIn: /}}}}]}}, then: {{Prefix: 10}}}}
            - {{when: {{Glob: "debug_*"}}, then: Drop}}
            - {{when: {{IsIn: count}}, then: {{Replace: [_, /]}}}}
          METRICS:
            - {{match: "*_count", reduce: sum}}
          JSON: {{RULES: [], PERIOD: 10}}
    """
    trainer = Counting()
    trainer.register_hooks([engine.PeriodicWriter(build_writers(load(tmp_path, text)))])
    trainer.train(0, 10)
    tensorboard, json = read_tensorboard(tmp_path), read_json(tmp_path)
    assert tensorboard.names() == {"10/loss", "box/count", "a/loss"}
    assert tensorboard.series("10/loss") == [(4, 3), (9, 8)]
    assert (json.series("loss"), json.series("box_count")) == ([(9, 8)], [(9, 10)])


def test_a_plain_mapping_and_a_period_of_the_hooks_own(tmp_path):
    cfg = {"train": {"output_dir": tmp_path}, "writers": {"backends": ["json"], "period": 2}}
    trainer = Counting()
    trainer.register_hooks([engine.PeriodicWriter(build_writers(cfg), period=4)])
    trainer.train(0, 9)
    assert read_json(tmp_path).steps("loss") == [3, 7, 8]
