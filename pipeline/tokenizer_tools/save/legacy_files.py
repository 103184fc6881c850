"""vocab.txt, vocab.json and merges.txt, for tools that do not read tokenizer.json."""

import json

from ...pieces.markers import Spec

_ADVICE = "Load the folder with AutoTokenizer, or tokenizer.json with tokenizers."


def make_legacy_files(spec: Spec) -> tuple[dict[str, str], str]:
    """Return the text of each older file that can hold this vocabulary, and a note for the user."""
    model = spec["model"]
    if model["type"] == "Unigram":
        return {}, f"No older file can express a Unigram tokenizer, so it is in tokenizer.json alone. {_ADVICE}"
    ids = model["vocab"]
    entries = sorted(ids, key=ids.get)
    if model["type"] == "WordPiece":
        has_holes = ids[entries[-1]] != len(entries) - 1
        if has_holes or any("\n" in entry or "\r" in entry for entry in entries):
            return {}, f"vocab.txt is left out: it cannot express holes in the ids or line breaks in entries. {_ADVICE}"
        files = {"vocab.txt": "".join(entry + "\n" for entry in entries)}
    else:
        files = {"vocab.json": json.dumps({entry: ids[entry] for entry in entries}, ensure_ascii=False)}
    if model["type"] == "BPE":
        files["merges.txt"] = "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in model["merges"])
    return files, (
        f"{' and '.join(files)} alone, or a class such as BertTokenizer that rebuilds the tokenizer, may give other "
        f"ids. {_ADVICE}"
    )
