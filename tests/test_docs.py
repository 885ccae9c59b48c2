"""The manual's examples run, its links lead somewhere, and it has every key and name."""

import re
import runpy
import shlex

import pytest

import writers
from tests.support.processes import ROOT, run_python
from writers.config.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md"]
MANUAL = "".join(page.read_text() for page in PAGES)
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(
        re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.S)
    )
    if language in ("python", "yaml") or code.startswith("writers ")
]


@pytest.mark.commands
@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(tmp_path, language, code):
    if language == "python":
        run_python("-c", code, cwd=tmp_path)
    elif language == "yaml":
        (tmp_path / "example.yaml").write_text(code)
        cfg = writers.get_cfg()
        cfg.merge_from_file(tmp_path / "example.yaml")
        assert Settings(cfg).backends
    else:
        for line in code.splitlines():
            run_python("-m", "writers.cli", *shlex.split(line)[1:], cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_config_key_and_public_name_is_in_the_manual():
    keys = re.findall(r"^ *(\w+):", writers.get_cfg().dump(), re.M)
    names = [*writers.__all__, *writers.engine.__all__, *writers.frontends.__all__]
    assert [word for word in keys + names if not re.search(rf"\b{word}\b", MANUAL)] == []


def test_the_api_page_is_what_the_docstrings_say():
    """If not, run `make docs`."""
    tool = runpy.run_path(str(ROOT / "tools/api_reference.py"))
    assert tool["page"]() == tool["PAGE"].read_text()
