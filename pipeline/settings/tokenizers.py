"""The keys of the tokenizer stages."""

from typing import Literal

from ..errors import WordtableError
from .declare import Section, location, setting
from .stages import TOKENIZER_LOADERS


class TokenizerSettings(Section, group="tokenizer"):
    path: str | None = location(
        None, "An existing tokenizer: a name on the Hugging Face Hub, a folder or a file", only_in=TOKENIZER_LOADERS
    )
    revision: str | None = setting(
        None,
        "The branch, tag or commit of tokenizer.path on the Hub",
        is_interpolated=True,
        only_in=TOKENIZER_LOADERS,
    )
    kind: Literal["wordpiece", "bpe", "unigram", "wordlevel"] = setting(
        "wordpiece", "The kind of tokenizer to train. wordlevel also reads a bare vocabulary file as whole words"
    )
    vocab_size: int = setting(
        30000,
        "The number of entries to aim for, including special and reserved ones",
        least=1,
        most=10_000_000,
        only_in=["train_tokenizer"],
    )
    min_frequency: int | None = setting(
        None,
        "How often an entry must occur in training, by default 2. In stage=audit, the value that the tokenizer was "
        "trained with",
        least=1,
        only_in=["audit", "train_tokenizer"],
    )
    lowercase: bool | None = setting(
        None, "Lowercase the text. By default this is on only for a bare vocabulary file without capitals"
    )
    strip_accents: bool | None = setting(
        None, "Remove accents. By default this is on only for a bare, lowercase vocab.txt without accents"
    )
    add_prefix_space: bool | None = setting(
        None, "For a bare vocab.json, read each text as if a space came before it", only_in=TOKENIZER_LOADERS
    )
    split_pattern: str | None = setting(
        None,
        "For a tiktoken rank file, the pre-tokenizer: gpt2, cl100k, o200k, qwen or a regular expression",
        only_in=TOKENIZER_LOADERS,
    )
    template: Literal["auto", "bert", "none"] = setting(
        "auto",
        "The special tokens to put around a text or a pair of texts",
        only_in=["convert_tokenizer", "adapt_model"],
    )
    max_length: int | None = setting(
        None, "The model_max_length to save. By default it is the source's, or 512", least=1, not_in=["audit"]
    )
    reserved: tuple[str, ...] = setting(
        (), "Entries that get fixed ids and, unlike added tokens, are not matched inside other words", not_in=["audit"]
    )
    keep_whole: str | None = location(
        None, "A file with a word on each line. Each of those words becomes one piece", not_in=["audit"]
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
    words: str | None = location(None, "A file with a word to explain on each line")
    ask: tuple[str, ...] = setting((), "Words to explain, as in [only,ONLY]")
