import re
import shutil
from pathlib import Path

import pytest

from radiographs import radiograph, saved

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [it for it in PAGES if "```python" in it.read_text()], ids=lambda it: it.name)
def test_the_examples_run(page, bundle, images, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bundle.folder, "bundle")
    shutil.copy(images[0], "chest.png")
    saved(radiograph(), "chest.dcm")
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, {"__name__": "example"})
        assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower().replace("-", " ")
