import re
from pathlib import Path

import pytest

from thetahat.families import catalog

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_examples_run(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)), {})
    assert capsys.readouterr().out


def test_the_family_table_is_current():
    for kind, names in catalog.KINDS.items():
        assert f"| {kind} | {' '.join(f'`{catalog.named(name)!r}`' for name in names)} |" in PAGES["families.md"]
