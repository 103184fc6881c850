"""Counts a corpus in one pass: the user's words, and the units that a tokenizer's model would be handed."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from unicodedata import category

from tqdm import tqdm

from ...corpus.decision.decide import open_corpus
from ...corpus.documents import Document
from ...errors import WordtableError
from ...settings.schema import Settings
from ...words.rows import find_rows, group_documents
from ..bundle import BERT_ROLES
from ..inspector import TokenizerInspector
from ..patterns import UNSPACED_START

# Pre-tokenizers cut before spaces, so each distinct stretch between them needs to be pre-tokenized only once a group.
_STRETCH = re.compile(r"[ \t\n]*[^ \t\n]+|[ \t\n]+")


@dataclass
class CorpusCounts:
    words: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    unspaced: Counter[str] = field(default_factory=Counter)  # Chinese or Thai words, each as the unit it is alone
    has_given_words: bool = False  # the corpus has its own words
    has_touching_words: bool = False  # some word is not followed by whitespace

    @property
    def has_marks(self) -> bool:
        """Tell whether some word has a combining mark or a joiner after a letter."""
        joined = {char for char in set("".join(self.words)) if category(char)[0] == "M" or char in "\u200c\u200d"}
        return bool(joined) and any(
            before.isalpha() and char in joined for word in self.words for before, char in pairwise(word)
        )

    def count_seen(self) -> Counter[str]:
        """Count how often training met each word, also where a unit is a whole clause."""
        return self.units | self.unspaced

    def count_entries(self, inspector: TokenizerInspector) -> Counter[str]:
        """Count the words as a word-level vocabulary would spell them."""
        counts: Counter[str] = Counter()
        for word, count in self.words.items():
            entry = inspector.normalize(word).strip()
            if inspector.split_units(entry) and not any(special in word for special in BERT_ROLES.values()):
                counts[entry] += count
        # A treebank gives `do` and `n't`, and a model that reads its text meets `don't`.
        return counts | self.units if self.has_given_words and self.has_touching_words else counts


def has_corpus(settings: Settings) -> bool:
    return bool(settings.corpus.path or settings.corpus.dataset)


def read_documents(settings: Settings) -> Iterable[Document]:
    read = open_corpus(settings.corpus, settings.output.dir).documents()
    return tqdm(read, unit=" documents", delay=3, leave=False, disable=None)


def count_corpus(settings: Settings, inspector: TokenizerInspector | None = None) -> CorpusCounts:
    """Count the corpus's words and, if a tokenizer is given, its units."""
    found = CorpusCounts()
    for group in group_documents(read_documents(settings), 4_000_000):
        rows = find_rows(group, settings.words.rule)
        found.words.update(rows.words.to_pylist())
        found.has_given_words |= any(document.words is not None for document in group)
        found.has_touching_words |= not rows.text.is_space[rows.end].all()
        if inspector:
            stretches = Counter(stretch for document in group for stretch in _STRETCH.findall(document.text))
            for stretch, count in stretches.items():
                for unit in inspector.split_units(stretch):
                    found.units[unit] += count
    if not any(word.strip() for word in found.words):
        raise WordtableError("The corpus is empty: its documents hold no words. Check corpus.path and its columns.")
    if inspector and inspector.marker:
        for word in filter(UNSPACED_START.match, found.words):
            found.unspaced["".join(inspector.split_word(word))] += found.words[word]
    return found
