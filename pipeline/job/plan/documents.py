"""Deciding what an update does with each document, once it is known which files it reads and which it removes.

A record that the update reads is skipped if its id is dropped or a later record has it. Otherwise its rows stay where
they are, or are copied from a document with the same text, or come from the model. All of this is decided from hashes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from ...arrays import Flags, Ints, Ranges, from_ranges, is_among, is_in, mix_hashes, offsets, to_ranges
from ...corpus.plan.files import FileTask
from ...corpus.plan.hashes import BAD_RECORD
from ...corpus.plan.shards import EMBED, SKIP, PlanFiles
from ...errors import WordtableError
from ...runtime.logs import one_line
from ...table.records import Input
from .document_index import ENTRY, UNKNOWN_TEXT, count_ids, find_record_starts, has_own_id, index_records
from .dropped_ids import DroppedIds

# Fewer unchanged documents in a row are copied, and not left in place, since each such run is a range in the manifest.
_LEAST_RUN = 64


class Addition(NamedTuple):
    """The records that an update reads from one file: those from `first` on."""

    task: FileTask
    first: int = 0
    applied: Ranges = ()  # if the table has had the file's first records before, the doc_index that they had


class _Documents:
    """Index entries, each with the number of the file that it is from."""

    def __init__(self, entries: np.ndarray, owner: Ints, files: Sequence[tuple[str, str]]) -> None:
        """`files` has the name and the split of each file."""
        self.entries = entries
        self.owner = owner
        self.files = files
        self.has_own_id = has_own_id(entries)

    def hash_splits(self) -> np.ndarray:
        return np.array([xxh3_64_intdigest(split.encode()) for _, split in self.files], np.uint64)[self.owner]

    def hash_doc_ids(self) -> np.ndarray:
        """Hash each doc_id, which has the file's name in it unless the record states an id."""
        names = np.array([xxh3_64_intdigest(ascii(name).encode()) for name, _ in self.files], np.uint64)
        return mix_hashes(self.entries["id_hash"], self.entries["item"], names[self.owner] * ~self.has_own_id)

    def hash_contents(self) -> np.ndarray:
        return mix_hashes(self.entries["text_hash"], self.entries["values_hash"], self.hash_splits())

    def hash_all(self) -> np.ndarray:
        return mix_hashes(self.hash_doc_ids(), self.hash_contents())

    def hash_identities(self) -> np.ndarray:
        """Hash what a document is known by in another version of the corpus: its own id, or else its text."""
        return np.where(self.has_own_id, self.hash_doc_ids(), self.entries["text_hash"])


