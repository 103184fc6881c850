"""Documents to vectors: the parts joined in the order that the data goes. Every stage and WordEmbedder run this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .corpus.documents import Document
from .model.files import ModelFiles
from .model.runner import Runner
from .pieces.layout import Layout, lay_out
from .pieces.tokenizer import Pieces
from .pooling.vectors import Advance, Part, embed
from .settings.schema import Settings
from .table.columns import Occurrences
from .words.rows import Rows, find_rows
from .words.targets import Targets


@dataclass(frozen=True)
class Prepared:
    documents: Sequence[Document]
    rows: Rows
    layout: Layout

    def vectors(self, part: Part) -> list[np.ndarray]:
        return part.vectors(
            lambda row: f"{self.rows.words[row][:60]!r} in {self.documents[self.rows.document[row]].id}"
        )

    def occurrences(self, part: Part, columns: Occurrences) -> pa.Table:
        return columns.table(self.documents, self.rows, self.layout, part.rows, self.vectors(part)[0])


class Engine:
    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        self.runner = Runner(files, settings.model, settings.window, settings.static)
        self._settings = settings

    def prepare(self, documents: Sequence[Document], targets: Targets | None = None) -> Prepared:
        """The host's share of the work. Several threads may do it at once."""
        rows = find_rows(documents, self._settings.words.rule, targets)
        splitter = self.runner.splitter
        pieces = splitter.split([document.text for document in documents], rows.text)
        return Prepared(documents, rows, lay_out(rows, pieces, splitter.unknown_id, self.runner.shape))

    def prepare_entries(self, words: list[str], ids: list[int]) -> Prepared:
        """Vocabulary entries, each a document of one piece. Not every entry could be reached from text."""
        documents = [Document("x", id="the vocabulary", spans=[(0, 1)], words=[word]) for word in words]
        rows = find_rows(documents, self._settings.words.rule)
        pieces = Pieces(np.array(ids), rows.start, rows.end, np.arange(len(ids) + 1))
        return Prepared(documents, rows, lay_out(rows, pieces, self.runner.splitter.unknown_id, self.runner.shape))

    def embed(
        self, prepared: Prepared, dtype: str, advance: Advance = lambda _: None, poolings: Sequence[str] = ()
    ) -> Iterator[Part]:
        """The device's share."""
        return embed(self.runner, prepared.layout, poolings or [self._settings.pooling], dtype, advance)
