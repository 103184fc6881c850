"""A linear probe: how well a ridge classifier reads a treebank's tags off the vectors of held-out sentences."""

import logging
import os
import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import IO, Any

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..arrays import offsets
from ..corpus.decision.decide import open_corpus
from ..corpus.documents import Document
from ..errors import WordtableError
from ..settings.schema import Settings
from ..words.selection import with_contexts
from .all_layers import POOLINGS, AllLayersEmbedder, Scores

log = logging.getLogger(__name__)

_HELD_OUT = 0.2
_PENALTY = 100.0  # on standardised features


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    """Read and check the tagged sentences. Return the function that scores a model on them."""
    with_neighbours, sentences = _sample_sentences(settings, path)
    tags = np.array([str(tag) for sentence in sentences for tag in _get_tags(sentence)])
    held_out = max(round(len(sentences) * _HELD_OUT), 1)
    split = sum(len(_get_tags(sentence)) for sentence in sentences[:-held_out])
    if len(set(tags[:split])) < 2:
        raise WordtableError(
            f"evaluate.tag={settings.evaluate.tag} needs at least two sentences and two tags in {path}."
        )

    def score(embedder: AllLayersEmbedder) -> Scores:
        # BERT-base has 200 kB of vectors for a word, so they wait on disk.
        folder = settings.output.dir if os.path.isdir(settings.output.required_dir()) else None
        with tempfile.TemporaryFile(dir=folder) as file:
            _store_vectors(embedder, with_neighbours, sentences, file)
            stored = np.memmap(
                file, np.float32, "r", shape=(len(tags), len(POOLINGS), embedder.layers, embedder.hidden)
            )
            values = np.zeros((len(POOLINGS), embedder.layers))
            log.info("Fitting %d probes.", values.size)
            for pooling, layer in np.ndindex(values.shape):
                features = np.array(stored[:, pooling, layer])
                probe = make_pipeline(StandardScaler(), RidgeClassifier(_PENALTY)).fit(features[:split], tags[:split])
                values[pooling, layer] = probe.score(features[split:], tags[split:])
        basis = f"{settings.evaluate.tag} of {len(tags) - split:,} held-out words, trained on {split:,}"
        return Scores("accuracy", values, False, basis)

    return score


def _store_vectors(
    embedder: AllLayersEmbedder, documents: list[Document], sentences: list[Document], file: IO[bytes]
) -> None:
    """Embed the documents, and write the vectors of those that are among the sentences, in the sentences' order."""
    edges = offsets(np.array([len(_get_tags(sentence)) for sentence in sentences])).tolist()
    first_rows = dict(zip((sentence.index for sentence in sentences), edges[:-1], strict=True))
    rows = embedder.embed(documents)
    for document in documents:
        for number, (_, vectors) in enumerate(islice(rows, len(document.spans or ()))):
            if document.index in first_rows:
                file.seek((first_rows[document.index] + number) * vectors.nbytes)
                file.write(vectors.tobytes())
    file.flush()


def _get_tags(sentence: Document) -> Any:
    """Return the value of evaluate.tag, which is the only kept column."""
    (tags,) = sentence.kept
    return tags


def _sample_sentences(settings: Settings, path: str) -> tuple[list[Document], list[Document]]:
    """Draw sentences in a seeded order, up to evaluate.max_words.

    Return the documents that the model must read, which include the sentences' context, and then the sentences.
    """
    tag = settings.evaluate.tag
    corpus = open_corpus(replace(settings.corpus, path=(path,), dataset=None, keep_columns=(tag,)), settings.output.dir)
    documents = list(corpus.documents())
    sentences = [document for document in documents if document.spans != []]
    for sentence in sentences:
        tags = _get_tags(sentence)
        if not isinstance(tags, list) or len(tags) != len(sentence.spans or ()):
            raise WordtableError(
                f"{sentence.id}: evaluate.tag={tag} does not give a tag for each word. "
                f"The columns are: {', '.join(corpus.columns.seen)}.\n"
                "Give a CoNLL-U or CoNLL file, or records with corpus.words_column and a list of tags."
            )
    random.Random(settings.evaluate.seed).shuffle(sentences)
    words = np.cumsum([len(_get_tags(sentence)) for sentence in sentences])
    sentences = sentences[: np.searchsorted(words, settings.evaluate.max_words, "right")]
    is_drawn = np.isin([document.index for document in documents], [sentence.index for sentence in sentences])
    return [documents[number] for number in with_contexts(documents, is_drawn)], sentences
