"""Measures wordtable beside its peers on this processor. Run nothing else meanwhile. docs/speed.md has the method.

python -m venv .venv-peers && .venv-peers/bin/pip install -r scripts/peers.txt
python scripts/benchmark.py --peers .venv-peers/bin/python
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, logging

from bench import footprint, host, race, report
from wordtable.model.device import native_precisions
from wordtable.model.files import find_model

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"]
PARTS = ["race", "host", "memory", "start-up"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", help="the Python of a venv with scripts/peers.txt; without it, only the baseline")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sentences", type=Path, default=DATA / "ud" / "en_ewt-ud-dev.conllu", help="or plain text")
    parser.add_argument("--paragraphs", type=Path, default=DATA / "wikitext-2" / "valid.txt", help="one on each line")
    parser.add_argument("--tokens", type=int, default=8000, help="in a race; a narrow model gets three times as many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/benchmark"), help="for figures.json and speed.png")
    found = parser.parse_args()
    for path in (found.sentences, found.paragraphs):
        if not path.is_file():
            parser.error(f"{path} does not exist. Name your own texts with --sentences and --paragraphs.")
    return found


def texts_in(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    if path.suffix == ".conllu":
        lines = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
    return [line.strip() for line in lines if line.strip() and not line.startswith(" = ")]  # WikiText's headings


def narrowed(model: str, folder: Path) -> str:
    """One random layer with this model's tokenizer and width. A batch takes as much memory in it, and less time."""
    config = AutoConfig.from_pretrained(model, num_hidden_layers=1)
    AutoModel.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    return str(folder)


def main() -> None:
    asked = arguments()
    logging.disable_progress_bar()
    asked.out.mkdir(parents=True, exist_ok=True)
    corpora = {"sentences": texts_in(asked.sentences), "paragraphs": texts_in(asked.paragraphs)}
    bf16 = "bf16" in native_precisions(torch.device("cpu"))
    print(f"{torch.get_num_threads()} threads, {'with' if bf16 else 'without'} bf16, torch {torch.__version__}\n")
    figures: dict[str, Any] = {}
    if "race" in asked.parts:
        figures["races"] = []
        for model in asked.models:
            tokens = asked.tokens * (3 if AutoConfig.from_pretrained(model).hidden_size < 768 else 1)
            races = race.race(model, corpora, tokens, asked.rounds, race.contestants(bf16, asked.peers))
            print(*map(report.race_text, races), sep="\n", flush=True)
            figures["races"] += races
        report.plot(figures["races"], asked.out / "speed.png")
    if "host" in asked.parts:
        figures["host"] = {model: host.rates(model, corpora["paragraphs"] * 3, asked.rounds) for model in asked.models}
        print(report.by_model("tokens a second", figures["host"], "{:,.0f}"), flush=True)
    if "memory" in asked.parts:
        small = narrowed(asked.models[0], asked.out / "one-layer")
        runs = {
            "extract": [],
            "extract, static": ["model.static=true"],
            "types, static": ["stage=types", "model.static=true"],
        }
        figures["memory"] = {
            name: footprint.peak_memory(small, corpora["paragraphs"], keys) for name, keys in runs.items()
        }
        print(report.by_model("peak bytes", figures["memory"], "{:,.0f}"), flush=True)
    if "start-up" in asked.parts:
        figures["start-up"] = {m: footprint.start_up(str(find_model(m).folder), 2 * asked.rounds) for m in asked.models}
        print(report.by_model("seconds", figures["start-up"], "{:.2f}"))
    (asked.out / "figures.json").write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
