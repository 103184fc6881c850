"""The inputs in a table's record, and the edits that an update makes to them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...corpus.plan.files import EMPTY_DIGEST, Ends, FilePlan
from ...corpus.plan.shards import Segment
from ...corpus.sources import Source
from ...runtime.logs import one_line
from ...table.records import Input
from .holds import get_accepted_bad_records


def describe_segment(key: str, segment: Segment, source: Source, before: Input | None = None) -> Input:
    """Return the `Input` of a file after a segment of it is added, except for the ranges of doc_index that it gains.

    `before` is its `Input` in the base, if any.
    """
    old = before or Input(key=key, name=segment.name, digest="", split=segment.split)
    count = segment.end - segment.first
    return replace(
        old,
        digest=segment.digest,
        stamp=source.hash_stamp() if segment.digest != EMPTY_DIGEST else None,  # None retries an unreadable file
        reading=source.reading.to_json(),
        documents=old.documents + count - segment.bad_records,
        bad_records=old.bad_records + segment.bad_records,
        ends=segment.ends and list(segment.ends),
        list_counts=segment.list_counts,
        accepted_bad_records=dict(get_accepted_bad_records(old)) if old.held else segment.bad_record_counts,
        class_numbers=segment.class_numbers,
    )


def count_documents(inputs: Collection[Input]) -> dict[str, Any]:
    """Sum the document counts of the inputs, as fields of a job record."""
    return {
        "documents": sum(one.stored_documents for one in inputs),
        "bad_records": sum(one.bad_records for one in inputs),
        "respaced_documents": sum(one.respaced_documents for one in inputs),
    }


@dataclass
class Edits:
    """The changes that an update makes to the table's inputs, collected during planning."""

    read_index: Callable[[], np.ndarray]  # gives the base's index of documents. Only the first call reads it
    inputs: dict[str, Input]  # by their names after the update
    reports: list[str]  # the error messages of bad records
    removed: dict[str, Input] = field(default_factory=dict)
    dropped: set[tuple[int, int]] = field(default_factory=set)
    renamed: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    waiting_for: set[str] = field(default_factory=set)  # the unreadable files because of which removals are postponed

    def remove(self, name: str) -> None:
        self.removed[name] = self.inputs.pop(name)
        self.dropped.update((first, count) for first, count in self.removed[name].all_ranges)
        self.forget_reports(f"{one_line(name)}:")

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Rename inputs all at once, since one may take the name of another."""
        self.renamed = dict(new_names)
        renamed = (replace(one, name=new_names.get(name, name)) for name, one in self.inputs.items())
        self.inputs = {one.name: one for one in renamed}
        places = {f"{one_line(old)}:": f"{one_line(new)}:" for old, new in new_names.items()}
        for number, report in enumerate(self.reports):
            place = next((old for old in places if report.startswith(old)), "")
            self.reports[number] = places.get(place, "") + report.removeprefix(place)

    def cut_back(self, name: str, file: FilePlan, first: int, by_whole_ranges: bool) -> int:
        """Remove an input's records from `first` on. Return the number of the first record that must be embedded."""
        one = self.inputs[name]
        was_bad = (file.sizes[: file.known or 0] == 0).tolist()
        if file.completes_last and one.ends:
            was_bad.append(Ends(*one.ends).last_length is None)
            self.forget_reports(f"{one_line(name)}:{Ends(*one.ends).last_line}:")
        has_rows = not all(was_bad[first:])
        ranges = list(one.ranges)
        end = len(was_bad)
        while end > first:
            start, count = ranges.pop()
            kept = 0 if by_whole_ranges and has_rows else max(count - (end - first), 0)
            ranges += [[start, kept]] if kept else []
            if has_rows:
                self.dropped.add((start + kept, count - kept))
            end -= count - kept
        bad = sum(was_bad[end:])
        documents = one.documents - (len(was_bad) - end - bad)
        self.inputs[name] = replace(one, ranges=ranges, documents=documents, bad_records=one.bad_records - bad)
        return end

    def forget_reports(self, place: str) -> None:
        self.reports = [report for report in self.reports if not report.startswith(place)]
