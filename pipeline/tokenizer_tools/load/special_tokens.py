"""Identifying the special tokens, and adding what a converted tokenizer needs before a model can use it."""

from dataclasses import replace

from tokenizers import Tokenizer, decoders, processors

from ...pieces.markers import steps
from ..bundle import BERT_ROLES, Bundle, from_spec, to_spec
from ..inspector import TokenizerInspector
from ..layouts import build_bert_template

_USUAL_NAMES = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>", "<|endoftext|>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
}


def guess_roles(tokenizer: Tokenizer) -> dict[str, str]:
    """Guess the special tokens from their usual names, for files that do not state them."""
    inspector = TokenizerInspector(tokenizer)
    # Where some tokens are added ones, an entry such as <s> that is not among them is an ordinary word.
    usable = inspector.added or inspector.vocabulary
    found = {role: next((name for name in names if name in usable), None) for role, names in _USUAL_NAMES.items()}
    if inspector.unknown in inspector.vocabulary:
        found["unk_token"] = inspector.unknown
    if found["cls_token"] == "[CLS]":
        found |= {"bos_token": None, "eos_token": None}
    return {role: name for role, name in found.items() if name}


def complete_special_tokens(bundle: Bundle, template: str) -> tuple[Bundle, list[str]]:
    """Add a template and a decoder, and register each special token as transformers will."""
    inspector = TokenizerInspector(bundle.tokenizer)
    roles = dict(bundle.roles)
    notes = []
    tokenizer = from_spec(inspector.spec)
    if template == "bert":
        roles = {role: name for role, name in BERT_ROLES.items() if role != "unk_token"} | roles
        new = [name for name in dict.fromkeys(roles.values()) if tokenizer.token_to_id(name) is None]
        if new:
            notes.append(f"Added {', '.join(new)} after the last id.")
    tokenizer.add_special_tokens([name for name in dict.fromkeys(roles.values()) if name not in inspector.added])

    first = roles.get("cls_token")
    separator = roles.get("sep_token")
    has_template = any(step["type"] != "ByteLevel" for step in steps(inspector.spec["post_processor"]))
    if template == "none":
        tokenizer = from_spec(to_spec(tokenizer) | {"post_processor": None})
    elif first and separator and (template == "bert" or not has_template):
        if template == "auto" and inspector.byte_level and first == "<s>":
            tokenizer.post_processor = processors.RobertaProcessing(
                *((name, tokenizer.token_to_id(name)) for name in (separator, first)), add_prefix_space=False
            )
        else:
            tokenizer.post_processor = build_bert_template(tokenizer, first, separator)
        notes.append(f"A text is read as {first} text {separator}. tokenizer.template=none leaves these out.")
    elif not has_template:
        notes.append("No special tokens go around a text. tokenizer.template=bert adds those that BERT needs.")

    decoder = _choose_decoder(inspector)
    if tokenizer.decoder is None and decoder:
        tokenizer.decoder = decoder
        notes.append(f"The source has no decoder: added {type(decoder).__name__}, so that decode joins pieces.")
    options = dict(bundle.options)
    if template == "bert":
        options.pop("model_input_names", None)
    return replace(bundle, tokenizer=tokenizer, roles=roles, options=options), notes


def _choose_decoder(inspector: TokenizerInspector) -> decoders.Decoder | None:
    if inspector.byte_level:
        return decoders.ByteLevel()
    if inspector.marker:
        return decoders.Metaspace(inspector.marker)
    if inspector.prefix:
        return decoders.WordPiece(inspector.prefix)
    return decoders.BPEDecoder(inspector.suffix) if inspector.suffix else None
