"""Pairs the groups of each key, and ranks the pairs by how much they differ."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Flags
from ..errors import Suggestion, WordtableError
from ..runtime.logs import list_some, pluralize
from ..settings.schema import CompareSettings, SenseSettings
from ..table.reader import Table
from .batches import Cell, CellBatch, count_cells, read_batches
from .distances import TableSums, measure, sum_cells
from .groups import Groups
from .intervals import find_intervals
from .order import sort_naturally
from .samples import MOST_BUNDLES, Samples, open_samples
from .senses import Senses, find_senses_to_compare
from .significance import PermutationTest, find_p_values

MOST_UNORDERED_GROUPS = 100
_FLOAT16_DIVISOR = 16  # samples are stored in float16, which the largest values of some models would overflow


class Pair(NamedTuple):
    first: Cell
    second: Cell  # of the same key


@dataclass(frozen=True)
class Comparison:
    ranking: pa.Table
    groups: list[Any]  # in order
    is_ordered: bool  # consecutive groups are compared, and not every pair
    unknown_rows: int
    blank_rows: int  # without a vector, a key or a group
    rare_keys: list[Any]  # keys that reach compare.min_count in at most one group
    sense_method: str | None  # how the senses for the score jsd were found

    def describe_findings(self) -> str:
        passing = int(self.ranking["beyond_chance"].to_numpy().sum())
        found = f"Beyond chance: {passing:,} of {pluralize(len(self.ranking), 'line')}."
        if self.ranking["p_value"].to_numpy().min() == 1:
            return f"{found} Every p-value is 1: each group is a single document, or the vectors ignore context."
        return found


def compare_groups(table: Table, by: Groups, wanted: CompareSettings, clustering: SenseSettings) -> Comparison:
    """Compare the groups of each key. Significant pairs come first, by the first score, and the rest by p-value.

    `clustering` says how the senses for the score jsd are found.
    """
    key = wanted.key
    counts = count_cells(table, key, by)
    groups, is_ordered = _order_groups({cell.group for cell in counts}, by.column)
    frequent = Counter(cell.key for cell, count in counts.items() if count >= wanted.min_count)
    cells = {cell for cell, count in counts.items() if count >= wanted.min_count and frequent[cell.key] > 1}
    keys = {cell.key for cell in cells}
    senses = find_senses_to_compare(table, key, keys, clustering) if "jsd" in wanted.scores else None
    sums = sum_cells(read_batches(table, key, by), table.dim, cells, senses)
    pairs = _pair_cells(sums, groups, is_ordered, wanted.min_count)
    if not pairs:
        raise _refuse_without_pairs(sums, key, by.column, wanted.min_count)
    bundle_counts = {cell: sums.cells[cell].bundle_count for pair in pairs for cell in pair}
    summed = [(sums.cells[first], sums.cells[second]) for first, second in pairs]
    scores: list[dict[str, float]] = [{name: measure(name, *both) for name in wanted.scores} for both in summed]
    with _sample_documents(read_batches(table, key, by), table.dim, bundle_counts, senses, wanted.intervals) as samples:
        p_values, beyond_chance = _test_pairs(samples, table.dim, bundle_counts, pairs)
        bounds = [
            find_intervals(
                list(map(samples.read, pair)), [bundle_counts[cell] for cell in pair], table.dim, own, wanted.seed
            )
            for pair, own in zip(pairs, scores, strict=True)
            if wanted.intervals
        ]
    columns = {
        "key": pa.array([pair.first.key for pair in pairs], table.schema.field(key).type),
        "first": pa.array([pair.first.group for pair in pairs], by.type),
        "second": pa.array([pair.second.group for pair in pairs], by.type),
        "count_first": [one.count for one, _ in summed],
        "count_second": [other.count for _, other in summed],
    }
    for name in wanted.scores:
        columns[name] = [own[name] for own in scores]
        for end, suffix in enumerate(("_low", "_high") if bounds else ()):
            columns[name + suffix] = pa.array([(own[name] or (None, None))[end] for own in bounds], pa.float64())
    ranking = pa.table(columns | {"p_value": p_values, "beyond_chance": beyond_chance})
    order = np.lexsort((-ranking[wanted.scores[0]].to_numpy(), np.where(beyond_chance, 0, p_values)))
    compared = {pair.first.key for pair in pairs}
    rare_keys = list(dict.fromkeys(cell.key for cell in sums.cells if cell.key not in compared))
    method = senses.method if senses else None
    return Comparison(ranking.take(order), groups, is_ordered, sums.unknown_rows, sums.blank_rows, rare_keys, method)


def _order_groups(groups: set[Any], by: str) -> tuple[list[Any], bool]:
    """Return the groups, and whether their order is a natural one."""
    if len(groups) < 2:
        found = f"only the value {next(iter(groups))!r}" if groups else "no value"
        raise WordtableError(
            f"compare.by={by} has {found} in the table, and a comparison needs two groups or more.\n"
            "Choose a column whose values differ between documents."
        )
    ordered = sort_naturally(groups)
    if ordered:
        return ordered, True
    if len(groups) > MOST_UNORDERED_GROUPS:
        raise WordtableError(
            f"compare.by={by} has {len(groups):,} values without a single natural order "
            f"({list_some([repr(group) for group in sorted(groups)])}), so every pair would be compared. "
            f"The limit for that is {MOST_UNORDERED_GROUPS} groups.\n"
            "Set compare.by to a column with fewer values, or with numbers or dates such as 2024-01-31."
        )
    return sorted(groups), False


def _pair_cells(sums: TableSums, groups: Sequence[Any], is_ordered: bool, min_count: int) -> list[Pair]:
    """Pair each key's cells that have at least `min_count` usages: consecutive groups if ordered, or else all."""
    place = {group: number for number, group in enumerate(groups)}
    frequent = defaultdict(list)
    for cell, found in sums.cells.items():
        if found.count >= min_count:
            frequent[cell.key].append(cell)
    pairs: list[Pair] = []
    for key in sorted(frequent):
        cells = sorted(frequent[key], key=lambda cell: place[cell.group])
        paired = pairwise(cells) if is_ordered else combinations(cells, 2)
        pairs += [Pair(first, second) for first, second in paired]
    return pairs


