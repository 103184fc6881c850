"""The state of a job's folder: whose it is, which shards it has, and how it becomes a finished table."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ..errors import WordtableError
from ..locations import RECORDS
from ..settings.schema import Settings
from ..settings.secrets import recorded
from ..table.card import CARD, MARK, card
from ..table.manifest import JOB, MANIFEST, lost_shards, make_manifest, read_job, read_manifest, required_job
from ..table.shards import DATA, SHARD_NAME, BadShard, read_footer, shard_name, write_shard
from ..table.store import Store
from .identity import other_inputs, other_model, other_settings, refusal
from .peers import Peers
from .recipe import Output

log = logging.getLogger(__name__)

PARTIAL = f"{RECORDS}/partial"


def refuse_foreign_files(store: Store) -> None:
    """Files that wordtable did not write are never replaced, with or without output.overwrite."""
    readme = store.read(CARD)
    in_the_way = [CARD] if readme is not None and MARK.encode() not in readme else []
    shards = [] if read_job(store) else [f"{DATA}/{name}" for name in store.list(DATA) if name.endswith(".parquet")]
    if shards and not read_job(store):  # asked again, because another worker may have begun meanwhile
        in_the_way += shards
    if in_the_way:
        raise WordtableError(
            f"output.dir={store.url} holds {in_the_way[0]}, which is not from a wordtable run there and would be "
            "replaced or read with the table.\nMove it away, or choose another output.dir."
        )


def taken_over(store: Store) -> WordtableError:
    return WordtableError(
        f"Another run has replaced or removed the table in {store.url}. Give each its own output.dir."
    )


def finished_manifest(store: Store) -> dict[str, Any] | None:
    manifest = read_manifest(store)
    return manifest if manifest and not lost_shards(store, manifest) else None


def settle(store: Store, peers: Peers, settings: Settings, wanted: dict[str, Any]) -> dict[str, Any]:
    """Makes the folder this job's, or refuses. Gives the job record that all workers go by."""

    def differences(stored: dict[str, Any]) -> list[str]:
        found = other_settings(stored, settings) or other_inputs(stored, wanted["inputs"])
        return found + other_model(stored, wanted["model"])

    def is_settled() -> bool:
        stored = read_job(store)
        if stored and (found := differences(stored)):
            if not settings.output.overwrite:
                raise refusal(store.url, found)
            return False
        return stored is not None and store.exists(JOB)

    with peers.turn("job", "set up the folder", is_settled) as ours:
        if ours:
            stored = read_job(store)
            if stored and differences(stored):
                log.info("Replacing the table in %s: %s.", store.url, "; ".join(differences(stored)[:3]))
                _remove_table(store, peers, stored)
            elif stored:  # only the manifest was left
                wanted = {key: stored[key] for key in wanted}
            store.write_json(f"{RECORDS}/config.json", recorded(settings))
            store.write_json(JOB, wanted)
    job = required_job(store)
    if found := differences(job):
        raise refusal(store.url, found)
    if (manifest := read_manifest(store)) and lost_shards(store, manifest):
        store.remove(MANIFEST)
    return dict(job)


def _remove_table(store: Store, peers: Peers, stored: dict[str, Any]) -> None:
    """The manifest goes first and the job record stays, so a kill leaves an unfinished table of the old kind."""
    store.write_json(JOB, stored)
    store.remove(MANIFEST)
    store.remove(CARD)
    for folder in (DATA, PARTIAL):
        for name in filter(SHARD_NAME.fullmatch, store.list(folder)):
            store.remove(f"{folder}/{name}")
            peers.beat()


class Folder:
    """The planned shards of one job."""

    def __init__(self, store: Store, job: dict[str, Any]) -> None:
        self.store, self.job = store, job
        self.total: int = job["planned_shards"]
        self._where = PARTIAL if job["stage"] == "types" else DATA

    def name(self, number: int) -> str:
        return f"{self._where}/{shard_name(number, self.total)}"

    def missing(self) -> list[int]:
        """Costs one listing."""
        present = set(self.store.list(self._where))
        return [number for number in range(self.total) if shard_name(number, self.total) not in present]

    def is_done(self, number: int) -> bool:
        return self.store.exists(self.name(number)) or (self._where == PARTIAL and self.is_finished())

    def is_finished(self) -> bool:
        return self.store.exists(MANIFEST)

    def still_ours(self) -> dict[str, str]:
        """Gives what marks a shard as this job's, unless another run has taken the folder over."""
        if (self.store.read_json(JOB) or {}).get("fingerprint") != self.job["fingerprint"]:
            raise taken_over(self.store)
        return {"fingerprint": self.job["fingerprint"]}

    def finish(self, output: Output, peers: Peers) -> None:
        """Writes the card and the manifest, unless a shard turns out to need doing again."""
        work = self._footers([self.name(number) for number in range(self.total)], peers)
        if work is None:
            return
        shards, schema = work, output.schema
        if output.merge:
            with output.merge(self.store, work, peers.beat) as (total, tables):
                names = [f"{DATA}/{shard_name(number, total)}" for number in range(total)]
                for name, table in zip(names, tables, strict=True):
                    schema = table.schema
                    with suppress(FileExistsError):  # from before a kill
                        write_shard(self.store, name, schema, [table], self.still_ours)
            if (merged := self._footers(names, peers)) is None:
                return
            shards = merged
        for name in filter(SHARD_NAME.fullmatch, self.store.list(DATA)):
            if f"{DATA}/{name}" not in shards:  # from a worker of the table that this one replaced
                self.store.remove(f"{DATA}/{name}")
        named = {name.rpartition("/")[2]: footer for name, footer in shards.items()}
        manifest = make_manifest(self.job, schema, named, list(work.values()))
        self.still_ours()
        self.store.write(CARD, card(manifest).encode(errors="backslashreplace"))
        self.store.write_json(MANIFEST, manifest)

    def _footers(self, names: list[str], peers: Peers) -> dict[str, dict[str, Any]] | None:
        found = {}
        with ThreadPoolExecutor(1 if self.store.local else 16) as pool:
            for name, footer in zip(names, pool.map(self._footer, names), strict=True):
                peers.beat()
                if footer:
                    found[name] = footer
        return found if len(found) == len(names) else None

    def _footer(self, name: str) -> dict[str, Any] | None:
        try:
            footer = read_footer(self.store, name)
            if footer.get("fingerprint") != self.job["fingerprint"]:
                raise BadShard("it belongs to another table")
        except FileNotFoundError:
            return None
        except BadShard as problem:
            self.still_ours()
            log.warning("%s is done again, because %s.", name, problem)
            self.store.remove(name)
            return None
        return footer
