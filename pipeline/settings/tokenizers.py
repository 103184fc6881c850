"""The keys of the tokenizer stages."""

from dataclasses import dataclass
from typing import Literal

from ..errors import WordtableError
from .declare import Section, setting


@dataclass(frozen=True)
class TokenizerSettings(Section):
    group = "tokenizer"

    path: str | None = setting(None, "An existing tokenizer: hub name, folder or file")
    revision: str | None = setting(None, "A branch, tag or commit, where tokenizer.path is a hub name")
    kind: Literal["wordpiece", "bpe", "unigram", "wordlevel"] = setting("wordpiece", "The kind to train")
    vocab_size: int = setting(30000, "Entries to aim for, all told", least=1, most=10_000_000)
    min_frequency: int | None = setting(
        None, "How often an entry must be seen, by default 2; tells audit that the corpus is the training one", least=1
    )
    lowercase: bool | None = setting(None, "Lowercase the text; by default only for a bare vocabulary without capitals")
    strip_accents: bool | None = setting(
        None, "Remove accents; by default only for a bare vocab.txt that lowercases and has none"
    )
    add_prefix_space: bool | None = setting(None, "For a bare vocab.json: read a text as if a space came before it")
    split_pattern: str | None = setting(None, "For tiktoken's ranks: gpt2, cl100k, o200k, qwen or a regular expression")
    template: Literal["auto", "bert", "none"] = setting("auto", "The special tokens around a converted text or pair")
    max_length: int | None = setting(None, "The model_max_length to save; by default the source's, or 512", least=1)
    reserved: tuple[str, ...] = setting((), "Entries with fixed ids that are never pulled out of a word")
    keep_whole: str | None = setting(None, "A file of words, one a line, that must come out as one piece")

    def __post_init__(self) -> None:
        super().__post_init__()
        for entry in self.reserved:
            if not entry or entry != entry.strip() or "\n" in entry or "\r" in entry:
                raise WordtableError(f"tokenizer.reserved holds {entry!r}. Give entries with no space around them.")

    @property
    def least_count(self) -> int:
        """Return `min_frequency` or its default. The key stays unset, because audit must know if it was given."""
        return self.min_frequency or 2


@dataclass(frozen=True)
class AuditSettings(Section):
    group = "audit"

    words: str | None = setting(None, "A file of words, one a line, to audit instead of a corpus")
    ask: tuple[str, ...] = setting((), "Words to audit without a file, as in [only,ONLY]")
