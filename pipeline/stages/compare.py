"""Ranks the words of a table by how much their usage differs between groups."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..comparison.groups import Groups
from ..comparison.page import make_page
from ..comparison.ranking import Comparison, compare_groups
from ..comparison.senses import require_scipy
from ..errors import WordtableError
from ..runtime.logs import list_some, pluralize
from ..settings.schema import Settings
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.labels import print_rows
from ..table.reader import open_input, require_columns, require_words

log = logging.getLogger(__name__)

_RANKING = "comparison.parquet"
_PAGE = "comparison.html"
_FIRST_SCORE = 5  # among the ranking's columns


def run(settings: Settings) -> Callable[[], pa.Table]:
    key = settings.compare.key
    by = settings.compare.by
    if not by or by == key:
        raise WordtableError(
            "compare.by must name the column with the groups, as in compare.by=period, and differ from compare.key."
        )
    if "jsd" in settings.compare.scores:
        require_scipy("compare.scores=[jsd]")
    table = open_input(settings.table, [key, by])
    require_words(table, "stage=compare")
    require_columns(table, "compare.key", [key])
    groups = Groups(table, "compare", by, settings.compare.bins)
    folder = OutputFolder(settings.output, RESULTS, [_RANKING, _PAGE]) if settings.output.dir else None
    comparison = compare_groups(table, groups, settings.compare, settings.senses)
    ranking = comparison.ranking
    _log_summary(comparison, key, by, settings.compare.min_count)
    if folder:
        page = make_page(table, groups, settings.compare, comparison)
        folder.write([(_RANKING, lambda file: pq.write_table(ranking, file)), (_PAGE, page)])
        log.info("Wrote %s/%s and %s.", folder.url, _RANKING, _PAGE)
    print_rows(_format_ranking(ranking))
    return lambda: ranking


def _log_summary(comparison: Comparison, key: str, by: str, min_count: int) -> None:
    groups = list_some([str(group) for group in comparison.groups])
    if comparison.is_ordered:
        log.info("Compared consecutive groups of %s, in this order: %s.", by, groups)
    else:
        log.info("Compared every pair of groups, because %s has no single natural order: %s.", by, groups)
    if comparison.unknown_rows:
        log.info("Left out %s with the status unknown.", pluralize(comparison.unknown_rows, "row"))
    if comparison.blank_rows:
        log.info("Left out %s without a vector, a %s or a %s.", pluralize(comparison.blank_rows, "row"), key, by)
    if comparison.rare_keys:
        log.info(
            "Left out %s without %s (compare.min_count) in each of two groups: %s.",
            pluralize(len(comparison.rare_keys), "key"),
            pluralize(min_count, "usage"),
            list_some([str(name) for name in comparison.rare_keys]),
        )
    log.info("%s", comparison.describe_findings())


def _format_ranking(ranking: pa.Table) -> Iterator[list[Any]]:
    yield ranking.column_names
    for batch in ranking.to_batches(10_000):
        for *cells, p_value, beyond_chance in zip(*batch.to_pydict().values(), strict=True):
            scores = [None if score is None else f"{score:.6f}" for score in cells[_FIRST_SCORE:]]
            yield [*cells[:_FIRST_SCORE], *scores, f"{p_value:.6g}", str(beyond_chance).lower()]
