"""Which entries are the special tokens, and what a converted tokenizer still needs before a model can use it."""

from dataclasses import replace

from tokenizers import Tokenizer, decoders, processors

from .bundle import BERT_ROLES, Bundle, from_spec, spec_of, steps
from .layouts import bert_template
from .probe import Probe

_USUAL = {
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>", "<|endoftext|>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "mask_token": ("[MASK]", "<mask>"),
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
}


def usual_roles(tokenizer: Tokenizer) -> dict[str, str]:
    """For files that name no special tokens."""
    probe = Probe(tokenizer)
    # Where some tokens are added ones, an entry such as <s> that is not among them is an ordinary word.
    usable = probe.added or probe.vocabulary
    found = {role: next((name for name in names if name in usable), None) for role, names in _USUAL.items()}
    found["unk_token"] = probe.unknown if probe.unknown in probe.vocabulary else found["unk_token"]
    if found["cls_token"] == "[CLS]":
        found |= {"bos_token": None, "eos_token": None}
    return {role: name for role, name in found.items() if name}


def completed(bundle: Bundle, template: str) -> tuple[Bundle, list[str]]:
    """With a template and a decoder, and with each special token matched as transformers will match it."""
    probe, roles, notes = Probe(bundle.tokenizer), dict(bundle.roles), []
    tokenizer = from_spec(probe.spec)
    if template == "bert":
        roles = {role: name for role, name in BERT_ROLES.items() if role != "unk_token"} | roles
        if new := [name for name in dict.fromkeys(roles.values()) if tokenizer.token_to_id(name) is None]:
            notes.append(f"Added {', '.join(new)} after the last id.")
    tokenizer.add_special_tokens([name for name in dict.fromkeys(roles.values()) if name not in probe.added])

    first, separator = roles.get("cls_token"), roles.get("sep_token")
    has_template = any(step["type"] != "ByteLevel" for step in steps(probe.spec["post_processor"]))
    if template == "none":
        tokenizer = from_spec(spec_of(tokenizer) | {"post_processor": None})
    elif first and separator and (template == "bert" or not has_template):
        if template == "auto" and probe.byte_level and first == "<s>":
            tokenizer.post_processor = processors.RobertaProcessing(
                *((name, tokenizer.token_to_id(name)) for name in (separator, first)), add_prefix_space=False
            )
        else:
            tokenizer.post_processor = bert_template(tokenizer, first, separator)
        notes.append(f"A text is read as {first} text {separator}. tokenizer.template=none leaves these out.")
    elif not has_template:
        notes.append("No special tokens go around a text. tokenizer.template=bert adds those that BERT needs.")

    if tokenizer.decoder is None and (decoder := _decoder(probe)):
        tokenizer.decoder = decoder
        notes.append(f"The source has no decoder: added {type(decoder).__name__}, so that decode joins pieces.")
    options = dict(bundle.options)
    if template == "bert":
        options.pop("model_input_names", None)
    return replace(bundle, tokenizer=tokenizer, roles=roles, options=options), notes


def _decoder(probe: Probe) -> decoders.Decoder | None:
    if probe.byte_level:
        return decoders.ByteLevel()
    if probe.marker:
        return decoders.Metaspace(probe.marker)
    if probe.prefix:
        return decoders.WordPiece(probe.prefix)
    return decoders.BPEDecoder(probe.suffix) if probe.suffix else None
