"""Reads a vocab.txt, or a vocab.json with its merges.txt, and notes each choice that they leave open."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tokenizers import Tokenizer, normalizers, pre_tokenizers

from ...corpus.word_list import read_lines
from ...errors import Suggestion, WordtableError
from ...settings.tokenizers import TokenizerSettings
from .. import layouts
from .json_file import read_json

_COUNTED = re.compile(r"\S+[ \t]-?[\d.]+( #fairseq:overwrite)?")
_PIECE_MARK = re.compile(r"^(Ġ|▁|##\w)|(</w>|\w@@)$")  # only subword vocabularies have such entries
_UNKNOWN = ("[UNK]", "<unk>", "<UNK>")
_MOST_STRAY_ACCENTS = 0.01  # the share of a vocabulary that may have accents though they are stripped
_LEAST_MERGED = 1000  # fewer merged entries may lack capitals by chance


def from_vocab_txt(path: Path, settings: TokenizerSettings) -> tuple[Tokenizer, list[str]]:
    """Build WordPiece or word-level from a list of entries. Return it with notes for the user."""
    lines = read_lines("tokenizer.path", str(path))
    while lines and not lines[-1]:
        lines.pop()
    if sum(bool(_COUNTED.fullmatch(line)) for line in lines) > len(lines) / 2:
        raise WordtableError(
            f"{path} has a word and its count on each line, as fairseq writes it, and so does not give the ids.\n"
            "If it is a model's, give that model's folder to stage=extract as model.name. For a tokenizer of these "
            "words, keep the first column, add the line [UNK], and set tokenizer.kind=wordlevel."
        )
    ids: dict[str, int] = {}
    for number, entry in enumerate(lines):
        if ids.setdefault(entry, number) != number:
            raise WordtableError(
                f"{path} repeats the entry {entry!r}, on lines {ids[entry] + 1} and {number + 1}. The line number is "
                "the entry's id, so a duplicate leaves an id without an entry.\n"
                "If a model was trained with this file, give "
                f"one of the two lines another name, such as [unused-{number}]. Otherwise delete it."
            )
    if settings.kind == "wordlevel":
        return _read_wordlevel(path, ids, settings)
    lowercase = _should_lowercase(ids, settings)
    strip = settings.strip_accents
    if strip is None:
        strip = lowercase and not _has_accents(ids)
    tokenizer = layouts.build_wordpiece(ids, lowercase, strip, _find_unknown_token(path, ids))
    return tokenizer, [f"Read {path.name} as WordPiece.", _describe_case(lowercase, strip)]


def from_vocab_json(path: Path, merges: Path, settings: TokenizerSettings) -> tuple[Tokenizer, list[str]]:
    """Build BPE or word-level from a map of entries to ids. Return it with notes for the user."""
    ids = read_json(path)
    if not ids or not all(type(number) is int and 0 <= number < 2**31 for number in ids.values()):
        raise WordtableError(
            f"{path} is neither a tokenizer.json, which has a model, nor a vocab.json, which maps entries to ids.\n"
            "If it is broken, fetch or save it again. Otherwise name the folder that contains it."
        )
    number, uses = Counter(ids.values()).most_common(1)[0]
    if uses > 1:
        raise WordtableError(f"{path} repeats the id {number}. Give each entry an id of its own.")
    if settings.kind == "wordlevel":
        return _read_wordlevel(path, ids, settings)
    if not merges.is_file():
        as_words = Suggestion("If the entries are whole words", {"tokenizer.kind": "wordlevel"})
        has_pieces = any(map(_PIECE_MARK.search, ids))
        raise WordtableError(
            f"{path} has no {merges.name} beside it, which BPE needs. Put it there.",
            suggestions=[] if has_pieces or ids.keys().isdisjoint(_UNKNOWN) else [as_words],
        )
    pairs = _read_merges(merges, ids)
    strip = bool(settings.strip_accents)
    lowercase = _should_lowercase(ids, settings, byte_level="Ġ" in ids)
    notes = [_describe_case(lowercase, strip)]
    if any(entry.endswith("</w>") for entry in ids) and "Ġ" not in ids:
        tokenizer = layouts.build_suffixed_bpe(ids, pairs, lowercase, strip, _find_unknown_token(path, ids))
        return tokenizer, [f"Read {path.name} as BPE over characters, with </w> at the end of a word.", *notes]
    alphabet = set(pre_tokenizers.ByteLevel.alphabet())
    if "Ġ" not in ids or not all(alphabet.issuperset(left + right) for left, right in pairs):
        raise WordtableError(
            f"{path} marks words neither with Ġ, as byte-level BPE does, nor with </w>, so it does not show how text "
            "is cut.\nConvert the tokenizer.json or SentencePiece model that it came from."
        )
    space = bool(settings.add_prefix_space)
    notes.append(
        f"{path.name} does not say whether a space goes before a text: took {'a' if space else 'no'} space. "
        f"tokenizer.add_prefix_space={_format_flag(not space)} changes that."
    )
    tokenizer = layouts.build_bpe(ids, pairs, lowercase, strip, space)
    return tokenizer, [f"Read {path.name} and {merges.name} as byte-level BPE.", *notes]


def _read_merges(path: Path, ids: dict[str, int]) -> list[tuple[str, str]]:
    pairs = []
    for number, line in enumerate(read_lines("tokenizer.path", str(path)), 1):
        if line and not (number == 1 and line.startswith("#version")):
            left, _, right = line.partition(" ")
            if not all(entry in ids for entry in (left, right, left + right)):
                raise WordtableError(
                    f"{path}:{number}: {line!r} is not a valid merge. Both of its parts, and their concatenation, "
                    "must be in the vocabulary.\n"
                    "Check that this file and the vocabulary file come from the same tokenizer."
                )
            pairs.append((left, right))
    return pairs


def _read_wordlevel(path: Path, ids: dict[str, int], settings: TokenizerSettings) -> tuple[Tokenizer, list[str]]:
    strip = bool(settings.strip_accents)
    lowercase = _should_lowercase(ids, settings)
    tokenizer = layouts.build_wordlevel(ids, lowercase, strip, at_spaces=True, unknown=_find_unknown_token(path, ids))
    note = f"Read {path.name} as word-level, with words that end at whitespace."
    return tokenizer, [note, _describe_case(lowercase, strip)]


def _find_unknown_token(path: Path, ids: dict[str, int]) -> str:
    for name in _UNKNOWN:
        if name in ids:
            return name
    raise WordtableError(
        f"{path} has no unknown token among its {len(ids):,} entries, and this kind of tokenizer needs one.\n"
        "Check that it is a vocabulary, and add [UNK] as its last entry."
    )


def _should_lowercase(entries: Collection[str], settings: TokenizerSettings, byte_level: bool = False) -> bool:
    """Tell whether to lowercase: as the key says, or else if the vocabulary has no capitals."""
    if settings.lowercase is not None:
        return settings.lowercase
    from ...checkpoint.defaults import has_capitals

    if not byte_level:
        return not has_capitals(entries)
    # Every byte has an entry, and many are spelled with capitals such as Ġ. Only merged ASCII entries tell.
    bare = [entry.removeprefix("Ġ") for entry in entries]
    merged = [entry for entry in bare if len(entry) > 1 and entry.isascii()]
    return len(merged) >= _LEAST_MERGED and not has_capitals(merged)


def _has_accents(entries: Collection[str]) -> bool:
    """Tell whether stripping accents would put entries out of reach, as it would in German, Hindi or Korean."""
    strip = normalizers.BertNormalizer(False, handle_chinese_chars=False, strip_accents=True, lowercase=False)
    return sum(strip.normalize_str(entry) != entry for entry in entries) > _MOST_STRAY_ACCENTS * len(entries)


def _describe_case(lowercase: bool, strip: bool) -> str:
    return (
        f"Took tokenizer.lowercase={_format_flag(lowercase)} and tokenizer.strip_accents={_format_flag(strip)}. "
        "Set either key to change that."
    )


def _format_flag(value: bool) -> str:
    return str(value).lower()
