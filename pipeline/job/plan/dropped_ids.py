"""The ids that output.drop_ids keeps out of a table. The table remembers them as hashes."""

import logging
import re
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_128_hexdigest

from ...corpus.plan.hashes import HAS_OWN_ID, hash_id
from ...corpus.word_list import read_lines
from ...errors import WordtableError
from ...runtime.logs import pluralize
from ...settings.schema import OutputSettings
from ...storage.store import Store
from ...table.records import JobRecord

log = logging.getLogger(__name__)

_ITEM_NUMBER = re.compile(r"#[0-9]+$")
_HASHES_A_LINE = 4


@dataclass(frozen=True)
class DroppedIds:
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # all that stay out, sorted
    newly_listed: np.ndarray = field(default_factory=lambda: np.zeros((0, _HASHES_A_LINE), np.uint64))
    has_restored: bool = False  # output.restore_ids has let some of the remembered ids back in

    @property
    def digest(self) -> str | None:
        return xxh3_128_hexdigest(self.hashes.tobytes()) if len(self.hashes) else None

    def check_against(self, id_hashes: np.ndarray) -> None:
        """Refuse a list of ids for documents that have none, and log how many of the listed ids are unknown."""
        if not len(self.newly_listed):
            return
        if len(id_hashes) and not (id_hashes & HAS_OWN_ID).any():
            raise WordtableError(
                "output.drop_ids needs documents with ids of their own, and these are only numbered by their lines.\n"
                "Make the table with corpus.id_column. Or delete the documents from the corpus, and use "
                "output.update=sync."
            )
        if unknown := int((~np.isin(self.newly_listed, id_hashes).any(axis=1)).sum()):
            ids = pluralize(unknown, "id")
            log.warning("No document has %s of output.drop_ids. Any that arrives with such an id stays out.", ids)


class IdLists:
    """The files that output.drop_ids and output.restore_ids name."""

    def __init__(self, output: OutputSettings) -> None:
        self._replaces_lost = bool(output.drop_ids)
        self._drop = _read_hashes("output.drop_ids", output.drop_ids)
        self._restore = _read_hashes("output.restore_ids", output.restore_ids)
        if both := int(np.isin(self._restore, self._drop).any(axis=1).sum()):
            raise WordtableError(
                f"output.drop_ids and output.restore_ids both list {pluralize(both, 'id')}. Take each out of one file."
            )

    def apply(self, store: Store, stored: JobRecord | None) -> DroppedIds:
        """Return the ids that a stored job remembers, with the listed ones added or removed."""
        remembered = DroppedIds().hashes
        if stored and stored.dropped_ids:
            content = store.read(stored.dropped_ids_path) or b""
            if xxh3_128_hexdigest(content) == stored.dropped_ids:
                remembered = np.frombuffer(content, np.uint64)
            elif not self._replaces_lost:
                raise WordtableError(
                    f"{store.url}/{stored.dropped_ids_path} is missing or damaged, so documents that were dropped by "
                    "id could come back.\nPut it back, or run an update with output.drop_ids and all of those ids."
                )
        hashes = np.union1d(np.setdiff1d(remembered, self._restore), self._drop)
        newly_listed = self._drop[~np.isin(self._drop, remembered).all(axis=1)]
        return DroppedIds(hashes, newly_listed, bool(np.isin(self._restore, remembered).any()))


def _read_hashes(key: str, url: str | None) -> np.ndarray:
    """Read a file of ids. Return a row for each, with the hash of every record id that the line may stand for."""
    hashes = []
    for line in read_lines(key, url) if url else ():
        if listed := line.strip():
            record_id = _ITEM_NUMBER.sub("", listed)
            hashes.append(
                [hash_id(line, False), hash_id(listed, False), hash_id(listed, True), hash_id(record_id, True)]
            )
    return np.array(hashes, np.uint64).reshape(-1, _HASHES_A_LINE)
