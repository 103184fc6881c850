"""A table as the files that other tools read. Row n of the table is always vector n of the export."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .columns import vector_column
from .reader import Table

Writer = Callable[[Table, IO[bytes]], None]

_SPACE = re.compile(r"[\s\x00]")
_UNSAFE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029]|^[\s\ufeff]|\s$")
_NAMED = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


def on_one_line(word: str) -> str:
    """Escapes all that could end a line or a cell, or be trimmed. No two words come out the same."""
    return _UNSAFE.sub(lambda match: _NAMED.get(match[0]) or rf"\u{ord(match[0]):04x}", word) or r"\e"


def _words(table: Table) -> Iterator[str]:
    for rows in table.row_groups(["word"]):
        yield from rows["word"].to_pylist()


def _keys(table: Table) -> Iterator[str]:
    """word2vec keys: whitespace becomes _, and a key met again gets #2, #3 and so on."""
    words = set(_words(table))
    plain = {_SPACE.sub("_", word) or "_" for word in words}
    used: set[str] = set()
    repeats: Counter[str] = Counter()
    for word in _words(table):
        key = stem = _SPACE.sub("_", word) or "_"
        if stem in used or (stem != word and stem in words):  # a word that is really spelled so keeps the key
            while key in plain:
                repeats[stem] += 1
                key = f"{stem}#{repeats[stem] + 1}"
        else:
            used.add(stem)
        yield key


def _numbers(table: Table, separator: str) -> Iterator[str]:
    """Each vector as the shortest decimals that read back as the same float32."""
    for _, vectors in table.batches(4096, columns=[]):
        yield from pc.binary_join(
            vector_column(vectors.astype(np.float32)).cast(pa.list_(pa.string())), separator
        ).to_pylist()


def _word2vec(table: Table, file: IO[bytes]) -> None:
    file.write(f"{len(table)} {table.dim}\n".encode())
    for key, numbers in zip(_keys(table), _numbers(table, " "), strict=True):
        file.write(f"{key} {numbers}\n".encode())


def _word2vec_binary(table: Table, file: IO[bytes]) -> None:
    file.write(f"{len(table)} {table.dim}\n".encode())
    vectors = (vector for _, batch in table.batches(columns=[]) for vector in batch.astype("<f4"))
    for key, vector in zip(_keys(table), vectors, strict=True):
        file.write(key.encode() + b" " + vector.tobytes() + b"\n")


def _word_list(table: Table, file: IO[bytes]) -> None:
    for word in _words(table):
        file.write(on_one_line(word).encode() + b"\n")


def _tensor(table: Table, file: IO[bytes]) -> None:
    for numbers in _numbers(table, "\t"):
        file.write(numbers.encode() + b"\n")


def _projector_config(table: Table, file: IO[bytes]) -> None:
    file.write(
        b'embeddings {\n  tensor_name: "words"\n  tensor_path: "vectors.tsv"\n  metadata_path: "metadata.tsv"\n}\n'
    )


def _npy(table: Table, file: IO[bytes]) -> None:
    size = table.schema.field("embedding").type.value_type.byte_width
    header = {"descr": f"<f{size}", "fortran_order": False, "shape": (len(table), table.dim)}
    np.lib.format.write_array_header_1_0(file, header)
    for _, vectors in table.batches(columns=[]):
        file.write(vectors.tobytes())


FORMATS: dict[str, dict[str, Writer]] = {
    "word2vec": {"vectors.txt": _word2vec},
    "word2vec_binary": {"vectors.bin": _word2vec_binary},
    "projector": {"vectors.tsv": _tensor, "metadata.tsv": _word_list, "projector_config.pbtxt": _projector_config},
    "npy": {"vectors.npy": _npy, "words.txt": _word_list},
}