class DocumentChanges:
    """Matches the records that an update reads with the table's documents. Call the public methods in their order."""

    def __init__(
        self,
        index: np.ndarray,
        inputs: Sequence[Input],
        dropped: Ranges,
        additions: Sequence[Addition],
        read_plans: PlanFiles,
        ids: DroppedIds,
    ) -> None:
        """`index` and `inputs` are those of the table. `dropped` has the documents that leave it with their files."""
        self._additions = additions
        self._dropped = dropped
        self._old = _Documents(
            index, find_owners(inputs, index["doc_index"]), [(one.name, one.split) for one in inputs]
        )
        entries = [np.empty(0, ENTRY)]
        continues = [np.empty(0, bool)]
        for addition, file in zip(additions, read_plans([one.task for one in additions]), strict=True):
            entries.append(index_records(file, ids)[addition.first :])
            continues.append(file.continues[addition.first :])
        counts = np.array(list(map(len, entries[1:])), np.int64)
        self._edges = offsets(counts)
        files = [(one.task.source.name, one.task.source.split) for one in additions]
        self._new = _Documents(
            np.concatenate(entries), np.repeat(np.arange(len(counts), dtype=np.int32), counts), files
        )
        self._starts_group = ~np.concatenate(continues)
        self._is_good = self._new.entries["id_hash"] != BAD_RECORD
        ids.check_against(np.concatenate([index["id_hash"], self._new.entries["id_hash"][self._is_good]]))
        self._is_wanted = self._is_good & ~is_in(self._new.entries["id_hash"], ids.hashes)
        self._is_dropped_by_id = is_in(index["id_hash"], ids.hashes)
        self._leaves_with_file = is_among(index["doc_index"], dropped)
        self._leaves = self._leaves_with_file | self._is_dropped_by_id
        self._origins = np.full(len(self._is_good), EMBED)
        self._stays = np.zeros(len(self._is_good), bool)
        self._is_upsert = False
        self.superseded: set[str] = set()  # the files of which a record is skipped for another with its id
        self.superseded_old: set[str] = set()  # the table's inputs of which a document leaves for that reason
        self.counts: dict[str, int] = {}

    def release(self, postponed: Ranges) -> None:
        """Remove those of the documents whose removal was postponed that have turned up in another file."""
        old = self._old
        if not len(postponed):
            return
        has_moved = is_in(old.entries["id_hash"], self._new.entries["id_hash"][self._is_wanted]) & old.has_own_id
        self._supersede_old(has_moved & is_among(old.entries["doc_index"], postponed))

    def keep_last_versions(self, is_upsert: bool) -> None:
        """Keep one record for each id. A new record beats the table's document, which beats a record read once more.

        Without `is_upsert`, new records take no part, and only what an upsert has replaced is kept from coming back.
        """
        old, new = self._old, self._new
        self._is_upsert = is_upsert
        if is_upsert:
            self._require_ids()
        former = np.full(len(new.entries), -1)
        for addition, start, end in zip(self._additions, self._edges, self._edges[1:], strict=False):
            applied = from_ranges(addition.applied)[addition.first :][: end - start]
            former[start : start + len(applied)] = applied
        again = np.flatnonzero(self._is_wanted & new.has_own_id & (former >= 0))
        again = again[np.lexsort((former[again], is_in(former[again], old.entries["doc_index"])))]
        staying = np.flatnonzero(~self._leaves & old.has_own_id)
        fresh = np.flatnonzero(self._is_wanted & (former < 0) & is_upsert)
        rivals = [(new, again), (old, staying), (new, fresh)]
        ids = np.concatenate([side.entries["id_hash"][chosen] for side, chosen in rivals])
        record = np.cumsum(np.concatenate([find_record_starts(side.entries[chosen]) for side, chosen in rivals]))
        last = len(ids) - 1 - _look_up(ids, ids[::-1])
        if is_upsert:
            _require_one_split(rivals, last)
        loses = np.split(record != record[last], [len(again), len(again) + len(staying)])
        self._skip_new(np.concatenate([again[loses[0]], fresh[loses[2]]]))
        if is_upsert:
            self._supersede_old(staying[loses[1]])

    def match(self, can_reuse: bool) -> None:
        """Pair the new documents with those that leave, count the changes, and find the rows that can be reused."""
        old, new = self._old, self._new
        partner = np.full(len(new.entries), -1)
        self._pair(partner, new.hash_all(), old.hash_all())
        is_same = partner >= 0
        if (self._is_wanted & ~is_same).any() and self._leaves.any():
            self._pair(partner, new.hash_identities(), old.hash_identities())
            self._pair(partner, new.hash_doc_ids(), old.hash_doc_ids())
        paired = np.flatnonzero((partner >= 0) & ~is_same)
        self.counts = {
            "documents_added": int((self._is_wanted & (partner < 0)).sum()),
            "documents_changed": int((new.hash_contents()[paired] != old.hash_contents()[partner[paired]]).sum()),
        }
        if can_reuse and len(old.entries):
            self._find_copies(partner)
            self._find_unchanged(partner, is_same)
        self.counts["documents_embedded"] = int((self._is_wanted & (self._origins == EMBED)).sum())
        self._origins[self._is_good & ~self._is_wanted] = SKIP

    def list_origins(self) -> Iterator[tuple[Ints, Flags]]:
        """Yield for each addition its records' origins, and which records stay in place. See `PlanBuilder.place`."""
        for start, end in zip(self._edges, self._edges[1:], strict=False):
            yield self._origins[start:end], self._stays[start:end]

    def list_dropped(self) -> list[list[int]]:
        """List the ranges of doc_index that leave the table."""
        with_files = from_ranges(self._dropped)
        with_files = with_files[~is_in(with_files, self._origins[self._stays])]
        return to_ranges(np.union1d(with_files, self._old.entries["doc_index"][self._leaves & ~self._leaves_with_file]))

    def count_remaining(self, ranges: Ranges) -> int:
        """Count the table's documents in some ranges of doc_index that do not leave."""
        first, count = np.array(ranges, np.int64).reshape(-1, 2).T
        starts, ends = (np.searchsorted(self._old.entries["doc_index"], edge) for edge in (first, first + count))
        return sum(int((~self._leaves[start:end]).sum()) for start, end in zip(starts, ends, strict=True))

    def count_surviving(self) -> Ints:
        """Count for each input the documents that leave without being lost: they come back, or are dropped by id."""
        old, new = self._old, self._new
        comes_back = is_in(old.entries["text_hash"], new.entries["text_hash"][self._is_wanted])
        comes_back |= is_in(old.entries["id_hash"], new.entries["id_hash"][self._is_wanted]) & old.has_own_id
        return np.bincount(old.owner[self._leaves & (comes_back | self._is_dropped_by_id)], minlength=len(old.files))

    def count_ids(self) -> dict[str, int]:
        return count_ids([self._old.entries[~self._leaves], self._new.entries[self._is_wanted]])

    def _require_ids(self) -> None:
        if len(lacking := np.flatnonzero(self._is_good & ~self._new.has_own_id)):
            name, _ = self._new.files[self._new.owner[lacking[0]]]
            raise WordtableError(
                f"output.update=upsert needs an id in every record, and it is missing in {len(lacking):,} of them. The "
                f"first is record {self._new.entries['doc_index'][lacking[0]] + 1:,} of {one_line(name)}.\n"
                "Give each record an id."
            )

    def _skip_new(self, chosen: Ints) -> None:
        self._is_wanted[chosen] = False
        self.superseded.update(self._new.files[owner][0] for owner in np.unique(self._new.owner[chosen]))

    def _supersede_old(self, chosen: Ints | Flags) -> None:
        self._leaves[chosen] = True
        self.superseded_old.update(self._old.files[owner][0] for owner in np.unique(self._old.owner[chosen]))

    def _pair(self, partner: Ints, new_keys: np.ndarray, old_keys: np.ndarray) -> None:
        """Give each new document without a partner the first free one that leaves the table and has the same key."""
        is_free = self._leaves.copy()
        is_free[partner[partner >= 0]] = False
        free, single = np.flatnonzero(is_free), np.flatnonzero(self._is_wanted & (partner < 0))
        free = free[np.argsort(old_keys[free], kind="stable")]
        single = single[np.argsort(new_keys[single], kind="stable")]
        old_keys, new_keys = old_keys[free], new_keys[single]
        if len(free):
            repeats_before = np.arange(len(single)) - np.searchsorted(new_keys, new_keys)
            place = np.searchsorted(old_keys, new_keys) + repeats_before
            is_found = (place < len(free)) & (old_keys.take(place, mode="clip") == new_keys)
            partner[single[is_found]] = free[place[is_found]]

    def _find_copies(self, partner: Ints) -> None:
        """Let each document take the rows of its partner if the text is the same, or else of any with its text."""
        old_texts, new_texts = self._old.entries["text_hash"], self._new.entries["text_hash"]
        has_own_rows = (partner >= 0) & (old_texts[partner] == new_texts)
        source = np.where(has_own_rows, partner, _look_up(new_texts, old_texts))
        is_copied = self._holds_for_all((source >= 0) & (new_texts != UNKNOWN_TEXT), self._starts_group)
        self._origins[is_copied] = self._old.entries["doc_index"][source[is_copied]]

    def _find_unchanged(self, partner: Ints, is_same: Flags) -> None:
        """Leave the rows of unchanged documents where they are, as far as that does not fragment the files' ranges."""
        starts_unit = self._starts_group & find_record_starts(self._new.entries)
        # An upsert of what the table already has changes nothing.
        is_repeat = self._holds_for_all(is_same & ~self._leaves_with_file[partner] & self._is_upsert, starts_unit)
        self._leaves[partner[is_repeat]] = False
        self._skip_new(np.flatnonzero(is_repeat))
        can_stay = self._holds_for_all(is_same & self._leaves_with_file[partner], starts_unit)
        starts_run = np.ones(len(partner), bool)
        starts_run[1:] = (np.diff(self._origins) != 1) | (np.diff(self._new.owner) != 0) | np.diff(can_stay)
        run = np.cumsum(starts_run) - 1
        least = np.minimum(np.diff(self._edges), _LEAST_RUN)[self._new.owner]
        self._stays = self._holds_for_all(can_stay & (np.bincount(run)[run] >= least), starts_unit)

    def _holds_for_all(self, holds: Flags, starts_unit: Flags) -> Flags:
        """Tell for each wanted document whether something holds for all wanted documents of its group or record."""
        unit = np.cumsum(starts_unit)
        return self._is_wanted & ~is_in(unit, unit[self._is_wanted & ~holds])


