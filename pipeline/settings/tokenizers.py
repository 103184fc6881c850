"""The keys of the tokenizer stages."""

from typing import Literal

from ..errors import WordtableError
from .declare import Section, location, setting
from .stages import TOKENIZER_LOADERS


class TokenizerSettings(Section, group="tokenizer"):
    path: str | None = location(None, "An existing tokenizer: hub name, folder or file", only_in=TOKENIZER_LOADERS)
    revision: str | None = setting(
        None,
        "A branch, tag or commit, where tokenizer.path is a hub name",
        is_interpolated=True,
        only_in=TOKENIZER_LOADERS,
    )
    kind: Literal["wordpiece", "bpe", "unigram", "wordlevel"] = setting("wordpiece", "The kind to train")
    vocab_size: int = setting(
        30000, "Entries to aim for, all told", least=1, most=10_000_000, only_in=["train_tokenizer"]
    )
    min_frequency: int | None = setting(
        None,
        "How often an entry must be seen, by default 2; tells audit that the corpus is the training one",
        least=1,
        only_in=["audit", "train_tokenizer"],
    )
    lowercase: bool | None = setting(None, "Lowercase the text; by default only for a bare vocabulary without capitals")
    strip_accents: bool | None = setting(
        None, "Remove accents; by default only for a bare vocab.txt that lowercases and has none"
    )
    add_prefix_space: bool | None = setting(
        None, "For a bare vocab.json: read a text as if a space came before it", only_in=TOKENIZER_LOADERS
    )
    split_pattern: str | None = setting(
        None, "For tiktoken's ranks: gpt2, cl100k, o200k, qwen or a regular expression", only_in=TOKENIZER_LOADERS
    )
    template: Literal["auto", "bert", "none"] = setting(
        "auto", "The special tokens around a converted text or pair", only_in=["convert_tokenizer", "adapt_model"]
    )
    max_length: int | None = setting(
        None, "The model_max_length to save; by default the source's, or 512", least=1, not_in=["audit"]
    )
    reserved: tuple[str, ...] = setting(
        (), "Entries with fixed ids that are never pulled out of a word", not_in=["audit"]
    )
    keep_whole: str | None = location(
        None, "A file of words, one a line, that must come out as one piece", not_in=["audit"]
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for entry in self.reserved:
            if not entry or entry != entry.strip() or "\n" in entry or "\r" in entry:
                raise WordtableError(f"tokenizer.reserved holds {entry!r}. Give entries with no space around them.")

    @property
    def least_count(self) -> int:
        """Return `min_frequency` or its default. The key stays unset, because audit must know if it was given."""
        return self.min_frequency or 2


class AuditSettings(Section, group="audit"):
    words: str | None = location(None, "A file of words, one a line, to audit instead of a corpus")
    ask: tuple[str, ...] = setting((), "Words to audit without a file, as in [only,ONLY]")
