"""Runs the Python examples of the README and of docs/, each page as one program.

`<!-- needs: cuda -->` or `<!-- needs: some_module -->` above a block leaves it out where that is
missing.
"""

import importlib.util
import re
from pathlib import Path

import pytest

import sampler

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(?:<!-- needs: (\w+) -->\n+)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def is_here(need):
    return sampler.info()["gpus"] if need == "cuda" else importlib.util.find_spec(need)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    missing = set()
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(2))
        program = compile(lines_above + block[2], page, "exec")
        if block[1] is None or is_here(block[1]):
            exec(program, names)
        else:
            missing.add(block[1])
    if missing:
        pytest.skip(f"left out the blocks that need {', '.join(sorted(missing))}; the rest passed")
