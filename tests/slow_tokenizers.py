"""transformers' own tokenizers without offsets, with vocabularies that are learned from a test's texts."""

import json
import unicodedata

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

KINDS = ["phobert", "bertweet", "bertweet-normalizing", "japanese", "byt5", "canine", "flaubert", "xlm"]


def learn_bpe(texts, size, **marker):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, show_progress=False, **marker))
    model = json.loads(tokenizer.to_str())["model"]
    return list(model["vocab"]), model["merges"]


def build_slow_tokenizer(kind, texts, folder, size=2000):
    if kind in ("byt5", "canine"):
        return transformers.ByT5Tokenizer() if kind == "byt5" else transformers.CanineTokenizer()
    folder.mkdir(parents=True, exist_ok=True)
    joined = " ".join(texts)
    forms = [joined, joined.lower(), *(unicodedata.normalize(form, joined.lower()) for form in ("NFKC", "NFD"))]
    letters = sorted({letter for form in [*forms, "\"'.-HTTPURLUSER@"] for letter in form if not letter.isspace()})
    if kind == "japanese":
        entries, _ = learn_bpe(texts, size, continuing_subword_prefix="##")
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        entries = dict.fromkeys([*special, *letters, *(f"##{letter}" for letter in letters), *entries])
        (folder / "vocab.txt").write_text("\n".join(entries))
        options = {"word_tokenizer_type": "mecab", "mecab_kwargs": {"mecab_dic": "ipadic"}}
        return transformers.BertJapaneseTokenizer(str(folder / "vocab.txt"), **options)
    entries, merges = learn_bpe(texts, size, end_of_word_suffix="</w>")
    entries = list(dict.fromkeys([*letters, *(f"{letter}</w>" for letter in letters), *entries]))
    (folder / "bpe.codes").write_text("".join(f"{left} {right} 1\n" for left, right in merges))
    if kind in ("xlm", "flaubert"):
        special = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{number}>" for number in range(10))]
        (folder / "vocab.json").write_text(json.dumps({entry: n for n, entry in enumerate(special + entries)}))
        build = transformers.XLMTokenizer if kind == "xlm" else transformers.FlaubertTokenizer
        return build(str(folder / "vocab.json"), str(folder / "bpe.codes"))
    spelled = [entry.removesuffix("</w>") if entry.endswith("</w>") else f"{entry}@@" for entry in entries]
    (folder / "vocab.txt").write_text("".join(f"{entry} 1\n" for entry in spelled))
    paths = str(folder / "vocab.txt"), str(folder / "bpe.codes")
    if kind == "phobert":
        return transformers.PhobertTokenizer(*paths)
    return transformers.BertweetTokenizer(*paths, normalization=kind != "bertweet")
