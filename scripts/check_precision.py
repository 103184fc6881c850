"""Compares a model's word vectors in bf16 and int16 with those in fp32, and says which precision `auto` takes."""

import argparse
import logging
from pathlib import Path

import torch

from wordtable import WordEmbedder, vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="a file with a document on each line")
    parser.add_argument("models", nargs="+")
    asked = parser.parse_args()
    logging.getLogger("wordtable").setLevel(logging.ERROR)
    texts = asked.texts.read_text(encoding="utf-8-sig").split("\n")
    print("| model | words | `auto` | bf16: mean / over 0.999 / least | int16 |\n|---|---|---|---|---|")
    for model in asked.models:
        exact = vectors(WordEmbedder(model, precision="fp32").embed(texts))
        cells = []
        for precision in ("bf16", "int16"):
            found = vectors(WordEmbedder(model, precision=precision).embed(texts))
            cosine = torch.cosine_similarity(torch.tensor(exact).double(), torch.tensor(found).double())[
                exact.any(axis=1)
            ]
            cells.append(f"{cosine.mean():.6f} / {(cosine >= 0.999).double().mean():.1%} / {cosine.min():.4f}")
        chosen = WordEmbedder(model)._load().precision
        print(f"| {model.rpartition('/')[2]} | {len(cosine):,} | {chosen} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
