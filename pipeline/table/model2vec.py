"""A table of distinct words as a folder that model2vec's `StaticModel` and `SentenceTransformer` load."""

import json
import logging
from collections import Counter
from typing import IO

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from ..errors import WordtableError
from ..runtime.logs import list_some
from .labels import read_known_vectors, read_labels
from .reader import Table

log = logging.getLogger(__name__)

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}_])+"
_WORD = rf"{_LETTERS}(?:[-'’]{_LETTERS})*|\S"
_UNKNOWN = " "  # no text gives it as a word, and model2vec leaves its row out of every mean


def write_tokenizer(table: Table, file: IO[bytes]) -> None:
    """Write a tokenizer in which word n of the table is entry n. One that it would split is matched before that."""
    words = _list_words(table)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate([*words, _UNKNOWN])}, _UNKNOWN))
    splitter = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    tokenizer.pre_tokenizer = splitter
    lowercase = normalizers.Lowercase()
    if all(lowercase.normalize_str(word) == word for word in words):
        tokenizer.normalizer = lowercase
    is_spaced = pre_tokenizers.Split(Regex(_UNSPACED), "removed")
    tokenizer.add_tokens(
        [
            AddedToken(word, single_word=is_spaced.pre_tokenize_str(word) == [(word, (0, len(word)))])
            for word in words
            if splitter.pre_tokenize_str(word) != [(word, (0, len(word)))]
        ]
    )
    found = tokenizer.encode_batch_fast(words, add_special_tokens=False)
    if others := [word for at, word in enumerate(words) if found[at].ids != [at]]:
        log.warning("In model2vec, no text gives these words as one token: %s.", list_some(list(map(repr, others))))
    file.write(tokenizer.to_str().encode())


def write_matrix(table: Table, file: IO[bytes]) -> None:
    """Write safetensors a batch at a time, which its library cannot."""
    rows = len(_list_words(table)) + 1
    tensor = {"dtype": "F32", "shape": [rows, table.dim], "data_offsets": [0, 4 * rows * table.dim]}
    header = json.dumps({"embeddings": tensor}).ljust(256).encode()
    file.write(len(header).to_bytes(8, "little") + header)
    for vectors in read_known_vectors(table):
        file.write(vectors.tobytes())
    file.write(np.zeros(table.dim, "<f4").tobytes())


def write_config(table: Table, file: IO[bytes]) -> None:
    config = {
        "model_type": "model2vec",
        "architectures": ["StaticModel"],
        "hidden_dim": table.dim,
        "embedding_dtype": "float32",
        "normalize": False,
        "max_length": None,  # without this key, model2vec cuts a text at 512 tokens
    }
    file.write(json.dumps(config).encode())


def write_modules(table: Table, file: IO[bytes]) -> None:
    """Write the file by which sentence-transformers recognises a static model."""
    module = {"idx": 0, "name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}
    file.write(json.dumps([module]).encode())


def _list_words(table: Table) -> list[str]:
    words = list(read_labels(table, known_only=True))
    if repeated := [word for word, count in Counter([*words, _UNKNOWN]).items() if count > 1]:
        raise WordtableError(
            f"export.format=model2vec needs one row for each word, and the table has several for {repeated[0]!r}.\n"
            "Run stage=types on it first, and export the result."
        )
    return words
