"""Ranks the words of a table by how much their usage differs between groups."""

import logging

import pyarrow.parquet as pq

from ..comparison.distances import compare_groups
from ..comparison.page import make_page
from ..comparison.usages import find_text_column, sample_usages
from ..errors import WordtableError
from ..runtime.logs import list_some, pluralize
from ..settings.schema import Settings
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.labels import format_cell
from ..table.reader import open_table, record_of, require_columns

log = logging.getLogger(__name__)

_RANKING, _PAGE = "comparison.parquet", "comparison.html"


def run(settings: Settings) -> None:
    key, by = settings.compare.key, settings.compare.by
    if not by or by == key:
        raise WordtableError(
            "compare.by must name the column with the groups, as in compare.by=period, and differ from compare.key."
        )
    table = open_table(settings.table.required_path(), storage_options=settings.table.storage_options)
    if record_of(table).merged or "doc_index" not in table.schema.names:
        raise WordtableError(
            f"table.path={settings.table.path} has no row for each usage. Name a table of stage=extract."
        )
    require_columns(table, "compare.key", [key])
    require_columns(table, "compare.by", [by])
    folder = OutputFolder(settings.output, RESULTS, [_RANKING, _PAGE]) if settings.output.dir else None
    comparison = compare_groups(table, key, by)
    ranking = comparison.ranking
    if comparison.rows_skipped:
        log.warning("Left out %s without a vector, a %s or a %s.", pluralize(comparison.rows_skipped, "row"), key, by)
    if alone := comparison.keys_skipped:
        log.warning("Left out, because each is in only one group of %s: %s.", by, list_some(list(map(str, alone))))
    if folder:
        top = list(dict.fromkeys(ranking["key"].to_pylist()))[: settings.compare.top]
        page = make_page(comparison, sample_usages(table, key, by, top), key, by, bool(find_text_column(table)))
        folder.write([(_RANKING, lambda file: pq.write_table(ranking, file)), (_PAGE, page)])
        log.info("Wrote %s/%s and %s.", folder.url, _RANKING, _PAGE)
    print(*ranking.column_names, sep="\t")
    for batch in ranking.to_batches(10_000):
        for *cells, apd, prototype in zip(*batch.to_pydict().values(), strict=True):
            print(*map(format_cell, cells), f"{apd:.6f}", f"{prototype:.6f}", sep="\t")
