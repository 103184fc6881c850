"""Reads tiktoken's rank files, which have an entry in Base64 and its rank on each line."""

import base64
import re
from pathlib import Path

from tokenizers import Tokenizer, decoders, models

from ...corpus.word_list import read_lines
from ...errors import Suggestion, WordtableError, cause
from ...settings.tokenizers import TokenizerSettings
from ..layouts import build_byte_splitter, derive_merges
from ..patterns import CL100K, GPT2, O200K

_LINE = re.compile(r"([A-Za-z0-9+/]{2,}={0,2}) (\d{1,9})")
_NAMED_PATTERNS = {"gpt2": GPT2, "cl100k": CL100K, "o200k": O200K, "qwen": CL100K.replace("{1,3}", "")}
_USERS = {"cl100k": "GPT-4 and Llama 3", "o200k": "GPT-4o", "gpt2": "GPT-2 and GPT-3", "qwen": "Qwen"}
# Byte-level BPE spells a printable byte as itself, and the others in their order from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_SPELLINGS = {byte: 256 + place for place, byte in enumerate(_UNPRINTABLE)}


def is_rank_file(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb"(\xef\xbb\xbf)?[A-Za-z0-9+/]{2}== 0\r?\n", file.read(20)))


def from_rank_file(path: Path, settings: TokenizerSettings) -> tuple[Tokenizer, list[str]]:
    """Build byte-level BPE. Return it with notes for the user."""
    if not settings.split_pattern:
        raise WordtableError(
            f"{path} is a rank file of tiktoken's, which lacks the pre-tokenization pattern.\n"
            "For any model that is not named below, give that regular expression in tokenizer.split_pattern.",
            suggestions=[
                Suggestion(f"For {users}", {"tokenizer.split_pattern": name}) for name, users in _USERS.items()
            ],
        )
    ids = _read_ranks(path)
    merges = derive_merges(sorted(ids, key=ids.__getitem__))
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=True))
    try:
        tokenizer.pre_tokenizer = build_byte_splitter(
            _NAMED_PATTERNS.get(settings.split_pattern, settings.split_pattern)
        )
    except Exception as error:  # the library raises nothing more specific
        raise WordtableError(f"tokenizer.split_pattern is not a regular expression: {cause(error)}.") from None
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, [f"Read {path.name} as tiktoken's ranks. Such a file holds no special tokens."]


def _read_ranks(path: Path) -> dict[str, int]:
    ids = {}
    lines = list(filter(None, read_lines("tokenizer.path", str(path))))
    for number, line in enumerate(lines, 1):
        match = _LINE.fullmatch(line)
        if not match or len(match[1]) % 4:
            raise WordtableError(f"{path}:{number}: it is not an entry in Base64 and its rank. Fetch the file again.")
        ids[base64.b64decode(match[1] + "==").decode("latin-1").translate(_SPELLINGS)] = int(match[2])
    if len(set(ids.values())) < len(lines):
        raise WordtableError(f"{path} repeats an entry or a rank. Fetch the file again.")
    return ids
