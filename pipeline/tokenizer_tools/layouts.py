"""Building each kind of tokenizer with its normaliser, pre-tokenizer, decoder and template."""

from collections.abc import Sequence

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from .patterns import MARKED_WORD, WORD


def build_wordpiece(
    vocabulary: dict[str, int], lowercase: bool, strip_accents: bool, unknown: str = "[UNK]"
) -> Tokenizer:
    """Build WordPiece with exactly BERT's steps, so that BertTokenizer, which rebuilds them, gives the same ids."""
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def build_bpe(
    vocabulary: dict[str, int], merges: list[tuple[str, str]], lowercase: bool, strip_accents: bool, space: bool = False
) -> Tokenizer:
    """Build byte-level BPE, as in GPT-2."""
    tokenizer = _build_with_normalizer(models.BPE(vocabulary, merges), lowercase, strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=space)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def derive_merges(ranked: Sequence[str]) -> list[tuple[str, str]]:
    """List the merges of a BPE that joins any two neighbours that spell an entry, as tiktoken and SentencePiece do."""
    entries = set(ranked)
    halves = ((entry[:at], entry[at:]) for entry in ranked for at in range(1, len(entry)))
    return [(left, right) for left, right in halves if left in entries and right in entries]


def build_byte_splitter(pattern: str) -> pre_tokenizers.PreTokenizer:
    """Build the pre-tokenizer of a byte-level BPE that cuts by another pattern than GPT-2's."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), to_bytes])


def build_suffixed_bpe(
    vocabulary: dict[str, int], merges: list[tuple[str, str]], lowercase: bool, strip_accents: bool, unknown: str
) -> Tokenizer:
    """Build BPE over characters, as in the first GPT."""
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token=unknown, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.BPEDecoder()
    return tokenizer


def build_unigram(scores: dict[str, float], lowercase: bool, strip_accents: bool) -> Tokenizer:
    model = models.Unigram(list(scores.items()), unk_id=list(scores).index("[UNK]"))
    spaces = [normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip(left=False, right=True)]
    tokenizer = _build_with_normalizer(model, lowercase, strip_accents, *spaces)
    cut = pre_tokenizers.Split(Regex(MARKED_WORD), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(split=False), cut])
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def build_wordlevel(
    vocabulary: dict[str, int], lowercase: bool, strip_accents: bool, at_spaces: bool, unknown: str = "[UNK]"
) -> Tokenizer:
    """Build a word-level tokenizer. It needs no decoder, since the library joins words by spaces."""
    tokenizer = _build_with_normalizer(models.WordLevel(vocabulary, unk_token=unknown), lowercase, strip_accents)
    by_pattern = pre_tokenizers.Split(Regex(WORD), "removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit() if at_spaces else by_pattern
    return tokenizer


def build_bert_template(tokenizer: Tokenizer, first: str, separator: str) -> processors.PostProcessor:
    return processors.TemplateProcessing(
        single=[first, "$A", separator],
        pair=[first, "$A", separator, "$B:1", f"{separator}:1"],
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in (first, separator)],
    )


def _build_with_normalizer(
    model: models.Model, lowercase: bool, strip_accents: bool, *more: normalizers.Normalizer
) -> Tokenizer:
    tokenizer = Tokenizer(model)
    chain = [normalizers.NFD(), normalizers.StripAccents(), normalizers.NFC()] if strip_accents else []
    if lowercase:
        chain.append(normalizers.Lowercase())
    chain += more
    if chain:
        tokenizer.normalizer = normalizers.Sequence(chain)
    return tokenizer
