"""The keys of the tokenizer stages."""

from dataclasses import dataclass
from typing import Literal

from .declare import Section, setting


@dataclass(frozen=True)
class TokenizerSettings(Section):
    key = "tokenizer"

    path: str | None = setting(None, "An existing tokenizer: hub name, folder or file")
    kind: Literal["wordpiece", "bpe", "unigram", "wordlevel"] = setting("wordpiece", "The kind to train")
    vocab_size: int = setting(30000, "Entries to aim for", least=1)
    min_frequency: int = setting(2, "How often an entry must be seen in training", least=1)
    lowercase: bool = setting(False, "Lowercase the text before splitting it")
    reserved: tuple[str, ...] = setting((), "Entries with fixed ids that are never pulled out of a word")
    keep_whole: str | None = setting(None, "A file of words, one a line, that must come out as one piece")


@dataclass(frozen=True)
class AuditSettings(Section):
    key = "audit"

    words: str | None = setting(None, "A file of words, one a line, to audit instead of a corpus")
