import re

from tests.support.processes import ROOT

LAYERS = """notices checks locks files shutdown registry events rules record ranks backends config
folder run engine frontends integrations examples cli""".split()  # noqa: SIM905


def test_imports_run_one_way():
    for path in (ROOT / "writers").rglob("*.py"):
        layer = path.relative_to(ROOT / "writers").parts[0].removesuffix(".py")
        imported = re.findall(r"from writers(?:\.| import )([a-z]+)", path.read_text())
        if layer != "__init__":
            assert set(imported) <= set(LAYERS[: LAYERS.index(layer) + 1]), path
