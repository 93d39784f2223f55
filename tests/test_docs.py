"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(doc):
    return re.findall(r"^```python\n(.*?)^```", doc.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("doc", list(filter(examples, DOCS)), ids=lambda doc: doc.name)
def test_the_examples_run_in_order(doc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(doc)), doc.name, "exec"), {})


def test_links_lead_to_files():
    links = [
        (doc, to)
        for doc in DOCS
        for to in re.findall(r"\]\(([\w./-]+)[)#]", doc.read_text("utf-8"))
    ]
    assert links
    assert not [(doc.name, to) for doc, to in links if not (doc.parent / to).exists()]