def _refuse_without_pairs(sums: TableSums, key: str, by: str, min_count: int) -> WordtableError:
    counts = defaultdict(list)
    for cell, found in sums.cells.items():
        counts[cell.key].append(found.count)
    most = max((sorted(of_key)[-2] for of_key in counts.values() if len(of_key) > 1), default=0)
    if most:
        return WordtableError(
            f"No {key} has {min_count} usages in each of two groups of {by}, so there is nothing to compare.",
            suggestions=[Suggestion("To compare the most frequent ones", {"compare.min_count": most})],
        )
    if not counts:
        return WordtableError(
            f"No row can be compared: {sums.unknown_rows:,} have the status unknown, and {sums.blank_rows:,} lack a "
            f"vector, a {key} or a {by}."
        )
    return WordtableError(f"Each {key} (compare.key) occurs in only one group of {by}, so there is nothing to compare.")


@contextlib.contextmanager
def _sample_documents(
    batches: Iterable[CellBatch],
    dim: int,
    bundle_counts: Mapping[Cell, int],
    senses: Senses | None,
    for_intervals: bool,
) -> Iterator[Samples]:
    """Sample each cell's bundles in one pass. Store their unit vectors, and more if `find_intervals` needs it."""
    one_hot = np.eye(max(senses.count(cell.key) for cell in bundle_counts) if senses else 0, dtype=np.float32)
    with open_samples(bundle_counts, 2 * dim + len(one_hot) if for_intervals else dim) as samples:
        for batch in batches:
            features = batch.unit_vectors
            if for_intervals:
                assigned = [one_hot[senses.assign(batch)[0]]] if senses else []
                features = np.hstack([features, batch.vectors / _FLOAT16_DIVISOR, *assigned])
            samples.add(batch, features)
        yield samples


def _test_pairs(
    samples: Samples, dim: int, bundle_counts: Mapping[Cell, int], pairs: Sequence[Pair]
) -> tuple[np.ndarray, Flags]:
    """Run a permutation test on each pair. Return the p-values, and which of them are significant."""
    # Pairs with the same sample sizes use the same permutations. Sorting by size lets them share the cached ones.
    first_sizes = [min(bundle_counts[pair.first], MOST_BUNDLES) for pair in pairs]
    second_sizes = [min(bundle_counts[pair.second], MOST_BUNDLES) for pair in pairs]
    by_size = np.lexsort([first_sizes, second_sizes])

    def make_test(number: int) -> PermutationTest:
        pair = pairs[by_size[number]]
        return PermutationTest(samples.read(pair.first), samples.read(pair.second), dim)

    p_values, beyond_chance = find_p_values(len(pairs), make_test)
    places = np.argsort(by_size)
    return p_values[places], beyond_chance[places]