def find_owners(inputs: Sequence[Input], doc_index: Ints) -> Ints:
    """Return for each doc_index the number of the input that has it."""
    starts = sorted((first, number) for number, one in enumerate(inputs) for first, count in one.all_ranges if count)
    firsts, numbers = np.array([(-1, 0), *starts], np.int64).T
    return numbers.astype(np.int32)[np.searchsorted(firsts, doc_index, "right") - 1]


def _look_up(values: np.ndarray, among: np.ndarray) -> Ints:
    """Return the first position of each value in `among`, or -1."""
    order = np.argsort(among, kind="stable")
    found = order.take(np.searchsorted(among[order], values), mode="clip")
    return np.where(among[found] == values, found, -1)


def _require_one_split(rivals: Sequence[tuple[_Documents, Ints]], last: Ints) -> None:
    """Refuse an id that is in two splits. `last` has, for each of the rivals, the last one with the same id."""
    splits = np.concatenate([side.hash_splits()[chosen] for side, chosen in rivals])
    if len(misplaced := np.flatnonzero(splits != splits[last])):
        files = [side.files[owner] for side, chosen in rivals for owner in side.owner[chosen].tolist()]
        (name, split), (other_name, other_split) = files[misplaced[0]], files[last[misplaced[0]]]
        raise WordtableError(
            f"output.update=upsert needs each id to be in one split. An id of {one_line(name)}, in {split}, is also in "
            f"{one_line(other_name)}, in {other_split}.\nGive the documents different ids, or put both in one split."
        )
