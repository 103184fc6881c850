"""vocab.txt, vocab.json and merges.txt, and what of a tokenizer they cannot express."""

import json

from ...pieces.markers import Spec, steps

_USE = "Load the folder with AutoTokenizer, or tokenizer.json with tokenizers."


def make_legacy_files(spec: Spec) -> tuple[dict[str, str], list[str]]:
    model = spec["model"]
    if model["type"] == "Unigram":
        return {}, [f"No older file can express a Unigram tokenizer, so it is in tokenizer.json alone. {_USE}"]
    entries = sorted(model["vocab"], key=model["vocab"].get)
    if model["type"] == "WordPiece":
        if model["vocab"][entries[-1]] != len(entries) - 1 or any("\n" in e or "\r" in e for e in entries):
            return {}, [f"vocab.txt is left out: it cannot express holes in the ids or line breaks in entries. {_USE}"]
        return {"vocab.txt": "".join(entry + "\n" for entry in entries)}, _wordpiece_notes(spec)
    files = {"vocab.json": json.dumps({entry: model["vocab"][entry] for entry in entries}, ensure_ascii=False)}
    if model["type"] == "WordLevel":
        return files, [f"vocab.json alone cannot express where words end or how text is normalised. {_USE}"]
    files["merges.txt"] = "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in model["merges"])
    return files, _bpe_notes(spec)


def _wordpiece_notes(spec: Spec) -> list[str]:
    model, normalizers = spec["model"], steps(spec["normalizer"])
    is_bert = [(step["type"], step.get("clean_text")) for step in normalizers] == [("BertNormalizer", True)]
    lost = {
        "cuts at all punctuation, also in a kept or reserved word, and this pre-tokenizer does not": (
            [step["type"] for step in steps(spec["pre_tokenizer"])] != ["BertPreTokenizer"]
        ),
        "has another normaliser": not is_bert,
        "marks inner pieces with ##": model["continuing_subword_prefix"] != "##",
        "gives up on words at 100 characters": model["max_input_chars_per_word"] != 100,
        "puts [CLS] and [SEP] around a text": not _has_two_special_tokens(spec),
    }
    if reasons := [reason for reason, applies in lost.items() if applies]:
        return [f"BertTokenizer, or vocab.txt alone, will not give the same ids: it {'; it '.join(reasons)}. {_USE}"]
    case = "lowercases" if normalizers[0]["lowercase"] else "keeps letter case"
    return [f"vocab.txt alone does not say that this tokenizer {case}. Keep tokenizer_config.json beside it."]


def _has_two_special_tokens(spec: Spec) -> bool:
    return any(
        step["type"] == "BertProcessing"
        or [next(iter(part)) for part in step.get("single", ())] == ["SpecialToken", "Sequence", "SpecialToken"]
        for step in steps(spec["post_processor"])
    )


def _bpe_notes(spec: Spec) -> list[str]:
    model, cutters = spec["model"], steps(spec["pre_tokenizer"])
    lost = {
        "entries that no merge leads to (ignore_merges)": model["ignore_merges"],
        "its normaliser": bool(steps(spec["normalizer"])),
        "its pre-tokenizer": [(step["type"], step.get("use_regex")) for step in cutters] != [("ByteLevel", True)],
        "the space before a text": any(step.get("add_prefix_space") for step in cutters),
        "its marks on pieces": bool(model["continuing_subword_prefix"] or model["end_of_word_suffix"]),
    }
    if parts := [part for part, applies in lost.items() if applies]:
        return [
            f"vocab.json and merges.txt alone cannot express {', '.join(parts)}, so GPT2Tokenizer and "
            f"RobertaTokenizer may give other ids. {_USE}"
        ]
    return []
