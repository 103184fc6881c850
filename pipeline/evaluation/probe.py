"""A linear probe: how well a ridge classifier reads a treebank's tags off the vectors of held-out sentences."""

import logging
import os
import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..arrays import offsets
from ..corpus.documents import Document
from ..corpus.reader import Corpus
from ..errors import WordtableError
from ..settings.schema import Settings
from ..words.selection import with_contexts
from .all_layers import POOLINGS, AllLayersEmbedder, Scores

log = logging.getLogger(__name__)

_HELD_OUT = 0.2
_PENALTY = 100.0  # on standardised features


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    read, sentences = _sample(settings, path)
    tags = np.array([str(tag) for sentence in sentences for tag in sentence.kept[0]])
    held_out = max(round(len(sentences) * _HELD_OUT), 1)
    split = sum(len(sentence.kept[0]) for sentence in sentences[:-held_out])
    if len(set(tags[:split])) < 2:
        raise WordtableError(
            f"evaluate.tag={settings.evaluate.tag} needs at least two sentences and two tags in {path}."
        )

    def score(embedder: AllLayersEmbedder) -> Scores:
        # BERT-base has 200 kB of vectors for a word, so they wait on disk.
        folder = settings.output.dir if os.path.isdir(settings.output.required_dir()) else None
        with tempfile.TemporaryFile(dir=folder) as file:
            shape = (len(tags), len(POOLINGS), embedder.layers, embedder.hidden)
            starts = dict(
                zip(
                    map(id, sentences),
                    offsets(np.array([len(one.kept[0]) for one in sentences])).tolist(),
                    strict=False,
                )
            )
            rows = embedder.embed(read)
            for document in read:
                for number, (_, vectors) in enumerate(islice(rows, len(document.spans or ()))):
                    if id(document) in starts:
                        file.seek((starts[id(document)] + number) * vectors.nbytes)
                        file.write(vectors.tobytes())
            file.flush()
            stored = np.memmap(file, np.float32, "r", shape=shape)
            values = np.zeros(shape[1:3])
            log.info("Fitting %d probes.", values.size)
            for pooling, layer in np.ndindex(values.shape):
                features = np.array(stored[:, pooling, layer])
                probe = make_pipeline(StandardScaler(), RidgeClassifier(_PENALTY)).fit(features[:split], tags[:split])
                values[pooling, layer] = probe.score(features[split:], tags[split:])
        basis = f"{settings.evaluate.tag} of {len(tags) - split:,} held-out words, trained on {split:,}"
        return Scores("accuracy", values, False, basis)

    return score


def _sample(settings: Settings, path: str) -> tuple[list[Document], list[Document]]:
    """Draw sentences in a seeded order, up to evaluate.max_words. Return first what the model must read for them."""
    tag = settings.evaluate.tag
    corpus = Corpus(replace(settings.corpus, path=(path,), dataset=None, keep_columns=(tag,)), settings.output.dir)
    documents = list(corpus.documents())
    sentences = [document for document in documents if document.spans != []]
    for sentence in sentences:
        if not isinstance(sentence.kept[0], list) or len(sentence.kept[0]) != len(sentence.spans or ()):
            raise WordtableError(
                f"{sentence.id}: evaluate.tag={tag} does not give a tag for each word. "
                f"The columns are: {', '.join(corpus.columns.seen)}.\n"
                "Give a CoNLL-U or CoNLL file, or records with corpus.words_column and a list of tags."
            )
    random.Random(settings.evaluate.seed).shuffle(sentences)
    words = np.cumsum([len(sentence.kept[0]) for sentence in sentences])
    sentences = sentences[: np.searchsorted(words, settings.evaluate.max_words, "right")]
    is_drawn = np.isin([document.index for document in documents], [sentence.index for sentence in sentences])
    return [documents[number] for number in with_contexts(documents, is_drawn)], sentences
