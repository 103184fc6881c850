"""Running text to pieces with true offsets, for any fast tokenizer."""

import json
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from tokenizers import Encoding, Regex, Tokenizer, models, normalizers

from ..words.text import Ints, Text, offsets

_CHARS_A_CALL = 250_000  # the tokenizer holds about 100 bytes for each character of a call


@dataclass(frozen=True)
class Pieces:
    ids: Ints  # [pieces], without special tokens
    start: Ints  # [pieces], in the joined text
    end: Ints
    edges: Ints  # [documents + 1], where each document's pieces start


class Splitter:
    """Takes over a tokenizer from transformers and changes it in place: pass one that nothing else uses."""

    def __init__(self, tokenizer: Any, prefix: str | None = None) -> None:
        backend: Tokenizer = tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        self.unknown_id: int = -1 if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        framed = backend.encode("a")
        inner = [place for place, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self._backend, self._mending = backend, threading.Lock()
        self._reachable = _reachable_special_entries(backend, set(tokenizer.all_special_ids))
        _keep_offsets_at_the_start(backend)
        self._dropped_id = _mark_dropped_characters(backend)
        self._prefix, prefix_ids = self._read_prefix(prefix or "")
        self._prefix_pieces = len(prefix_ids)
        # What stands before and after the pieces in every window.
        self.head: list[int] = framed.ids[: inner[0]] + prefix_ids
        self.tail: list[int] = framed.ids[inner[-1] + 1 :]

    def split(self, texts: Sequence[str], text: Text) -> Pieces:
        ids, places = [], []
        counts: list[int] = []
        for group in _groups([self._prefix + one for one in texts] if self._prefix else texts):
            encodings, found = self._encode(group)
            counts += map(len, encodings)
            ids.append(found)
            pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
            places.append(np.fromiter(chain.from_iterable(pairs), np.int64, 2 * len(ids[-1])))
        document = np.repeat(np.arange(len(texts)), counts)
        all_ids, spans = np.concatenate(ids), np.concatenate(places).reshape(-1, 2) - len(self._prefix)
        keep = all_ids != self._dropped_id
        if self._prefix:
            place = np.arange(len(all_ids)) - offsets(np.array(counts))[document]
            keep &= (place >= self._prefix_pieces) | (spans[:, 1] > 0)
        if not keep.all():
            all_ids, spans, document = all_ids[keep], spans[keep], document[keep]
        spans = np.maximum(spans, 0) + text.starts[document, None]
        return Pieces(all_ids, spans[:, 0], spans[:, 1], offsets(np.bincount(document, minlength=len(texts))))

    def spell(self, ids: Ints) -> list[str]:
        return [self._backend.id_to_token(piece).removeprefix(_OUT_OF_REACH) for piece in ids.tolist()]

    def _encode(self, texts: list[str]) -> tuple[list[Encoding], Ints]:
        """Taking special entries out of reach costs seconds for a large vocabulary, so it waits until one is hit."""
        reachable = self._reachable
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64)
        if reachable and np.isin(ids, list(reachable)).any():
            tokens = "".join(chain.from_iterable(encoding.tokens for encoding in encodings))
            if any(name in tokens for name in reachable.values()):  # else they are truly unknown characters
                with self._mending:
                    if self._reachable:
                        self._backend = _out_of_reach(self._backend, reachable)
                        self._reachable = {}
                return self._encode(texts)
        return encodings, ids

    def _read_prefix(self, prefix: str) -> tuple[str, list[int]]:
        """What to put before each document, and the prefix's own pieces.

        In a byte-level tokenizer the space that ends a prefix is part of the next word's first piece, so such a
        prefix is tokenized together with the document. Any other stays apart, lest it fuse with the first word.
        """
        if not prefix[-1:].isspace():
            return "", self._encode([prefix])[1].tolist() if prefix else []
        (joined,), _ = self._encode([prefix + "a"])
        return prefix, [piece for piece, (_, end) in zip(joined.ids, joined.offsets, strict=True) if end <= len(prefix)]


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    sizes = offsets(np.fromiter(map(len, texts), np.int64, len(texts)))[:-1] // _CHARS_A_CALL
    edges = [0, *(np.flatnonzero(np.diff(sizes)) + 1).tolist(), len(texts)]
    for first, last in pairwise(edges):
        yield list(texts[first:last])


_OUT_OF_REACH = " \0 "  # no text matches an entry that starts so


def _reachable_special_entries(backend: Tokenizer, special: set[int]) -> dict[int, str]:
    """XLM-R and T5 hold `<s>` and its like in the vocabulary itself, where plain text would match them."""
    if isinstance(backend.model, models.BPE):  # its merges refer to entries by name, so they cannot be renamed
        return {}
    special |= {number for number, token in backend.get_added_tokens_decoder().items() if token.special}
    names = {number: name for number in special if (name := backend.model.id_to_token(number))}
    return {n: name for n, name in names.items() if n in backend.encode(name, add_special_tokens=False).ids}


def _out_of_reach(backend: Tokenizer, names: dict[int, str]) -> Tokenizer:
    state = json.loads(backend.to_str())
    model = state["model"]
    for number in names:
        if isinstance(model["vocab"], list):
            model["vocab"][number][0] = _OUT_OF_REACH + names[number]
        else:
            model["vocab"][_OUT_OF_REACH + names[number]] = model["vocab"].pop(names[number])
            if model.get("unk_token") == names[number]:
                model["unk_token"] = _OUT_OF_REACH + names[number]
    for token in state["added_tokens"]:
        if token["id"] in names:
            token["content"] = _OUT_OF_REACH + token["content"]
    rebuilt = Tokenizer.from_str(json.dumps(state))
    rebuilt.encode_special_tokens = True
    return rebuilt


def _keep_offsets_at_the_start(backend: Tokenizer) -> None:
    """When SentencePiece's normaliser deletes a text's first characters, all its offsets shift left.

    Deleting the same characters one step earlier gives the same pieces with true offsets.
    """
    normalizer = backend.normalizer
    if normalizer is not None and "Precompiled" in repr(normalizer):
        deleted = [code for code in range(0xA0) if normalizer.normalize_str(f"a{chr(code)}b") == "ab"]
        if deleted:
            pattern = r"\A[" + "".join(rf"\x{{{code:x}}}" for code in deleted) + "]+"
            backend.normalizer = normalizers.Sequence([normalizers.Replace(Regex(pattern), ""), normalizer])


def _mark_dropped_characters(backend: Tokenizer) -> int:
    """BPE without an unknown token skips what it lacks, and the offsets after that shift left.

    With a special token standing in for the unknown one they stay true. Gives its id, so that it can be taken out.
    """
    model = backend.model
    if isinstance(model, models.BPE) and not model.unk_token:
        for number, token in backend.get_added_tokens_decoder().items():
            unreachable = number not in backend.encode(token.content, add_special_tokens=False).ids
            if token.special and unreachable and model.token_to_id(token.content) == number:
                model.unk_token = token.content
                return int(number)
    return -1
