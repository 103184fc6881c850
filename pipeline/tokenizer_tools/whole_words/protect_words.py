"""Rewrites a pre-tokenizer so that it hands listed words to the model uncut, and treats all other text as before.

A first step sets each listed word apart. Each step that cuts is then restated as a pattern that lets such a word pass.
"""

import re

from ...pieces.markers import Spec, steps
from ..inspector import TokenizerInspector
from ..patterns import BERT_CHINESE, BERT_PUNCTUATION, EDGE, GPT2, WORD_EDGE, escape_pattern, match_any

_CHINESE = re.compile("[" + re.sub(r"\\x\{(\w+)\}", lambda code: chr(int(code[1], 16)), BERT_CHINESE) + "]")


def protect_words(inspector: TokenizerInspector, words: list[str], entries: list[str]) -> Spec:
    """Return a normaliser and pre-tokenizer that leave the listed words and entries uncut.

    A word takes the space before it along; an entry leaves it behind.
    """
    normalizers = steps(inspector.spec["normalizer"])
    cutters = steps(inspector.spec["pre_tokenizer"])
    space = " " if inspector.byte_level else inspector.marker

    # BERT's normaliser cuts too, by putting spaces around Chinese characters. A pattern takes that over.
    spaces_chinese = any(step.get("handle_chinese_chars") for step in normalizers)
    moves_chinese_cut = spaces_chinese and any(map(_CHINESE.search, words + entries))
    if moves_chinese_cut:
        normalizers = [s | {"handle_chinese_chars": False} if "handle_chinese_chars" in s else s for s in normalizers]
        cutters = [_split_step(f"[{BERT_CHINESE}]"), *cutters]
    # ByteLevel would put its space before every stretch that the new steps make.
    if any(step["type"] == "ByteLevel" and step["add_prefix_space"] for step in cutters):
        normalizers += [_replace_step(r"\A ", ""), {"type": "Prepend", "prepend": " "}]

    # WhitespaceSplit before Metaspace would cut a phrase before it can be set apart. A normaliser does the same job.
    has_phrase = any(" " in word for word in words + entries)
    if has_phrase and [step["type"] for step in cutters[:2]] == ["WhitespaceSplit", "Metaspace"]:
        normalizers += [_replace_step(r"\s+", " "), _replace_step(r" \z", "")]
        cutters = [cutters[1] | {"split": True}, *cutters[2:]]

    def spell(word: str) -> str:
        text = inspector.normalize(word)
        if moves_chinese_cut:
            text = re.sub(f" ({_CHINESE.pattern}) ", r"\1", text)
        return text.strip(" " + space).replace(" ", space or " ")

    before = escape_pattern(space) + "?" if space else ""
    lists = [(before, EDGE, words), ("", WORD_EDGE, entries)]
    tries = [(lead, edge, match_any(map(spell, listed))) for lead, edge, listed in lists if listed]
    apart = "|".join(f"{lead}{edge}{trie}{edge}" for lead, edge, trie in tries)
    alone = "".join(rf"\A{lead}{trie}\z|" for lead, _, trie in tries)

    # Metaspace marks the start of each stretch that it is given, so words are set apart only after it.
    at = next((place + 1 for place, step in enumerate(cutters) if step["type"] == "Metaspace"), 0)
    head, tail = cutters[:at], cutters[at:]
    if head and head[-1]["split"]:
        head[-1] = head[-1] | {"split": False}
        tail.insert(0, _split_step(f"{escape_pattern(space)}[^{escape_pattern(space)}]*"))
    cutters = [*head, _split_step(apart), *(new for step in tail for new in _exempt_words(step, alone))]
    normalizer = next(iter(normalizers), None)
    if len(normalizers) > 1:
        normalizer = {"type": "Sequence", "normalizers": normalizers}
    return {"normalizer": normalizer, "pre_tokenizer": {"type": "Sequence", "pretokenizers": cutters}}


def _exempt_words(step: Spec, alone: str) -> list[Spec]:
    """Restate a pre-tokenizer's step so that it does not cut a stretch that `alone` matches."""
    match step:
        case {"type": "BertPreTokenizer"}:
            return [_split_step(rf"{alone}[^\s{BERT_PUNCTUATION}]+|\S", drop_rest=True)]
        case {"type": "Whitespace"}:
            return [_split_step(rf"{alone}\w+|[^\w\s]+", drop_rest=True)]
        case {"type": "WhitespaceSplit"}:
            return [_split_step(rf"{alone}\S+", drop_rest=True)]
        case {"type": "Punctuation", "behavior": behavior}:
            return _exempt_words(_split_step(f"[{BERT_PUNCTUATION}]") | {"behavior": behavior}, alone)
        case {"type": "Digits"}:
            return [_split_step(rf"{alone}\p{{N}}" + ("" if step["individual_digits"] else "+"))]
        case {"type": "ByteLevel"}:
            plain = step | {"use_regex": False, "add_prefix_space": False}
            return [_split_step(alone + GPT2), plain] if step["use_regex"] else [plain]
        case {"type": "Split"}:
            pattern = step["pattern"].get("Regex") or escape_pattern(step["pattern"]["String"])
            if step["behavior"] == "Removed" and not step["invert"]:
                alone = rf"(?:{alone.removesuffix('|')})\K|"  # \K empties the match, so that the word is not removed
            return [step | {"pattern": {"Regex": alone + pattern}}]
    return [step]  # if it cuts a listed word, the check of the finished tokenizer names that word


def _replace_step(pattern: str, content: str) -> Spec:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split_step(pattern: str, drop_rest: bool = False) -> Spec:
    behavior = "Removed" if drop_rest else "Isolated"
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": drop_rest}
