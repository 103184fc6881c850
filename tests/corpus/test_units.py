"""Hard-wrapped prose is read by paragraph, and text whose lines mean something is read by line."""

import random
import textwrap

import numpy as np
import pytest

from tests.corpus.files import planned, put, texts, tuples
from tests.plain import vectors
from wordtable.corpus.documents import Document
from wordtable.pieces.spacing import make_split
from wordtable.pieces.splitter import Pieces
from wordtable.words.text import Text

WORDS = (
    "the a of and to in was had it that with for by from river ferry morning harbour keeper walked slowly across "
    "narrow bridge while children waited under old trees nobody remembered afterwards how long rain continued"
).split()


def write_sentence(draw, least=5, most=28):
    words = [draw.choice(WORDS) + "," * (draw.random() < 0.07) for _ in range(draw.randint(least, most))]
    return " ".join(words).rstrip(",").capitalize() + draw.choice(".....?!")


def write_paragraphs(seed, count=8):
    draw = random.Random(seed)
    return [" ".join(write_sentence(draw) for _ in range(draw.randint(2, 7))) for _ in range(count)]


def wrap(paragraphs, width=72, **options):
    return "\n\n".join(textwrap.fill(paragraph, width, **options) for paragraph in paragraphs) + "\n"


def find_unit(tmp_path, content):
    [source] = planned(put(tmp_path / "a.txt", content))[0].sources
    return source.reading.unit


LAYOUTS = {
    "plain": wrap,
    "narrow": lambda paragraphs: wrap(paragraphs, 50),
    "wide, from Windows": lambda paragraphs: wrap(paragraphs, 100).replace("\n", "\r\n"),
    "indented": lambda paragraphs: wrap(paragraphs, initial_indent="      ", subsequent_indent="    "),
    "flowed": lambda paragraphs: wrap(paragraphs).replace("\n", " \n"),
    "a book": lambda paragraphs: "THE FERRY\n\nContents\n\nI. Dawn\nII. Noon\n\n\nCHAPTER I\n\n" + wrap(paragraphs),
    "an e-mail": lambda paragraphs: (
        f"From: ann@example.org\nSubject: Ferry\n\nDear Bo,\n\n{wrap(paragraphs[:3])}\nAnn\n"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_wrapped_prose_is_read_by_paragraph(layout, tmp_path):
    for seed in range(20):
        paragraphs = write_paragraphs(seed)
        found = [" ".join(text.split()) for text in texts(put(tmp_path / "a.txt", LAYOUTS[layout](paragraphs)))]
        assert set(paragraphs[:3]) <= set(found), seed


def write_verse(draw):
    """Write lines of about one length, in lower case, which is as close as verse comes to wrapped prose."""
    line = ""
    while len(line) < draw.gauss(52, 4):
        line += draw.choice(WORDS) + " "
    return line.strip() + draw.choice(["", "", ","])


LINES = {
    "sentences": write_sentence,
    "sentences of one length": lambda draw: write_sentence(draw, 11, 11),
    "a transcript": lambda draw: write_sentence(draw).lower()[:-1].replace(",", ""),
    "a transcript of one length": lambda draw: write_sentence(draw, 12, 12).lower()[:-1].replace(",", ""),
    "tokenized": lambda draw: write_sentence(draw).lower()[:-1] + " .",
    "words": lambda draw: draw.choice(WORDS),
    "a chat": lambda draw: f"{draw.choice(['ann', 'bo'])}: {write_sentence(draw, 10, 12).lower()[:-1]}",
    "a timed chat": lambda draw: f"[09:{draw.randint(10, 59)}] <ann> {write_sentence(draw, 8, 10).lower()[:-1]}",
    "a chat with tabs": lambda draw: f"09:{draw.randint(10, 59)}\tann\t{write_sentence(draw)}",
    "verse": lambda draw: write_verse(draw).capitalize(),
    "verse in lower case": write_verse,
    "indented paragraphs": lambda draw: "\t" + " ".join(write_sentence(draw) for _ in range(4)),
    "Chinese": lambda draw: "".join(draw.choices("河水山人天日月木", k=45)),
}


@pytest.mark.parametrize("kind", LINES)
@pytest.mark.parametrize("lines_together", [4, 8, 40])
def test_lines_that_mean_something_are_read_by_line(kind, lines_together, tmp_path):
    for seed in range(10):
        draw = random.Random(seed)
        blocks = ["\n".join(LINES[kind](draw) for _ in range(lines_together)) for _ in range(40 // lines_together)]
        end = "." if "verse" in kind else ""
        assert find_unit(tmp_path, "\n\n".join(block.rstrip(",") + end for block in blocks)) == "line", seed


def test_of_the_public_corpora_only_the_novel_is_wrapped(data):
    paths = sorted(data.glob("**/*.txt"))
    units = {path.name: planned(path)[0].sources[0].reading.unit for path in paths}
    assert len(units) > 5
    assert [name for name, unit in units.items() if unit != "line"] == ["alice.txt"]


@pytest.mark.parametrize("keys", [[], ["stage=documents", "documents.unit=sentence"]], ids=["words", "sentences"])
@pytest.mark.parametrize("layout", ["plain", "indented", "flowed"])
@pytest.mark.parametrize("model", ["distilbert/distilgpt2"])
def test_the_model_reads_a_wrap_as_one_space(model, layout, keys, extract, tmp_path):
    paragraphs = write_paragraphs(0, 3)
    content = LAYOUTS[layout](paragraphs).replace("      ", "").replace(" \n \n", "\n\n").rstrip()
    keys = [f"model.name={model}", *keys]
    wrapped = extract(f"corpus.path={put(tmp_path / 'a.txt', content)}", *keys, static=False)
    plain = extract(f"corpus.path={put(tmp_path / 'b.txt', chr(10).join(paragraphs))}", *keys, static=False)
    assert np.allclose(vectors(wrapped), vectors(plain), atol=1e-3)
    if "word" in wrapped.column_names:
        stored = content.split("\n\n")
        places = tuples(wrapped, "doc_index", "start", "end")
        assert [stored[number][start:end] for number, start, end in places] == plain["word"].to_pylist()


class EachCharacter:
    def split(self, texts, starts):
        start = np.concatenate([first + np.arange(len(text)) for text, first in zip(texts, starts, strict=True)])
        edges = np.cumsum([0, *map(len, texts)])
        return Pieces(np.array([ord(char) for text in texts for char in text]), start, start + 1, edges)


@pytest.mark.parametrize("seed", range(20))
def test_pieces_keep_their_places_when_wraps_are_removed(seed):
    draw = random.Random(seed)
    documents = [
        Document("a" + "".join(draw.choices("ab😀  \t\n", k=30)), is_wrapped=draw.random() < 0.7) for _ in range(6)
    ]
    text = Text([document.text for document in documents])
    pieces = make_split(EachCharacter(), documents, text)([one.text for one in documents[1:]], text.starts[1:-1])
    for char, start, end in zip(map(chr, pieces.ids), pieces.start, pieces.end, strict=True):
        assert text.string[start:end] == char or (char + text.string[start:end]).isspace()
    for document, first, end in zip(documents[1:], pieces.edges, pieces.edges[1:], strict=False):
        read = "".join(map(chr, pieces.ids[first:end]))
        assert "\n" not in read if document.is_wrapped else read == document.text
    assert (np.diff(pieces.start) >= 0).all()
