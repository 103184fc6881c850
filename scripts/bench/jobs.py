"""Documents, scores and alignment, each in a race with the library that it replaces."""

import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from tokenizers.pre_tokenizers import BertPreTokenizer

from wordtable import WordEmbedder

from .race import BUDGETS, OURS, Process, Rounds, count_tokens, run_in_turns, sample

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MBERT = "google-bert/bert-base-multilingual-cased"


class Job(NamedTuple):
    model: str
    tokens: dict[str, int]  # on which the results are compared, for each corpus
    keys: dict[str, Any]
    peer: str  # its function in job_peers.py
    compare: Callable[[list[Any], list[Any]], dict[str, float]]
    budgets: tuple[int, ...] = BUDGETS  # the peer's batches that are tried, in tokens


def _compare_vectors(ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    one, other = (np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (ours, theirs))
    return {"the greatest cosine distance, in millionths": 1e6 * float(1 - (one * other).sum(axis=1).min())}


def _compare_bits(ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    apart = np.abs(np.concatenate(ours) - np.concatenate(theirs))
    return {"words": len(apart), "the greatest difference, in thousandths of a bit": 1000 * float(apart.max())}


def _compare_links(ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    one, other = ({(pair, *link) for pair, links in enumerate(side) for link in links} for side in (ours, theirs))
    return {"% of the links that both have": 100 * len(one & other) / len(one | other)}


def _ask_for(score: str) -> dict[str, Any]:
    return {"words": {"rule": "whitespace"}, "output": {"scores": [score], "vectors": False}}


JOBS = {
    "documents": Job(
        _MINILM, {"sentences": 6000, "paragraphs": 6000}, {"stage": "documents"}, "encode", _compare_vectors
    ),
    "surprisal": Job(
        "openai-community/gpt2",
        {"sentences": 3000, "paragraphs": 3000},
        _ask_for("surprisal"),
        "score_causal",
        _compare_bits,
    ),
    "pseudo-surprisal": Job(
        "google-bert/bert-base-uncased",
        {"sentences with split punctuation": 300},
        _ask_for("pseudo_surprisal"),
        "score_masked",
        _compare_bits,
        (1, 64, 256),  # each text is copied for each of its pieces
    ),
    "align": Job(
        _MBERT,
        {"pairs": 5000},
        {"stage": "align", "corpus": {"format": "pairs"}, "model": {"layers": [8]}, "align": {"method": "mutual"}},
        "align",
        _compare_links,
        (1,),  # it takes one pair at a time
    ),
}
_PSEUDO = JOBS["pseudo-surprisal"]
JOBS["pseudo-surprisal-int16"] = _PSEUDO._replace(keys=_PSEUDO.keys | {"model": {"precision": "int16"}})


def measure(name: str, corpora: dict[str, list[str]], peers: str, rounds: Rounds) -> dict[str, dict[str, float]]:
    """Race one job on each of its corpora, and compare the two results."""
    job = JOBS[name]
    # minicons takes its words from the tokenizer, so both get texts whose whitespace marks the same ones.
    split = BertPreTokenizer().pre_tokenize_str
    spaced = [" ".join(word for word, _ in split(text)) for text in corpora["sentences"]]
    corpora = corpora | {"sentences with split punctuation": spaced}
    ours = Process(sys.executable, "ours.job", {"keys": job.keys}, job.model)
    peer = Process(peers, f"job_peers.{job.peer}", {}, job.model)
    found = {}
    for corpus, tokens in job.tokens.items():
        lengths = count_tokens(corpora[corpus], job.model, longest=256)  # MiniLM's max_seq_length
        runs = run_in_turns({OURS: ours, job.peer: peer}, lengths, rounds, job.budgets)
        own, theirs = ([run["speed"] for run in one] for one in runs.values())
        leads = np.divide(own, theirs)
        texts = sample(lengths, tokens)
        results = ([values for values, _ in one.run(texts, with_vectors=True)["vectors"]] for one in (ours, peer))
        found[f"{corpus}, in {runs[OURS][-1]['precision']}"] = {
            "tokens a second": median(own),
            "the peer's tokens a second": median(theirs),
            "the lead": float(np.median(leads)),
            "the least lead": float(leads.min()),
            "the greatest lead": float(leads.max()),
            "the shortest round, in seconds": min(run["seconds"] for run in runs[OURS]),
            "the fixed cost in a round, in seconds": ours.measure_fixed_cost(),
            **job.compare(*results),
        }
    ours.close()
    peer.close()
    return found


def measure_layers(model: str, texts: list[str], rounds: int) -> dict[str, float]:
    """Time four layers from one pass against the last alone. `WordEmbedder` writes nothing."""
    texts = sample(count_tokens(texts, model), 8000)
    embedders = [WordEmbedder(model), WordEmbedder(model, extra_vectors=[-2, -3, -4])]

    def time_call(embedder: WordEmbedder) -> float:
        began = time.perf_counter()
        embedder.embed(texts)
        return time.perf_counter() - began

    one, four = np.array([list(map(time_call, embedders)) for _ in range(rounds + 1)])[1:].T
    return {"four layers over one": float(np.median(four / one))}
