"""The rows of a table nearest to a word."""

from ..errors import WordtableError
from ..settings.schema import Settings
from ..table.exports import on_one_line
from ..table.nearest import nearest
from ..table.reader import open_table


def run(settings: Settings) -> None:
    if settings.neighbors.word is None:
        raise WordtableError("neighbors.word is not set. Name the word to look up, as in neighbors.word=river.")
    table = open_table(settings.table.required_path(), storage_options=settings.table.storage_options)
    columns = ["word", *(name for name in ("doc_id", "word_index", "context") if name in table.schema.names)]
    for row in nearest(table, settings.neighbors.word, settings.neighbors.k, columns).to_pylist():
        if "context" in row:
            row["context"] = " ".join(row["context"].split())
        word, *place = (on_one_line(str(row[name])) for name in columns)
        print(word, f"{row['cosine']:.4f}", *place, sep="\t")
