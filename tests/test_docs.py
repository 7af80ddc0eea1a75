"""The examples in the manual run, and the manual builds."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import inversa as iv

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_of_a_page_run_as_a_script(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    (tmp_path / "page.py").write_text(EXAMPLES[page], encoding="utf-8")
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_site_builds_with_every_public_name(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "-d", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    reference = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    assert not [name for name in iv.__all__ if f'id="inversa.{name}"' not in reference]
