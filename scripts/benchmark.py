"""Measures wordtable beside its peers on this processor. Run nothing else meanwhile. docs/speed.md has the method.

python -m venv .venv-peers && .venv-peers/bin/pip install -r scripts/peers.txt
python scripts/benchmark.py --peers .venv-peers/bin/python
"""

import argparse
import json
import logging as log
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, logging

from bench import footprint, host, jobs, nights, on_ray, questions, race, readers, report, scale, training, upkeep
from wordtable.checkpoint.files import find_model
from wordtable.model.device import native_precisions

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"]
PARTS = [
    "race",
    *jobs.JOBS,
    "layers",
    "questions",
    "host",
    "memory",
    "start-up",
    "scale",
    "shards",
    "upkeep",
    "nights",
    "training",
    "readers",
]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", help="the Python of a venv with scripts/peers.txt; without it, only the baseline")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "ray"], default=PARTS)
    parser.add_argument("--sentences", type=Path, default=DATA / "ud" / "en_ewt-ud-dev.conllu", help="or plain text")
    parser.add_argument("--paragraphs", type=Path, default=DATA / "wikitext-2" / "valid.txt", help="one on each line")
    parser.add_argument("--pairs", type=Path, default=DATA / "alignment" / "enfr.src-tgt", help="for the part align")
    parser.add_argument("--seconds", type=float, default=5, help="that a round of a race takes for wordtable")
    parser.add_argument(
        "--peer-seconds",
        type=float,
        default=5,
        help="that a round takes for a peer. With under about 3,000 tokens in a round, padding slows a peer unfairly",
    )
    parser.add_argument("--without", nargs="+", default=[], help="leave out contestants with this in their name")
    parser.add_argument("--files", type=int, default=25_000, help="for the part shards, which makes four of each")
    parser.add_argument("--documents", type=int, default=1_000_000, help="in the largest corpus of the part nights")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("out/benchmark"), help="for the figures and peers' models")
    found = parser.parse_args()
    for path in (found.sentences, found.paragraphs):
        if not path.is_file():
            parser.error(f"{path} does not exist. Name your own texts with --sentences and --paragraphs.")
    if found.peers and "align" in found.parts and not found.pairs.is_file():
        parser.error(f"{found.pairs} does not exist. Name lines of 'a sentence ||| its translation' with --pairs.")
    return found


def texts_in(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    if path.suffix == ".conllu":
        lines = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
    return [line.strip() for line in lines if line.strip() and not line.startswith(" = ")]  # WikiText's headings


def narrowed(model: str, folder: Path) -> str:
    """Save one random layer with this model's tokenizer and width. A batch takes as much memory in it."""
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
    log.getLogger("wordtable").setLevel(log.ERROR)
    print(
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"{'with' if bf16 else 'without'} bf16, torch {torch.__version__}\n"
    )
    figures: dict[str, Any] = {}

    def show(part: str, found: dict[str, dict[str, float]]) -> None:
        figures[part] = found
        print(report.format_figures(part, found), flush=True)

    rounds = race.Rounds(asked.rounds, asked.seconds, asked.peer_seconds)
    # A treebank lasts for about a second, so the races also get the sentences of the paragraphs.
    more = [sentence for text in corpora["paragraphs"] for sentence in re.split(r"(?<=[.!?]) (?=[A-Z])", text)]
    raced = corpora | {"sentences": corpora["sentences"] + more}
    if "race" in asked.parts:
        figures["races"], field = [], race.list_contestants(bf16, asked.peers, asked.out / "exports")
        field = {name: one for name, one in field.items() if not any(left in name for left in asked.without)}
        for model in asked.models:
            races = race.race(model, raced, rounds, field)
            print(*map(report.race_text, races), sep="\n", flush=True)
            figures["races"] += races
        report.plot(figures["races"], asked.out / "speed.png")
    paragraphs = corpora["paragraphs"]
    for name in (name for name in jobs.JOBS if name in asked.parts):
        if not asked.peers:
            print(f"The part {name} is left out, since it needs --peers.")
            continue
        pairs = {"pairs": texts_in(asked.pairs)} if name == "align" else {}
        show(f"{name}, {jobs.JOBS[name].model}", jobs.measure(name, raced | pairs, asked.peers, rounds))
    if "layers" in asked.parts:
        show(
            "layers", {model: jobs.measure_layers(model, corpora["sentences"], asked.rounds) for model in asked.models}
        )
    if "questions" in asked.parts:
        show("senses and compare", questions.measure(narrowed(asked.models[0], asked.out / "one-layer"), paragraphs))
    if "host" in asked.parts:
        show(f"nanoseconds a token, {asked.models[-1]}", host.measure(asked.models[-1], paragraphs, asked.rounds))
    if "memory" in asked.parts:
        small = narrowed(asked.models[0], asked.out / "one-layer")
        runs = {
            "extract": [],
            "extract, static": ["model.static=true"],
            "documents": ["stage=documents"],
            "types, static": ["stage=types", "model.static=true"],
        }
        show("peak bytes", {name: footprint.peak_memory(small, paragraphs, keys) for name, keys in runs.items()})
        show("loading in bf16", {"peak over the 16-bit size": footprint.loading_memory()})
    if "start-up" in asked.parts:
        show(
            "seconds",
            {model: footprint.start_up(str(find_model(model).folder), asked.rounds) for model in asked.models},
        )
    if "scale" in asked.parts:
        show(f"at scale, {asked.models[0]}", scale.measure(asked.models[0], paragraphs))
    if "shards" in asked.parts:
        with tempfile.TemporaryDirectory() as folder:
            show("many shards", {f"{asked.files:,} files": scale.many_shards(asked.files, Path(folder))})
    if "upkeep" in asked.parts:
        show(f"upkeep, {asked.models[0]}", upkeep.measure(asked.models[0], paragraphs, asked.rounds))
    if "nights" in asked.parts:
        show(f"nights, {asked.models[0]}", nights.measure(asked.models[0], corpora["sentences"], asked.documents))
    if "training" in asked.parts:
        show(f"training, {asked.models[0]}", training.measure(asked.models[0], corpora["sentences"], asked.rounds))
        show(f"a dry run, {asked.models[0]}", training.compare_dry_run(asked.models[0], paragraphs * 3))
    if "readers" in asked.parts:
        show("slow tokenizers", readers.measure_places(sorted(asked.sentences.parent.glob("*.conllu"))))
        show("formats", readers.measure_streaming(paragraphs))
    if "ray" in asked.parts:
        show(f"on Ray, {asked.models[0]}", on_ray.measure(asked.models[0], paragraphs, asked.rounds))
    (asked.out / "figures.json").write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
