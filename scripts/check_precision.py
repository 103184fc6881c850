"""Compares a model's word vectors in narrow precisions with those in fp32, and says which `auto` and `fast` take."""

import argparse
import logging
import random
from pathlib import Path

import numpy as np
import torch
from benchmark import texts_in

from wordtable import WordEmbedder, vectors


def draw_texts(path: Path, characters: int) -> list[str]:
    texts = texts_in(path)
    random.Random(0).shuffle(texts)
    return texts[: np.searchsorted(np.cumsum(list(map(len, texts))), characters) + 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=Path, nargs="+", required=True, help="CoNLL-U, or a document on each line")
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--precisions", nargs="+", default=["bf16", "int16", "int8", "auto", "fast"])
    parser.add_argument("--characters", type=int, default=20_000, help="drawn from each file")
    parser.add_argument("--layer", type=int, default=-1)
    asked = parser.parse_args()
    logging.getLogger("wordtable").setLevel(logging.ERROR)
    corpora = {path.name: draw_texts(path, asked.characters) for path in asked.texts}
    print("| model | texts | words | asked | ran | cosine: mean / 99% / least |\n|---|---|---|---|---|---|")
    for model in asked.models:
        precisions = ("fp32", *asked.precisions)
        embedders = {one: WordEmbedder(model, layers=[asked.layer], precision=one) for one in precisions}
        for name, texts in corpora.items():
            exact = torch.tensor(vectors(embedders["fp32"].embed(texts))).double()
            for precision in asked.precisions:
                found = torch.tensor(vectors(embedders[precision].embed(texts))).double()
                cosine = torch.cosine_similarity(exact, found)[exact.any(dim=1)]
                cells = [model.rpartition("/")[2], name, f"{len(cosine):,}", precision]
                figures = f"{cosine.mean():.6f} / {cosine.quantile(0.01):.4f} / {cosine.min():.4f}"
                print(f"| {' | '.join(cells)} | {embedders[precision]._load().precision} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
