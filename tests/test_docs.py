"""The manual's recipes, run in the order of their page."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest

from tests.conftest import SHARED
from tests.job.processes import forked_command
from tests.running import stage
from tests.texts import ROOT
from wordtable import open_table
from wordtable.settings.manual import keys_table

PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_PLAIN_COMMAND = re.compile(r"wordtable( +(\S*=\S+|'[^']+'|[\w/-]+))+")
_FILE_COMMAND = re.compile(r"(cp|echo|mkdir|rm) ")


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def run_shell(block):
    """Run a block, and return its status. Where it is a list of simple commands, none of them imports torch anew."""
    lines = block.replace("\\\n", "").splitlines()
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    if all(_PLAIN_COMMAND.fullmatch(line) or _FILE_COMMAND.match(line) for line in lines):
        return next(filter(None, map(run_line, lines)), 0)
    return run_bash(block)


def run_line(line):
    if not _PLAIN_COMMAND.fullmatch(line):
        return run_bash(line)
    arguments = shlex.split(line)[1:]
    if "sweep" in line or any(argument.startswith("-") for argument in arguments):  # these need Hydra's own main
        done = forked_command(*arguments)
        print(done.stdout, done.stderr)
        return done.returncode
    return stage(*arguments)


def run_bash(script):
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    return subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, timeout=300).returncode


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "data").symlink_to(SHARED / "data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh|python")])
def test_the_recipes_run(page):
    for language, block in blocks(page, "sh|python"):
        if re.search('["=]data/', block) and not os.path.exists("data"):
            pytest.skip("the page's last recipes need the public corpora in ../shared/data")
        if language == "python":
            exec(block, {})
        elif not block.startswith("scripts/"):  # those install the package and run these very tests
            assert run_shell(block) == 0, block


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.skipif(
    not shutil.which("embedding-atlas"), reason="embedding-atlas, which compiles for minutes, is absent"
)
def test_the_recipe_for_embedding_atlas():
    (block,) = (block for _, block in blocks("python.md", "console") if "embedding-atlas" in block)
    assert run_shell(block.replace("$ ", "")) == 0
    mapped = pandas.read_parquet("out/atlas/data/dataset.parquet")
    assert list(mapped["word"]) == open_table("out/usages").rows()["word"].to_pylist()
    assert mapped["projection_x"].nunique() > len(mapped) / 2


@pytest.mark.slow
def test_settings_can_come_from_a_file(clone):
    (clone / "my_confs" / "experiment").mkdir(parents=True)
    (clone / "my_confs" / "experiment" / "nightly.yaml").write_text(blocks("keys.md", "yaml")[0][1])
    assert forked_command("--config-dir", "my_confs", "+experiment=nightly").returncode == 0
    assert open_table("out/nightly").vectors().dtype == "float16"


def test_the_teams_folder_is_as_the_manual_shows_it():
    assert (ROOT / "examples/team/tagger.yaml").read_text() in PAGES["schedulers.md"]


def test_the_page_of_keys_is_current():
    assert PAGES["keys.md"].endswith(keys_table())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = folder / (target or page)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_the_faiss_recipe_ranks_any_table_by_cosine(tiny, dtype):
    keys = ["stage=documents", "corpus.path=examples/corpus-news", "documents.text=true", f"model.name={tiny}"]
    stage(*keys, "output.dim=4", f"output.dtype={dtype}", "output.dir=out/chunks")
    (recipe,) = [block for _, block in blocks("documents.md", "python") if "faiss" in block]
    names = {}
    exec(recipe.partition("assert ")[0], names)  # the answer that it expects is the real model's
    vectors = open_table("out/chunks").vectors().astype(float)
    (query,) = names["query"]
    cosines = vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
    assert names["found"][0, 0] == cosines.argmax()
    assert names["cosines"][0, 0] == pytest.approx(cosines.max(), abs=1e-5)
