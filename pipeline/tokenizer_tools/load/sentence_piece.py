"""Reads a SentencePiece model, Unigram or BPE, and keeps its ids."""

from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from ...errors import WordtableError, cause
from ..layouts import derive_merges


def from_sentencepiece(path: Path) -> tuple[Tokenizer, dict[str, str], Any]:
    """Load a model file. Return the tokenizer, its special tokens by role, and SentencePiece's own reader."""
    try:
        from google.protobuf.message import DecodeError
        from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
    except ImportError:
        raise WordtableError(
            f'{path} is a SentencePiece model. Install that extra: pip install ".[sentencepiece]" in the clone.'
        ) from None
    try:
        reader = SentencePieceProcessor(model_file=str(path))
        proto = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())  # type: ignore[attr-defined]
    except (RuntimeError, OSError, DecodeError) as error:
        raise WordtableError(
            f"{path} cannot be read as a SentencePiece model: {cause(error)}.\nFetch or save it again."
        ) from None
    trained = proto.trainer_spec
    normalizing = proto.normalizer_spec
    if trained.model_type == trained.WORD or trained.treat_whitespace_as_suffix:
        raise WordtableError(
            f"{path} is a SentencePiece model that has whole words as pieces or attaches each space to the preceding "
            "word, which tokenizer.json cannot express.\n"
            "Train a new tokenizer on the same text with stage=train_tokenizer."
        )
    kind = proto.SentencePiece
    normal = {piece.piece: piece.score for piece in proto.pieces if piece.type == kind.NORMAL}
    is_unigram = trained.model_type == trained.UNIGRAM
    tokenizer = Tokenizer(
        _build_unigram(proto, normal, reader.unk_id()) if is_unigram else _build_bpe(proto, normal, reader)
    )
    tokenizer.normalizer = normalizers.Sequence(_build_normalizers(normalizing))

    # In BPE only an added token can match a user-defined symbol, and the text after one must not gain a space.
    symbols = [] if is_unigram else [piece.piece for piece in proto.pieces if piece.type == kind.USER_DEFINED]
    scheme = "first" if symbols else "always"
    if not normalizing.add_dummy_prefix:
        scheme = "never"
    across_spaces = any("▁" in piece.piece[1:] for piece in proto.pieces)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=not across_spaces)
    joining = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    if normalizing.add_dummy_prefix:
        joining.append(decoders.Strip(" ", 1, 0))
    tokenizer.decoder = decoders.Sequence(joining)
    tokenizer.add_special_tokens([piece.piece for piece in proto.pieces if piece.type in (kind.CONTROL, kind.UNKNOWN)])
    tokenizer.add_tokens([AddedToken(symbol, normalized=True) for symbol in symbols])

    numbers = {"unk": reader.unk_id(), "bos": reader.bos_id(), "eos": reader.eos_id(), "pad": reader.pad_id()}
    return tokenizer, {f"{role}_token": reader.id_to_piece(n) for role, n in numbers.items() if n >= 0}, reader


def _build_normalizers(normalizing: Any) -> list[normalizers.Normalizer]:
    chain = [normalizers.Precompiled(normalizing.precompiled_charsmap)] if normalizing.precompiled_charsmap else []
    if normalizing.remove_extra_whitespaces:
        ends = r" +\z" if normalizing.add_dummy_prefix else r"\A +| +\z"  # a first space serves as the dummy prefix
        return [*chain, normalizers.Replace(Regex(ends), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    # SentencePiece adds its space even to a text that starts with one. Metaspace does not.
    return [*chain, normalizers.Replace(Regex(r"\A "), "  ")] if normalizing.add_dummy_prefix else chain


def _build_unigram(proto: Any, normal: dict[str, float], unknown: int) -> models.Model:
    # Text such as <0x41> must not match a byte piece, which has the score 0 in the file.
    kind = proto.SentencePiece
    lowest = min(normal.values())
    scores = [(p.piece, p.score if p.type in (kind.NORMAL, kind.USER_DEFINED) else lowest) for p in proto.pieces]
    return models.Unigram(scores, unk_id=unknown, byte_fallback=proto.trainer_spec.byte_fallback)


def _build_bpe(proto: Any, normal: dict[str, float], reader: Any) -> models.Model:
    merges = derive_merges(sorted(normal, key=lambda piece: -normal[piece]))
    ids = {piece.piece: number for number, piece in enumerate(proto.pieces)}
    unknown = reader.id_to_piece(reader.unk_id())
    return models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=proto.trainer_spec.byte_fallback)
