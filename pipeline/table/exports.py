"""A table as the files that other tools read.

In an export by row, row n of the table is vector n. An export by word leaves out the rows whose status is unknown.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..vector_columns import list_vector_columns
from . import model2vec
from .labels import count_unknown, escape_line, format_cell, read_known_vectors, read_labels
from .pharaoh import write_pharaoh
from .reader import Table, choose_vector_column, record_of
from .vectors import vector_column

log = logging.getLogger(__name__)

Writer = Callable[[Table, IO[bytes]], None]

_SPACE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]")
_MOST_MEAN_LENGTH = 300  # the projector takes a column whose cells average at most so many characters


def _make_word2vec_keys(table: Table) -> Iterator[str]:
    """Yield word2vec keys: whitespace and control characters become _, and a repeated key gets #2, #3 and so on."""
    words = set(read_labels(table, known_only=True))
    plain = {_SPACE.sub("_", word) or "_" for word in words}
    used: set[str] = set()
    repeats: Counter[str] = Counter()
    for word in read_labels(table, known_only=True):
        stem = _SPACE.sub("_", word) or "_"
        key = stem
        if stem in used or (stem != word and stem in words):  # a word that is really spelled so keeps the key
            while key in plain:
                repeats[stem] += 1
                key = f"{stem}#{repeats[stem] + 1}"
        else:
            used.add(stem)
        yield key


def _format_vectors(batches: Iterable[np.ndarray], separator: str) -> Iterator[str]:
    """Format each vector as the shortest decimals that read back as the same float32."""
    for vectors in filter(len, batches):
        yield from pc.binary_join(vector_column(vectors).cast(pa.list_(pa.string())), separator).to_pylist()


def _format_word2vec_header(table: Table) -> bytes:
    return f"{len(table) - count_unknown(table)} {table.dim}\n".encode()


def _write_word2vec(table: Table, file: IO[bytes]) -> None:
    file.write(_format_word2vec_header(table))
    for key, numbers in zip(_make_word2vec_keys(table), _format_vectors(read_known_vectors(table), " "), strict=True):
        file.write(f"{key} {numbers}\n".encode())


def _write_word2vec_binary(table: Table, file: IO[bytes]) -> None:
    file.write(_format_word2vec_header(table))
    vectors = (vector for batch in read_known_vectors(table) for vector in batch)
    for key, vector in zip(_make_word2vec_keys(table), vectors, strict=True):
        file.write(key.encode() + b" " + vector.tobytes() + b"\n")


def _write_word_list(table: Table, file: IO[bytes]) -> None:
    for word in read_labels(table):
        file.write(escape_line(word).encode() + b"\n")


def _write_metadata(table: Table, file: IO[bytes]) -> None:
    """Write the label and every small column. The projector wants a header if and only if there are several."""
    names = _choose_metadata_columns(table)
    file.write(_format_metadata_line(names))
    for rows in table.row_groups(names):
        for values in zip(*(column.to_pylist() for column in rows.columns), strict=True):
            file.write(_format_metadata_line(values))


def _choose_metadata_columns(table: Table) -> list[str]:
    """Name the key columns, and then all others but lists and long texts. Log which are left out."""
    keys = record_of(table).key_columns
    of_vectors = [name for column in list_vector_columns(table.schema) for name in column.stored_names]
    names = [
        field.name for field in table.schema if not pa.types.is_nested(field.type) and field.name not in of_vectors
    ]
    sample = next(table.row_groups(names), table.schema.empty_table())[:1000]
    texts = [name for name in names if pa.types.is_string(sample[name].type) or pa.types.is_binary(sample[name].type)]
    large = [
        name
        for name in texts
        if name not in (*keys, "context") and (pc.mean(pc.binary_length(sample[name])).as_py() or 0) > _MOST_MEAN_LENGTH
    ]
    left_out = [name for name in table.schema.names if name in large or name not in (*names, *of_vectors)]
    if left_out:
        log.info("Not in metadata.tsv, because they hold lists or long texts: %s.", ", ".join(left_out))
    return [*keys, *(name for name in names if name not in (*keys, *large))]


def _format_metadata_line(values: Iterable[Any]) -> bytes:
    """Join cells for the projector, which splits at tabs and knows no quoting.

    A quote that starts a cell gets a backslash, because a CSV reader would read on to the next one.
    """
    cells = (f"\\{cell}" if cell.startswith('"') else cell for cell in map(format_cell, values))
    return "\t".join(cells).encode() + b"\n"


def _write_vectors_tsv(table: Table, file: IO[bytes]) -> None:
    for numbers in _format_vectors((vectors.astype("<f4") for _, vectors in table.batches(4096, [])), "\t"):
        file.write(numbers.encode() + b"\n")


def _write_projector_config(table: Table, file: IO[bytes]) -> None:
    file.write(
        b'embeddings {\n  tensor_name: "words"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
    )


def _write_npy(table: Table, file: IO[bytes]) -> None:
    size = 2 if choose_vector_column(table).dtype == "float16" else 4
    header = {"descr": f"<f{size}", "fortran_order": False, "shape": (len(table), table.dim)}
    np.lib.format.write_array_header_1_0(file, header)
    for _, vectors in table.batches(columns=[]):
        file.write(vectors.tobytes())


def _write_rows(table: Table, file: IO[bytes]) -> None:
    """Write every column but the vectors. Text is in quotes, so that R takes no ' or # for anything else."""
    of_vectors = [name for column in list_vector_columns(table.schema) for name in column.stored_names]
    names = [name for name in table.schema.names if name not in of_vectors]
    file.write(("\t".join(map(_format_quoted, names)) + "\n").encode())
    for rows in table.row_groups(names):
        columns = [rows[name].to_pylist() for name in names]
        file.write("".join("\t".join(map(_format_quoted, row)) + "\n" for row in zip(*columns, strict=True)).encode())


def _format_quoted(value: Any) -> str:
    if value is None or isinstance(value, int | float):
        return format_cell(value) if isinstance(value, float) or value is None else str(value).upper()
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    return '"' + (text and format_cell(text)).replace('"', '""') + '"'


BY_WORD = ("word2vec", "word2vec_binary", "model2vec")
FORMATS: dict[str, dict[str, Writer]] = {
    "word2vec": {"vectors.txt": _write_word2vec},
    "word2vec_binary": {"vectors.bin": _write_word2vec_binary},
    "projector": {
        "vectors.tsv": _write_vectors_tsv,
        "metadata.tsv": _write_metadata,
        "projector_config.pbtxt": _write_projector_config,
    },
    "tsv": {"rows.tsv": _write_rows},
    "model2vec": {
        "tokenizer.json": model2vec.write_tokenizer,
        "model.safetensors": model2vec.write_matrix,
        "config.json": model2vec.write_config,
        "modules.json": model2vec.write_modules,
    },
    "pharaoh": {"links.txt": write_pharaoh},
    "npy": {"vectors.npy": _write_npy, "words.txt": _write_word_list},
}
