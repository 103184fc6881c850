"""Regenerates the key reference from the declarations of the keys, and the notebook from the tutorial."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wordtable.settings.manual import format_key_reference

DOCS = Path(__file__).resolve().parents[1] / "docs"
# A block that runs, and the output that may follow it.
RECIPE = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)

_GO_TO_ROOT = 'import os\n\nif not os.path.isdir("examples"):  # Jupyter starts in docs/\n    os.chdir("..")'


def make_key_page() -> str:
    reference = format_key_reference()
    introduction, _, _ = (DOCS / "reference/keys.md").read_text(encoding="utf-8").partition(reference.split("\n")[0])
    return introduction + reference


def make_notebook() -> str:
    cells = list(_list_cells((DOCS / "tutorial.md").read_text(encoding="utf-8")))
    cells.insert(1, _make_code_cell(_GO_TO_ROOT, None))
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _list_cells(page: str) -> Iterator[dict[str, Any]]:
    page = page.replace("[a notebook](tutorial.ipynb)", "[the manual](tutorial.md)")
    prose, *rest = RECIPE.split(page)
    yield _make_cell("markdown", prose)
    for language, code, output, prose in zip(*[iter(rest)] * 4, strict=True):
        yield _make_code_cell(f"%%bash\n{code}" if language == "sh" else code, output)
        yield _make_cell("markdown", prose)


def _make_code_cell(code: str, output: str | None) -> dict[str, Any]:
    outputs = [{"name": "stdout", "output_type": "stream", "text": output.splitlines(True)}] if output else []
    return _make_cell("code", code) | {"execution_count": None, "outputs": outputs}


def _make_cell(kind: str, source: str) -> dict[str, Any]:
    return {"cell_type": kind, "metadata": {}, "source": source.strip().splitlines(True)}


if __name__ == "__main__":
    (DOCS / "reference/keys.md").write_text(make_key_page(), encoding="utf-8")
    (DOCS / "tutorial.ipynb").write_text(make_notebook(), encoding="utf-8")
