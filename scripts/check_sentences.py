"""Measures the F1 of sentence boundaries on treebanks, for our splitter and its alternatives.

python scripts/check_sentences.py treebanks/*.conllu

A treebank's sentences are joined into its paragraphs, or into runs of ten where it marks none. Only the boundaries
inside such a text count. A file's name must begin with its language. sentencex is measured if it is installed.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import conllu
import numpy as np
from icu4py.breakers import SentenceBreaker

from wordtable.words.rules import find_boundaries, find_words
from wordtable.words.sentences import find_sentence_ends
from wordtable.words.text import Text

FindEnds = Callable[[str, str], Sequence[int]]  # takes a text and its language


def find_icu_ends(text: str, language: str) -> Sequence[int]:
    return find_boundaries(Text([text]), SentenceBreaker(text, f"{language}@ss=standard")).tolist()


def find_sentencex_ends(text: str, language: str) -> Sequence[int]:
    import sentencex

    return [sentence["end_index"] for sentence in sentencex.get_sentence_boundaries(language, text)]


SPLITTERS: dict[str, FindEnds] = {
    "wordtable": lambda text, _: find_sentence_ends([text]).tolist(),
    "wordtable 0.3": lambda text, _: find_sentence_ends([text], is_legacy=True).tolist(),
    "ICU with suppressions": find_icu_ends,
}


def read_paragraphs(path: Path) -> Iterator[list[str]]:
    content = path.read_text(encoding="utf-8")
    has_marks = "# newpar" in content
    paragraph: list[str] = []
    for sentence in conllu.parse(content):
        is_marked = any(key.startswith(("newpar", "newdoc")) for key in sentence.metadata)
        if paragraph and (is_marked if has_marks else len(paragraph) == 10):
            yield paragraph
            paragraph = []
        paragraph.append(sentence.metadata["text"])
    yield paragraph


def measure_f1(paragraphs: Sequence[list[str]], language: str, find_ends: FindEnds) -> float:
    space = "" if language in ("zh", "ja") else " "
    hits = total = 0
    for sentences in paragraphs:
        text = space.join(sentences)
        starts, _ = find_words(Text([text]), "unicode")
        right, found = (
            set(np.searchsorted(starts, ends).tolist()) - {0, len(starts)}
            for ends in (np.cumsum([len(one + space) for one in sentences]), find_ends(text, language))
        )
        hits += len(right & found)
        total += len(right) + len(found)
    return 200 * hits / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebanks", type=Path, nargs="+")
    parser.add_argument("--lower", action="store_true", help="put the text in lower case first")
    asked = parser.parse_args()
    splitters = SPLITTERS | ({"sentencex": find_sentencex_ends} if find_spec("sentencex") else {})
    for path in asked.treebanks:
        paragraphs = [[one.lower() if asked.lower else one for one in found] for found in read_paragraphs(path)]
        language = path.name.partition("_")[0]
        scores = (f"{name} {measure_f1(paragraphs, language, one):.1f}" for name, one in splitters.items())
        print(f"{path.name}: {', '.join(scores)}")


if __name__ == "__main__":
    main()
