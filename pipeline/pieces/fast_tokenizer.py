"""Running text to pieces with true offsets, for any fast tokenizer."""

import json
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models

from ..arrays import Ints, offsets, ranges
from ..errors import WordtableError, cause
from .repairs import (
    HIDDEN_PREFIX,
    find_reachable_special_tokens,
    hide_special_tokens,
    keep_offsets_at_the_start,
    mark_dropped_characters,
    stop_trimming_offsets,
    try_encoding,
)
from .splitter import Pieces
from .stretches import STRETCH_CHARS, tokenize_in_stretches

_HIDING = threading.Lock()
_CHARS_A_CALL = 250_000  # the tokenizer holds about 100 bytes for each character of a call


class FastSplitter:
    """A `Splitter` that takes over a tokenizer and changes it in place: pass one that nothing else uses."""

    holds_lock = False
    reorders = False

    def __init__(self, tokenizer: Any, prefix: str | None = None, *, special_tokens: bool = False) -> None:
        backend: Tokenizer = tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        self.unknown_id = _find_unknown_id(tokenizer)
        head, tail = _read_template(backend)
        self._space_id = stop_trimming_offsets(backend)
        self._backend = backend
        self._special_tokens = special_tokens
        self._reachable = (
            {} if special_tokens else find_reachable_special_tokens(backend, set(tokenizer.all_special_ids))
        )
        keep_offsets_at_the_start(backend)
        self._dropped_id = mark_dropped_characters(backend)
        backend.encode_special_tokens = not special_tokens
        self._prefix, prefix_ids = self._read_prefix(prefix or "")
        self._prefix_pieces = len(prefix_ids)
        # What stands before and after the pieces in every window.
        self.head: list[int] = head + prefix_ids
        self.tail: list[int] = tail
        self.starts_with_special = bool(head)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._backend.encode_special_tokens = not self._special_tokens  # a pickled tokenizer forgets it

    def split(self, texts: Sequence[str], starts: Ints) -> Pieces:
        found = []
        counts: list[int] = []
        for group in _group_texts([self._prefix + one for one in texts] if self._prefix else texts):
            if group and len(group[0]) > STRETCH_CHARS:
                found.append(tokenize_in_stretches(group[0], lambda text: self._tokenize([text], [])))
                counts.append(found[-1].shape[1])
            else:
                found.append(self._tokenize(group, counts))
        ids, start, end = pieces = np.concatenate(found, axis=1) if len(found) > 1 else found[0]
        del found
        pieces[1:] -= len(self._prefix)
        edges = offsets(np.array(counts, np.int64))
        keep = ids != self._dropped_id
        if self._special_tokens:  # the text may really spell the token that marks a dropped character
            for at in np.flatnonzero(~keep):
                text = texts[int(np.searchsorted(edges, at, "right")) - 1]
                spelled = text[max(start[at], 0) : max(end[at], 0)]
                keep[at] = self._backend.id_to_token(self._dropped_id) in spelled
        if self._prefix:
            first = ranges(edges[:-1], np.minimum(counts, self._prefix_pieces).astype(np.int64))
            keep[first] &= end[first] > 0
        if not keep.all():
            ids, start, end = pieces = pieces[:, keep]
            edges = offsets(keep)[edges]
        np.maximum(pieces[1:], 0, out=pieces[1:])
        pieces[1:] += np.repeat(starts.astype(np.int32), np.diff(edges))
        np.copyto(end, start, where=ids == self._space_id)
        return Pieces(ids, start, end, edges)

    def spell(self, ids: Ints) -> list[str]:
        return [self._backend.id_to_token(piece).removeprefix(HIDDEN_PREFIX) for piece in ids.tolist()]

    def _tokenize(self, texts: list[str], counts: list[int]) -> Ints:
        """Return each piece's id, start and end, as [3, pieces]. `counts` gets the number of each text's pieces."""
        encodings, ids = self._encode(texts)
        counts += map(len, encodings)
        pairs = chain.from_iterable(encoding.offsets for encoding in encodings)
        places = np.fromiter(chain.from_iterable(pairs), np.int32, 2 * len(ids))
        return np.vstack([ids, places.reshape(-1, 2).T], dtype=np.int32)

    def _encode(self, texts: list[str]) -> tuple[list[Encoding], Ints]:
        """Tokenize some texts. Hiding special entries takes seconds in a large vocabulary, so it waits for a hit."""
        reachable = self._reachable
        try:
            encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        except Exception as error:  # the library raises nothing more specific
            words = (word for text in texts for word in text.split())
            word = next((word for word in words if try_encoding(self._backend, word) is None), texts[0])
            raise WordtableError(
                f"The tokenizer cannot read {word[:60]!r}: {cause(error)}.\n"
                "It has no unknown token for what its vocabulary lacks. Take such text out, or choose another model."
            ) from None
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int64)
        if reachable and np.isin(ids, list(reachable)).any():
            tokens = "".join(chain.from_iterable(encoding.tokens for encoding in encodings))
            if any(name in tokens for name in reachable.values()):  # else they are truly unknown characters
                with _HIDING:
                    if self._reachable:
                        self._backend = hide_special_tokens(self._backend, reachable)
                        self._reachable = {}
                return self._encode(texts)
        return encodings, ids

    def _read_prefix(self, prefix: str) -> tuple[str, list[int]]:
        """Return what to put before each document, and the prefix's own pieces.

        In a byte-level tokenizer the space that ends a prefix is part of the next word's first piece, so such a
        prefix is tokenized together with the document. Any other stays apart, lest it fuse with the first word.
        """
        if not prefix:
            return "", []
        if not prefix[-1].isspace():
            _, ids = self._encode([prefix])
            return "", ids.tolist()
        (joined,), _ = self._encode([prefix + "a"])
        return prefix, [piece for piece, (_, end) in zip(joined.ids, joined.offsets, strict=True) if end <= len(prefix)]


def _read_template(backend: Tokenizer) -> tuple[list[int], list[int]]:
    """Find the special tokens that go before and after a text, from the first text that gives a piece."""
    for text in chain("a", (backend.decode([number]) for number in range(backend.get_vocab_size()))):
        framed = try_encoding(backend, text, special_tokens=True)
        if framed is None:
            continue
        inner = [place for place, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        if inner:
            return framed.ids[: inner[0]], framed.ids[inner[-1] + 1 :]
    raise WordtableError(
        "The tokenizer returns no piece even for the words of its own vocabulary. Its files may be damaged."
    )


def _find_unknown_id(tokenizer: Any) -> int:
    """Find the id that the tokenizer's model gives to unknown text, whatever its config calls the unknown token."""
    model = tokenizer.backend_tokenizer.model
    if not isinstance(model, models.Unigram):
        found = model.token_to_id(model.unk_token) if model.unk_token else None
    elif tokenizer.unk_token_id is not None:
        found = tokenizer.unk_token_id
    else:
        found = json.loads(model.__getstate__())["unk_id"]
    return -1 if found is None else int(found)


def _group_texts(texts: Sequence[str]) -> Iterator[list[str]]:
    """Group the texts for calls of the tokenizer. A very long one is alone."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    is_long = lengths > STRETCH_CHARS
    is_edge = (np.diff(offsets(lengths)[:-1] // _CHARS_A_CALL) > 0) | is_long[1:] | is_long[:-1]
    for first, last in pairwise([0, *(np.flatnonzero(is_edge) + 1).tolist(), len(texts)]):
        yield list(texts[first:last])
