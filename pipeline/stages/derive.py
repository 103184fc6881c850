"""A table of words or documents to a filtered, sampled, projected or narrower one, without the model or the corpus."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from ..corpus.word_list import read_word_list
from ..errors import TryLater, WordtableError
from ..job.kinds.derived import DerivedTable, RowConverter, open_source_table
from ..job.plan.identity import describe_list
from ..job.plan.row_choice import RowChoice
from ..job.run import make_table
from ..projection import Projection
from ..readouts.predictions import PREDICTION
from ..runtime.logs import say
from ..settings.declare import changed_keys, set_keys
from ..settings.schema import Score, Settings
from ..table.filters import RowFilter
from ..table.labels import list_kept_columns
from ..table.occurrences import count_rows
from ..table.reader import Table, open_input, record_of, require_columns, require_vectors
from ..table.records import JobRecord, Tally
from ..table.vectors import narrow_vectors, restore_vectors
from ..vector_columns import LOGITS, VECTORS, VectorColumn, list_vector_columns
from ..words.selection import Selection
from ..words.targets import Targets

_RESULTS = (*get_args(Score), PREDICTION, LOGITS)  # the columns other than vectors that a model can add


def run(settings: Settings) -> None:
    settings, table = open_source_table(settings)
    source = record_of(table)
    if not source.has_occurrences or source.unit == "pair":
        raise WordtableError(
            f"stage=derive needs a row for each word or text of a corpus, and table.path has a row for {source.row}.\n"
            "Name a table that stage=extract or stage=documents made."
        )
    choice = _choose_rows(settings, table)
    table_columns = _choose_columns(settings, table)
    vectors = list_vector_columns(table_columns)
    if not vectors and (settings.output.dim or settings.output.projection or settings.output.dtype):
        require_vectors(table)
        raise WordtableError(
            "derive.columns keeps no vectors, so output.dim, output.dtype and output.projection have nothing to act "
            "on.\nAdd embedding to derive.columns."
        )
    settings = set_keys(settings, {"output.dtype": settings.output.dtype or source.settings["output.dtype"]})
    kind = DerivedTable(
        row=source.row,
        source=table,
        choose_converter=partial(_choose_converter, settings, table, table_columns, choice),
        choice=choice,
        vector_columns=vectors,
        inputs=describe_list("words.only", settings.words.only, sorted(choice.words.entries or ())),
        changed_settings=_describe_columns(table, table_columns),
    )
    say(make_table(settings, kind))


def _choose_rows(settings: Settings, table: Table) -> RowChoice:
    words = settings.words
    where = settings.derive.where or {}
    if record_of(table).unit == "text" and (keys := changed_keys(words)):
        raise WordtableError(f"{keys[0]} chooses among words, and the rows of table.path are texts. Use derive.where.")
    named = open_input(settings.table, [*where, words.sample_by])
    if named.manifest != table.manifest:
        raise TryLater("table.path was updated while it was opened. Run the command again.")
    require_columns(named, "words.sample_by", [words.sample_by] if words.sample_by else [])
    targets = Targets(read_word_list("words.only", words.only), words.ignore_case) if words.only else None
    return RowChoice(named, RowFilter(named, "derive.where", where), Selection(words, targets))


def _choose_columns(settings: Settings, table: Table) -> pa.Schema:
    """Return the source's columns that stay. Those that say what a row is always do."""
    wanted = settings.derive.columns
    if wanted is None:
        return table.schema
    if unknown := [name for name in wanted if name not in table.schema.names]:
        raise WordtableError(
            f"derive.columns names {unknown[0]!r}, and the table has no such column. "
            f"It has {', '.join(table.schema.names)}."
        )
    left_out = {name for name in (*list_kept_columns(table), *_RESULTS) if name not in wanted}
    left_out |= {
        name for one in list_vector_columns(table.schema) if one.name not in wanted for name in one.stored_names
    }
    return pa.schema([field for field in table.schema if field.name not in left_out])


def _describe_columns(table: Table, schema: pa.Schema) -> dict[str, Any]:
    """Return the source's keys that name columns, as they would be for a table with just these."""
    kept = zip(record_of(table).settings["corpus.keep_columns"], list_kept_columns(table), strict=True)
    extra = [
        column.name.removeprefix(f"{VECTORS}_") for column in list_vector_columns(schema) if column.name != VECTORS
    ]
    return {
        "corpus.keep_columns": [key for key, name in kept if name in schema.names],
        "output.extra_vectors": [suffix.replace("_", ":") for suffix in extra],
    }


def _choose_converter(
    settings: Settings,
    table: Table,
    columns: pa.Schema,
    choice: RowChoice,
    dim: int,
    projection: Projection | None,
    job: JobRecord | None,
) -> RowConverter:
    fields = {field.name: [field] for field in columns}
    changed = []
    for old in list_vector_columns(columns):
        is_projected = settings.output.dim or settings.output.projection
        new = replace(old, dtype=settings.output.stored_dtype, dim=dim if is_projected else old.dim)
        if is_projected or new != old:
            changed.append((old, new, projection and projection.choose(old.name)))
            fields |= {name: [] for name in old.stored_names} | {old.name: new.fields}
    schema = [field for own in fields.values() for field in own]
    kept = [name for name in list_kept_columns(table) if name in columns.names]
    adds_target = choice.words.target_entries is not None
    if adds_target and ("target" not in columns.names or "target" in kept):
        schema.insert(len(schema) - len(kept), pa.field("target", pa.string()))
    names = [field.name.casefold() for field in schema]
    if clashes := [name for name in kept if names.count(name.casefold()) > 1]:
        raise WordtableError(f"The new table has its own column {clashes[0]!r}. Leave it out of derive.columns.")
    rows = _Rows(pa.schema(schema), changed, choice, adds_target)
    return RowConverter(schema=rows.schema, convert=rows.convert, count_rows=rows.count, columns=columns.names)


@dataclass(frozen=True)
class _Rows:
    schema: pa.Schema
    changed: Sequence[tuple[VectorColumn, VectorColumn, Projection | None]]  # each column before and after
    choice: RowChoice
    adds_target: bool

    def convert(self, groups: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for rows in groups:
            columns = dict(zip(rows.column_names, rows.columns, strict=True))
            for old, new, projection in self.changed:
                vectors = restore_vectors(rows, old).astype(np.float32, copy=False)
                narrowed = narrow_vectors(projection.apply(vectors) if projection else vectors, new)
                columns |= dict(zip(new.stored_names, narrowed, strict=True))
            if self.adds_target:
                columns["target"] = self.choice.find_entries(rows["word"])
            yield pa.table([columns[name] for name in self.schema.names], schema=self.schema)

    def count(self, rows: pa.Table) -> Tally:
        return count_rows(rows["status"], self.choice.find_entries(rows["word"]) if self.choice.words.targets else None)
