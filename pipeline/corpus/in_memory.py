"""Making documents from the texts or word lists that a Python caller passes to `WordEmbedder.embed`."""

from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from ..errors import WordtableError
from .columns.given import locate_words
from .columns.span_units import SpanUnitDetector
from .columns.spans import list_spans, locate_spans
from .documents import MAX_DOCUMENT_CHARS, Document, Unreadable, check_unicode, explain_too_long

_END = object()


def read_documents(
    documents: Any, spans: Any = None, ids: Any = None, span_unit: str | None = None
) -> Iterator[Document]:
    """Validate and yield the documents. If `spans` or `ids` is given, it must have one item for each document."""
    if span_unit not in (None, "character", "utf16", "byte"):
        raise WordtableError(f"span_unit cannot be {span_unit!r}: it takes 'character', 'utf16' or 'byte'.")
    units = SpanUnitDetector()
    given = {"documents": documents}
    if spans is not None:
        given["spans"] = spans
    if ids is not None:
        given["ids"] = ids
    columns = [iterate(name, items) for name, items in given.items()]
    for index, values in enumerate(zip_longest(*columns, fillvalue=_END)):
        found = dict(zip(given, values, strict=True))
        if short := [name for name, value in found.items() if value is _END]:
            raise WordtableError(
                f"{short[0]} has only {index} items. Give one for each document, in each of {' and '.join(given)}."
            )
        try:
            document = _make_document(index, found, span_unit, units)
            check_unicode(document.text + (document.id or ""))
        except Unreadable as problem:
            raise WordtableError(f"Document {index} cannot be read: {problem}.") from None
        yield document
    if other := units.find_other_unit():
        raise WordtableError(
            f"Document {other.record}: {other.problem}{other.detail}.\n"
            f"Give span_unit={other.unit!r}, or span_unit='character' if they are Python indices that cut words."
        )


def iterate(name: str, items: Any) -> Iterator[Any]:
    """Iterate over a list, a column or a generator. Refuse a string or a table, which would yield letters or names."""
    if isinstance(items, str | bytes):
        one = "For one text, call embed([text])." if name == "documents" else f"For one item, give {name}=[item]."
        raise WordtableError(f"embed takes a list of {name}. {one}")
    if _is_table(items):
        raise WordtableError(
            f'embed takes a list of {name}, not a whole {type(items).__name__}. Give one column, as in data["text"].'
        )
    if not isinstance(items, Iterable):
        raise WordtableError(f"embed takes a list of {name}, not {repr(items)[:60]}.")
    return (item.as_py() if isinstance(item, pa.Scalar) else item for item in items)


def _is_table(items: Any) -> bool:
    """Recognise a mapping, a data frame, an Arrow table or a Hugging Face data set, without importing their classes."""
    is_dataset = hasattr(items, "features") and not hasattr(items, "column_name")  # a data set's column has both
    return isinstance(items, Mapping) or hasattr(items, "columns") or hasattr(items, "num_columns") or is_dataset


def _make_document(index: int, found: Mapping[str, Any], span_unit: str | None, units: SpanUnitDetector) -> Document:
    item = found["documents"]
    words = list(item) if isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping | Set) else None
    if isinstance(item, str):
        document = Document(str(item))
    elif words is not None and all(isinstance(word, str) for word in words):
        _refuse_sentence_and_word(index, item)
        document = locate_words(list(map(str, words)))
    else:
        raise WordtableError(f"Document {index} is {repr(item)[:60]}. Give a string, or a list of strings.")
    if len(document.text) > MAX_DOCUMENT_CHARS:
        raise explain_too_long(f"Document {index}")
    if "spans" in found:
        if words is not None:
            raise WordtableError(
                f"Document {index} is a list of words, and spans count the characters of a text. Give a string."
            )
        spans = list_spans(_as_lists(found["spans"]), "spans")
        if span_unit is None:
            units.add(spans, document.text, index)
        document.spans = locate_spans(spans, document.text, span_unit or "character")
    own_id = found.get("ids")
    document.index = index
    document.id = str(index if own_id is None else own_id)
    return document


def _refuse_sentence_and_word(index: int, item: Any) -> None:
    """Refuse the (sentence, word) tuple that minicons takes, which would otherwise count as two given words."""
    if isinstance(item, tuple) and len(item) == 2 and len(item[0].split()) >= 3 and item[1] in item[0]:
        raise WordtableError(
            f"Document {index} looks like a (sentence, word) pair, but a list or tuple is taken as given words, "
            "with one row for each item.\n"
            "For the vector of a word in its sentence, call embed([sentence], only=[word]), or "
            "embed([sentence], spans=[[(start, end)]]). If the two items are your words, give them as a list."
        )


def _as_lists(value: Any) -> Any:
    """Turn tuples and arrays, however nested, into lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value
