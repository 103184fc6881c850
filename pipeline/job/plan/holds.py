"""Postponing the removal of documents that seem deleted, but may be in a file or record that cannot be read yet."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...corpus.plan.files import EMPTY_DIGEST, UNKNOWN_HASH, Ends, FilePlan
from ...corpus.plan.hashes import HAS_OWN_ID
from ...corpus.reader import Corpus
from ...storage.cache import hash_key
from ...table.records import Input, JobRecord


def identify_unread_files(corpus: Corpus, bad_files: Collection[str]) -> dict[str, str]:
    """Map the name of each unreadable file to a hash that changes when the file does."""
    stamps = {source.name: source.stamp for source in corpus.sources if source.name in bad_files}
    stamps |= dict.fromkeys(corpus.list_unopened_files(), "")
    return {name: hash_key([name, stamp]) for name, stamp in stamps.items()}


def list_new_unreadable(base: JobRecord, corpus: Corpus, bad_files: Collection[str]) -> list[str]:
    """List the unreadable files that have no rows in the table and appeared after the table was first made."""
    read = {one.name for one in base.inputs if one.digest != EMPTY_DIGEST}
    unread = identify_unread_files(corpus, bad_files)
    return [name for name, identity in unread.items() if name not in read and identity not in base.first_bad_files]


def get_accepted_bad_records(one: Input) -> Mapping[str, int]:
    return {UNKNOWN_HASH: one.bad_records} if one.accepted_bad_records is None else one.accepted_bad_records


def has_new_damage(before: Input, file: FilePlan) -> bool:
    """Tell whether a file has a bad record that is not among its `accepted_bad_records`."""
    accepted = Counter(get_accepted_bad_records(before))
    if accepted[UNKNOWN_HASH] and ends_in_bad_record(file.ends) and not ends_in_bad_record(before.ends):
        return True
    return (Counter(file.count_bad_records()) - accepted).total() > accepted[UNKNOWN_HASH]


def ends_in_bad_record(ends: Sequence[Any] | None) -> bool:
    """Tell whether a file's last record is bad, as it often is while the file is still being written."""
    return ends is not None and Ends(*ends).last_length is None


def find_absent(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the doc_index of each `old` index entry whose document is not among the `new` ones.

    A document with its own id is matched by that id. Others are matched by text, since line numbers shift. If the text
    is gone and the same line has new text, the document counts as edited, not as absent.
    """
    old_ids, old_texts = old["id_hash"], old["text_hash"]
    new_ids, new_texts = new["id_hash"], new["text_hash"]
    edited_lines = new_ids[~np.isin(new_texts, old_texts)]
    is_on_some_line = np.isin(old_texts, new_texts) | np.isin(old_ids, edited_lines)
    is_present = np.where(old_ids & HAS_OWN_ID, np.isin(old_ids, new_ids), is_on_some_line)
    return old["doc_index"][~is_present]
