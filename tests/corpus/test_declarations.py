"""Each entry of FORMATS must agree with the readers, the settings and the manual."""

from dataclasses import replace

import pytest

from tests.corpus.files import put, refusal, texts
from tests.texts import ROOT
from wordtable.corpus.formats.input_file import load_reader
from wordtable.settings.formats import FORMATS, Format
from wordtable.settings.schema import KEYS


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_names_a_reader(name):
    assert name == "archive" or callable(load_reader(name))


def test_no_extension_names_two_formats():
    extensions = [extension for declared in FORMATS.values() for extension in declared.extensions]
    assert len(extensions) == len(set(extensions))


def test_the_manual_has_each_format_with_its_extensions():
    page = (ROOT / "docs/reference/corpora.md").read_text()
    rows = [line.split("|")[1:3] for line in page.splitlines() if line.startswith("| `")]
    for name, declared in FORMATS.items():
        if declared.is_selectable:
            listed = next(extensions for names, extensions in rows if f"`{name}`" in names)
            assert all(f"`{extension}`" in listed for extension in declared.extensions)


def test_the_declarations_decide_the_extension_the_reader_and_the_keys(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "notes", Format("text.read_text", extensions=(".notes",)))
    monkeypatch.setitem(KEYS, "corpus.unit", replace(KEYS["corpus.unit"], formats=["text", "notes"]))
    path = put(tmp_path / "a.notes.gz", "one\ntwo\n\nthree\n")
    assert texts(path, unit="paragraph", shard_bytes=1) == ["one\ntwo", "three"]
    assert "corpus.skip_rows does not apply to notes" in refusal(path, skip_rows=1)
