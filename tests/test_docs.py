"""The manual's recipes, run in the order of their page, with the outputs that it shows."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas
import pytest
import yaml

from tests.conftest import SHARED
from tests.job.processes import forked_command
from tests.running import stage
from tests.texts import ROOT
from wordtable import __version__, open_table

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
GENERATOR = runpy.run_path(str(ROOT / "scripts/renew_docs.py"))
RECIPE = GENERATOR["RECIPE"]
_DECIMAL = r"(-?\d+\.\d+)"
_PLAIN_COMMAND = re.compile(r"wordtable( +(\S*=\S+|'[^']+'|[\w/-]+))+")
_FILE_COMMAND = re.compile(r"(cp|echo|mkdir|rm) ")


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def is_shown(shown, printed):
    """Tell whether a page shows an output truly. `...` stands for any text, and decimals vary a little with the CPU."""
    parts = re.split(_DECIMAL, " ".join(shown.split()))
    pattern = _DECIMAL.join(".*?".join(map(re.escape, re.split(r" ?\.\.\. ?", text))) for text in parts[::2])
    match = re.fullmatch(pattern, " ".join(printed.split()))
    return bool(match) and all(
        abs(float(number) - float(found)) <= max(0.005, 2.5 * 10 ** -len(number.partition(".")[2]))
        for number, found in zip(parts[1::2], match.groups(), strict=True)
    )


def run_recipe(language, block, names):
    if language == "python":
        exec(block, names)
    elif block.startswith("scripts/demo.sh"):  # without its installation. The next line would run these very tests
        _, _, demo = (ROOT / "scripts/demo.sh").read_text().partition("scripts/setup.sh\n")
        assert run_bash(demo.replace(".venv/bin/", "")) == 0
    else:
        assert run_shell(block) == 0, block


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
    return subprocess.run(["bash", "-ec", script], timeout=300).returncode


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "data").symlink_to(SHARED / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    return tmp_path


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh|python")])
def test_the_recipes_run_and_print_what_the_page_shows(page, capfd):
    names = {}  # only the tutorial's blocks build on each other
    for language, block, shown in RECIPE.findall(PAGES[page]):
        if re.search('["=]data/', block) and not os.path.exists("data"):
            pytest.skip("the page's last recipes need the public corpora in ../shared/data")
        run_recipe(language, block, names if page == "docs/tutorial.md" else {})
        printed = capfd.readouterr().out
        assert not shown or is_shown(shown, printed), f"{block}\nprinted:\n{printed}"


@pytest.mark.parametrize("page", PAGES)
def test_every_output_follows_a_recipe_and_so_is_checked(page):
    assert len(blocks(page, "text")) == sum(bool(shown) for _, _, shown in RECIPE.findall(PAGES[page]))


@pytest.mark.parametrize(
    ("printed", "is_right"),
    [
        ("bank  0.812\nin 3 s\nrows 12\n", True),
        ("bank 0.75\nin 3 s\nrows 12", False),
        ("bank 0.81\nin 3 s\nrows 13", False),
        ("river 0.81\nin 3 s\nrows 12", False),
        ("bank 0.81\nin 3 s\nrows 12\nand more", False),
    ],
)
def test_a_wrong_output_is_noticed(printed, is_right):
    assert is_shown("bank 0.81\nin ...\nrows 12\n", printed) == is_right


@pytest.mark.slow
def test_the_notebook_runs_in_its_own_folder_and_prints_what_it_shows(clone):
    shipped, notebook = (nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4) for _ in range(2))
    nbformat.validate(shipped)
    (clone / "docs").mkdir()
    client = nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": "docs"}})
    client.execute()

    def list_printed(cells):
        return ["".join(one.text for one in cell.get("outputs", ()) if one.get("name") == "stdout") for cell in cells]

    for shown, printed in zip(list_printed(shipped.cells), list_printed(notebook.cells), strict=True):
        assert is_shown(shown, printed), printed
    assert (clone / "out/banks.png").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("clone")
@pytest.mark.skipif(
    not shutil.which("embedding-atlas"), reason="embedding-atlas, which compiles for minutes, is absent"
)
def test_the_recipe_for_embedding_atlas():
    (block,) = (block for _, block in blocks("docs/reference/python.md", "console") if "embedding-atlas" in block)
    assert run_shell(block.replace("$ ", "")) == 0
    mapped = pandas.read_parquet("out/atlas/data/dataset.parquet")
    assert list(mapped["word"]) == open_table("out/usages").rows()["word"].to_pylist()
    assert mapped["projection_x"].nunique() > len(mapped) / 2


@pytest.mark.slow
def test_settings_can_come_from_a_file(clone):
    (clone / "my_confs" / "experiment").mkdir(parents=True)
    (clone / "my_confs" / "experiment" / "nightly.yaml").write_text(
        blocks("docs/reference/command-line.md", "yaml")[0][1]
    )
    assert forked_command("--config-dir", "my_confs", "+experiment=nightly").returncode == 0
    assert open_table("out/nightly").vectors().dtype == "float16"


def test_the_teams_folder_is_as_the_manual_shows_it():
    assert (ROOT / "examples/team/tagger.yaml").read_text() in PAGES["docs/reference/command-line.md"]


def test_the_generated_files_are_current():
    """If not, run scripts/renew_docs.py."""
    assert PAGES["docs/reference/keys.md"] == GENERATOR["make_key_page"]()
    assert (ROOT / "docs/tutorial.ipynb").read_text(encoding="utf-8") == GENERATOR["make_notebook"]()


def test_every_guide_and_reference_page_is_listed():
    for page in PAGES:
        folder, _, name = page.rpartition("/")
        assert folder != "docs/guides" or f"({page})" in PAGES["README.md"]
        assert folder != "docs/reference" or name == "README.md" or f"({name})" in PAGES[f"{folder}/README.md"]


def test_the_citation_and_the_changelog_have_the_current_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == __version__
    assert PAGES["CHANGELOG.md"].startswith(f"# Changelog\n\n## {__version__}\n")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{target}#{anchor}"


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_the_faiss_recipe_ranks_any_table_by_cosine(tiny, dtype):
    keys = ["stage=documents", "corpus.path=examples/corpus-news", "documents.text=true", f"model.name={tiny}"]
    stage(*keys, "output.dim=4", f"output.dtype={dtype}", "output.dir=out/chunks")
    (recipe,) = [block for _, block in blocks("docs/guides/search.md", "python") if "faiss" in block]
    names = {}
    exec(recipe, names)
    vectors = open_table("out/chunks").vectors().astype(float)
    (query,) = names["query"]
    cosines = vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
    assert names["found"][0, 0] == cosines.argmax()
    assert names["cosines"][0, 0] == pytest.approx(cosines.max(), abs=1e-5)
