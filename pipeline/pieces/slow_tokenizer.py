"""Running text to pieces, for a tokenizer that is written in Python and gives no offsets."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..arrays import Ints, offsets
from ..errors import WordtableError, cause
from .places import PlaceFinder
from .splitter import Pieces

_TOKENIZING = threading.Lock()  # MeCab, for one, keeps its result in the tagger


class SlowSplitter:
    """A `Splitter` that takes the ids from the model's own tokenizer, and recovers their places."""

    holds_lock = True
    reorders = True  # Moses moves a period inside a quote

    def __init__(self, tokenizer: Any, prefix: str | None = None, *, special_tokens: bool = False) -> None:
        self._tokenizer = tokenizer
        self._special = [] if special_tokens else sorted(filter(str.strip, tokenizer.all_special_tokens))
        self._ids: dict[str, int] = {}
        self.unknown_id = -1 if tokenizer.unk_token_id is None else int(tokenizer.unk_token_id)
        self._places = PlaceFinder(self._tokenize, tokenizer.unk_token)
        framed = tokenizer.build_inputs_with_special_tokens([-1])
        head = framed[: framed.index(-1)]
        self.starts_with_special = bool(head)
        self.head: list[int] = head + self._look_up(self._tokenize(prefix) if prefix else []).tolist()
        self.tail: list[int] = framed[framed.index(-1) + 1 :]

    def split(self, texts: Sequence[str], starts: Ints) -> Pieces:
        tokens = [self._tokenize(text) for text in texts]
        counts = np.fromiter(map(len, tokens), np.int64, len(tokens))
        spans = self._places.find(texts, tokens) + np.repeat(starts, counts)
        return Pieces(self._look_up(list(chain.from_iterable(tokens))), spans[0], spans[1], offsets(counts))

    def spell(self, ids: Ints) -> list[str]:
        return list(self._tokenizer.convert_ids_to_tokens(ids.tolist()))

    def _tokenize(self, text: str) -> list[str]:
        # That option also turns off the added tokens that are not special, so it is used only where it is needed.
        hides_special = any(map(text.__contains__, self._special))
        try:
            with _TOKENIZING:
                return list(self._tokenizer.tokenize(text, split_special_tokens=hides_special))
        except Exception as error:  # each tokenizer, and each library under one, has errors of its own
            raise WordtableError(
                f"The tokenizer cannot read {text[:60]!r}: {cause(error)}.\n"
                "Take such text out, or choose another model."
            ) from None

    def _look_up(self, tokens: list[str]) -> Ints:
        for token in set(tokens) - self._ids.keys():
            is_hidden = token in self._special and self.unknown_id >= 0
            self._ids[token] = self.unknown_id if is_hidden else self._tokenizer.convert_tokens_to_ids(token)
        return np.fromiter(map(self._ids.__getitem__, tokens), np.int64, len(tokens))
