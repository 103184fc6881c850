"""The preview of worker.plan_only: the corpus's first documents and their words."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import attrgetter

from ...corpus.decision.inspection import read_first_documents
from ...corpus.reader import Corpus
from ...runtime.logs import one_line
from ...words.rows import find_rows

_DOCUMENTS = 3  # of each split
_CHARS = 200
_WORDS = 30


def preview_corpus(corpus: Corpus, rule: str) -> Iterator[str]:
    for split, sources in groupby(corpus.sources, attrgetter("split")):
        yield f"The first documents of the split {split}:"
        documents = (
            one for source in sources for one in read_first_documents(source, corpus.new_columns(), _DOCUMENTS)
        )
        for document in islice(documents, _DOCUMENTS):
            words = find_rows([document], rule).words
            yield one_line(f"  {document.id}: {document.text[:_CHARS]}{'…' * (len(document.text) > _CHARS)}")
            yield one_line(f"    words: {' | '.join(words[:_WORDS].to_pylist())}{' …' * (len(words) > _WORDS)}")
