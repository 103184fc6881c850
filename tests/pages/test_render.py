"""The pages of `compare` and `senses`, from a table in which every name and text has markup."""

import base64
import hashlib
import html
import re
import shutil
from dataclasses import replace
from importlib.metadata import version

import pytest

from tests.corpus.files import save
from tests.running import stage
from tests.stages.test_compare import Page
from wordtable.comparison import usages
from wordtable.pages.provenance import _describe_layers
from wordtable.stages import senses

MARKUP = '"><img src=x>'
KEY, BY = f"key{MARKUP}", f"by{MARKUP}"
HEBREW = "IBM עובדת עם bank גדול מאוד בעיר"


@pytest.fixture(scope="module")
def table(tiny, tmp_path_factory):
    """One key has two distinct vectors, and so two senses with senses.k=2. The other key has too few usages."""
    folder = tmp_path_factory.mktemp("private-folder")
    texts = [(f"river {MARKUP} bank{MARKUP} {MARKUP}", f"bank{MARKUP}", f"name{MARKUP}")] * 8
    texts += [(f"money {MARKUP} sea {MARKUP}", "sea", f"name{MARKUP}")] * 6 + [(HEBREW, "bank", "other")] * 4
    records = [
        {
            "text": text,
            "at": [[text.index(word), text.index(word) + len(word)]],
            "id": f"{number}{MARKUP}",
            KEY: key,
            BY: f"{number % 2}{MARKUP}",
        }
        for number, (text, word, key) in enumerate(texts)
    ]
    model = shutil.copytree(tiny, folder / f"model{MARKUP}")
    stage(
        f"corpus.path={save(folder / 'a.jsonl', records)}",
        *("corpus.spans_column=at", "corpus.id_column=id", f"corpus.keep_columns=['{KEY}','{BY}']"),
        *(f"model.name='{model}'", "model.precision=fp32", "output.extra_vectors=[1]"),
        *("output.context_chars=60", f"output.dir={folder}/table"),
    )
    return folder / "table"


@pytest.fixture
def render(table, tmp_path):
    def render(name, *keys):
        own = ["compare.min_count=1", "compare.scores=[apd,jsd]"] if name == "compare" else []
        columns = [f"{name}.key='{KEY}'", f"{name}.by='{BY}'"]
        out = [f"output.dir={tmp_path}/{name}", "output.overwrite=true"]
        assert stage(f"stage={name}", f"table.path={table}", "senses.k=2", *own, *columns, *out, *keys) == 0
        (page,) = (tmp_path / name).glob("*.html")
        return page.read_text(encoding="utf-8")

    return render


def read(pattern, page):
    """Return the text of each match's group, without tags and marks of direction."""
    return [re.sub("[\u2068\u2069]", "", html.unescape(re.sub("<.*?>", "", one))) for one in re.findall(pattern, page)]


def test_the_policy_allows_the_pages_own_script(render):
    page = render("compare")
    (script,) = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert "addEventListener" in script
    assert f"script-src 'sha256-{digest}'" in page


@pytest.mark.parametrize("name", ["compare", "senses"])
def test_names_and_texts_stay_text(render, name):
    page = render(name)
    tags = Page(page).tags
    assert not [tag for tag, attributes in tags if tag == "img" or "src" in attributes]
    assert page.count("img src=x") == page.count("&#34;&gt;&lt;img src=x&gt;") > 20
    assert f"The usages of name{MARKUP}" in [attributes.get("aria-label") for _, attributes in tags]


@pytest.mark.parametrize("name", ["compare", "senses"])
def test_a_page_labels_its_axes_and_says_how_it_was_made(render, name):
    page = render(name, "table.column=embedding_1")
    (line,) = read(r'<p class="provenance">(.*?)</p>', page)
    assert line.startswith(f"Model: .../model{MARKUP}, layer 1. Method: ")
    assert line.endswith(f"with k = 2. wordtable {version('wordtable')}.")
    assert "private-folder" not in page
    assert {"PC 1 (100.0% of the variance)", "PC 2 (0.0% of the variance)"} <= set(read(r"<text.*?>(.*?)</text>", page))


def test_compare_names_the_groups_and_says_what_the_star_means(render):
    page = render("compare")
    assert read(r"<text.*?>(by.*?)</text>", page) == [f"{BY}: 0{MARKUP}", f"{BY}: 1{MARKUP}"] * 2
    assert "★ only means that the two samples differ" in read("<caption>(.*?)</caption>", page)[0]


def test_each_sense_has_its_label_and_lines_in_the_direction_of_their_script(render):
    page = render("senses")
    assert read(r"<text.*?>&#x2068;(sense.*?)</text>", page) == ["sense 0: river", "sense 1: money", "sense 0"]
    assert read(r"</span> (Sense .*)", page) == ["Sense 0: river", "Sense 1: money", "Sense 0"]
    assert read(r'<span class="line" dir="rtl">(.*)', page) == [HEBREW]
    assert read(r'<span class="line" dir="ltr">(.*)', page) == [
        f"river {MARKUP} bank{MARKUP} {MARKUP}",
        f"money {MARKUP} sea {MARKUP}",
    ]


def test_a_key_that_follows_its_documents_comes_last_also_in_several_passes(render, monkeypatch):
    assert read("<h2>(.*?)</h2>", render("senses")) == [f"name{MARKUP}", "other"]
    find = senses.find_senses
    monkeypatch.setattr(
        senses, "find_senses", lambda *given: replace(find(*given), follows_documents={f"name{MARKUP}"})
    )
    monkeypatch.setattr(usages, "_KEYS_IN_A_PASS", 1)
    page = render("senses")
    assert read("<h2>(.*?)</h2>", page) == ["other", f"name{MARKUP}"]
    assert page.count("<circle") == 18
    assert page.count('class="caution"') == 1


@pytest.mark.parametrize(
    ("settings", "described"),
    [
        ({}, "last layer"),
        ({"model.layers": [-2, -1], "model.combine": "concat"}, "the concatenation of layers -2, -1"),
        ({"model.layers": "all"}, "the mean of all layers"),
        ({"model.layers": "two_thirds"}, "the layer at two thirds of its depth"),
        ({"model.static": True}, "static embeddings"),
    ],
)
def test_the_layers_are_described(settings, described):
    assert _describe_layers({"model.layers": [-1], "model.combine": "mean"} | settings) == described
