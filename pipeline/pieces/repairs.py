"""Changes to a fast tokenizer that make its offsets true, and keep plain text from matching its special tokens."""

import json

from tokenizers import Encoding, Regex, Tokenizer, models, normalizers

from .markers import BYTE_LEVEL_SPACE, list_component_steps

HIDDEN_PREFIX = " \0 "  # no text matches an entry that starts so


def try_encoding(backend: Tokenizer, text: str, special_tokens: bool = False) -> Encoding | None:
    try:
        return backend.encode(text, add_special_tokens=special_tokens)
    except Exception:  # a tokenizer without an unknown token
        return None


def stop_trimming_offsets(backend: Tokenizer) -> int:
    """Turn off the trimming of spaces from offsets. Return the id of a lone space if it was on, else -1.

    Trimming also takes a character off for a space that the tokenizer itself put in, as it does after an added token.
    """
    trims = any(step.get("trim_offsets") for step in list_component_steps(backend.post_processor))
    backend.post_processor = None
    space = backend.token_to_id(BYTE_LEVEL_SPACE) if trims else None
    return -1 if space is None else int(space)


def find_reachable_special_tokens(backend: Tokenizer, special: set[int]) -> dict[int, str]:
    """Find the special entries that plain text would match, as it does `<s>` in XLM-R and T5."""
    if isinstance(backend.model, models.BPE):  # its merges refer to entries by name, so they cannot be renamed
        return {}
    special |= {number for number, token in backend.get_added_tokens_decoder().items() if token.special}
    reachable = {}
    for number in special:
        name = backend.model.id_to_token(number)
        if name:
            encoding = try_encoding(backend, name)
            if encoding and number in encoding.ids:
                reachable[number] = name
    return reachable


def hide_special_tokens(backend: Tokenizer, names: dict[int, str]) -> Tokenizer:
    """Return a copy of the tokenizer in which these entries are renamed, so that no text matches them."""
    state = json.loads(backend.to_str())
    model = state["model"]
    for number in names:
        if isinstance(model["vocab"], list):
            model["vocab"][number][0] = HIDDEN_PREFIX + names[number]
        else:
            model["vocab"][HIDDEN_PREFIX + names[number]] = model["vocab"].pop(names[number])
            if model.get("unk_token") == names[number]:
                model["unk_token"] = HIDDEN_PREFIX + names[number]
    for token in state["added_tokens"]:
        if token["id"] in names:
            token["content"] = HIDDEN_PREFIX + token["content"]
    rebuilt = Tokenizer.from_str(json.dumps(state))
    rebuilt.encode_special_tokens = True
    return rebuilt


def keep_offsets_at_the_start(backend: Tokenizer) -> None:
    """Keep offsets from shifting left when SentencePiece's normaliser deletes a text's first characters.

    Deleting the same characters one step earlier gives the same pieces with true offsets.
    """
    normalizer = backend.normalizer
    if any(step["type"] == "Precompiled" for step in list_component_steps(normalizer)):
        deleted = [code for code in range(0xA0) if normalizer.normalize_str(f"a{chr(code)}b") == "ab"]
        if deleted:
            pattern = r"\A[" + "".join(rf"\x{{{code:x}}}" for code in deleted) + "]+"
            backend.normalizer = normalizers.Sequence([normalizers.Replace(Regex(pattern), ""), normalizer])


def mark_dropped_characters(backend: Tokenizer) -> int:
    """Make a special token stand in for the unknown one that a BPE model lacks, and return its id.

    Such a model skips what it cannot spell, which shifts the offsets after it. The stand-in is taken out afterwards.
    """
    model = backend.model
    if isinstance(model, models.BPE) and not model.unk_token:
        for number, token in backend.get_added_tokens_decoder().items():
            unreachable = number not in backend.encode(token.content, add_special_tokens=False).ids
            if token.special and unreachable and model.token_to_id(token.content) == number:
                model.unk_token = token.content
                return int(number)
    return -1
