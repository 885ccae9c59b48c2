from tests.support.processes import ROOT, run_code

PLUGIN = """
from writers import Backend, BaseRule

class Shout(BaseRule):
    def __call__(self, name):
        return name.upper()

class PrintWriter(Backend):
    def __init__(self, output_dir, greeting):
        self.words = greeting, output_dir

    def write(self, batch):
        print(*self.words, batch.scalars)
"""

USE = """
import writers
cfg = writers.get_cfg()
cfg.merge_from_list(["WRITERS.RULES", "[{then: Shout}]", "writers.print.greeting", "hello"])
with writers.open_run("run", ["print"], cfg=cfg) as storage:
    storage.put_scalar("x", 1)
"""


def test_entry_points_add_a_back_end_and_a_rule(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[writers.backends]\nprint = plugin:PrintWriter\n[writers.rules]\nShout = plugin:Shout\n"
    )
    output = run_code(USE, cwd=tmp_path, env={"PYTHONPATH": f"{ROOT}:{tmp_path}"})
    assert output == "hello run [('X', 0, 1.0)]\n"


def test_the_registries_do_too(tmp_path):
    register = """
from writers.registry import BACKEND_REGISTRY, RULE_REGISTRY
BACKEND_REGISTRY.register(PrintWriter)
RULE_REGISTRY.register(Shout)
"""
    assert run_code(PLUGIN + register + USE, cwd=tmp_path) == "hello run [('X', 0, 1.0)]\n"
