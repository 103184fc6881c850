"""An audit's table, a row for each word."""

from collections.abc import Mapping
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..inspector import TokenizerInspector
from .reasons import REMEDIES, SplitExplainer
from .training import Training

_SCHEMA = pa.schema(
    {
        "word": pa.string(),
        "count": pa.int64(),
        "pieces": pa.list_(pa.string()),
        "n_pieces": pa.int32(),
        "reason": pa.string(),
        "cause": pa.string(),
        "remedy": pa.string(),
        "unknown": pa.bool_(),
    }
)


class Finding(NamedTuple):
    word: str
    count: int  # type: ignore[assignment]
    pieces: list[str]
    n_pieces: int
    reason: str
    cause: str  # the reason without its evidence, to group by
    remedy: str
    unknown: bool


def explain_words(
    inspector: TokenizerInspector, counts: Mapping[str, int], training: Training | None, is_ours: bool
) -> list[Finding]:
    """Explain each word, the most frequent first and ties in the order given."""
    explainer = SplitExplainer(inspector, training, is_ours)
    words = sorted(counts, key=lambda word: -counts[word])
    findings = []
    for word, pieces in zip(words, inspector.tokenize_words(words), strict=True):
        reason = explainer.explain(word, pieces)
        findings.append(
            Finding(
                word=word,
                count=counts[word],
                pieces=pieces,
                n_pieces=len(pieces),
                reason=str(reason),
                cause=reason.cause,
                remedy=REMEDIES[reason.cause],
                unknown=inspector.unknown in pieces,
            )
        )
    return findings


def write_parquet(findings: list[Finding], file: IO[bytes]) -> None:
    pq.write_table(pa.table([list(column) for column in zip(*findings, strict=True)], schema=_SCHEMA), file)
