"""Texts for the tests."""

import random
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "examples" / "sample.txt"
LINES = SAMPLE.read_text(encoding="utf-8").splitlines()

_AWKWARD = [
    *"the River bank ONLY well-known don't 3.14 1,000 x -- - ... ? ( ) _ @home #tag a/b Stradivarius".split(),
    *"[SEP] [UNK] <s> </s> <unk> <|endoftext|> ## ▁ Ġ".split(),
    *"é e\u0301 \u0301 ﬁ ½ İ ß ǆ Ａ ㍿ ™ 😀 👩\u200d💻 🇫🇷 ❤\ufe0f 𝒳 \U00020000 \U000e0041 \ufffd \ue000".split(),
    *"河边 散步 。 ภาษาไทย 한국어 こんにちは الشتاء שלום सर्दी".split(),
    *"\u200b\u200d\u200e\u00ad\ufeff\u2060\x00\x01\x7f\x8d\u2011",
    *" \t\n\r\x0b\x1c\x85\xa0\u2003\u2028\u202f\u3000",
    *[" "] * 30,
    "x" * 120,
]


def awkward(seed, count, longest=30):
    """Seeded texts full of what normalisers, tokenizers and UTF-16 get wrong."""
    draw = random.Random(seed)
    return ["".join(draw.choices(_AWKWARD, k=draw.randrange(longest))) for _ in range(count)]
