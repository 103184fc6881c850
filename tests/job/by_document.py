"""Nights that change a corpus by document, with a consumer that follows the table through its changes alone."""

import json
import shutil
from unittest.mock import patch

from tests.job.nights import Nights
from tests.job.tables import manifest
from tests.plain import assert_exact, vectors
from tests.running import stage
from tests.texts import LINES
from wordtable import open_table
from wordtable.engine import Engine


def document(number, version=0, **values):
    return {"id": f"d{number}", "text": f"{LINES[number % len(LINES)]} {number} v{version}", "tag": "a"} | values


def by_id(rows):
    """Group rows by their document, without doc_index."""
    grouped = {}
    for row in rows.drop_columns("doc_index").to_pylist():
        grouped.setdefault(row["doc_id"], []).append(row)
    return grouped


class Feed(Nights):
    def __init__(self, base, root, capsys):
        super().__init__(base, root, capsys)
        self.root = root
        self.keys += ["corpus.id_column=id", "corpus.keep_columns=[tag]", "output.update=sync"]
        self.embedded = []  # the texts that the model got in the last night
        self.version, self.copy = 0, {}  # the consumer's

    def run(self, *keys):
        self.embedded = []

        def embed(engine, prepared, *arguments, real=Engine.embed, **options):
            self.embedded += [one.text for one in prepared.documents if one.id and one.line]
            return real(engine, prepared, *arguments, **options)

        with patch.object(Engine, "embed", embed):
            return super().run(*keys)

    def list_ids(self, key, ids):
        path = self.root / f"{key}.txt"
        path.write_text("".join(f"{one}\n" for one in ids))
        return f"output.{key}={path}"

    def read(self):
        return by_id(open_table(self.out).rows())

    def count(self):
        """Return how many documents the last update has added, changed, removed and embedded."""
        update = manifest(self.out)["updates"][-1]
        return tuple(update[f"documents_{name}"] for name in ("added", "changed", "removed", "embedded"))

    def follow(self):
        """Apply the changes to the consumer's copy, check that they are exactly the differences, and return them."""
        table = open_table(self.out)
        changes = dict(zip(*table.changes(since=self.version).to_pydict().values(), strict=True))
        before, now = self.copy, by_id(table.rows())
        right = dict.fromkeys(before.keys() - now.keys(), "removed") | dict.fromkeys(now.keys() - before, "added")
        assert changes == right | {one: "changed" for one in now.keys() & before if now[one] != before[one]}
        self.copy = {one: rows for one, rows in before.items() if one not in changes}
        self.copy |= by_id(table.rows(since=self.version))
        assert self.copy == now
        self.version = table.version
        return changes

    def assert_like_fresh(self, documents, *keys):
        fresh = self.root / "fresh"
        shutil.rmtree(fresh, ignore_errors=True)
        fresh.mkdir()
        (fresh / "all.jsonl").write_text("".join(json.dumps(one) + "\n" for one in documents))
        stage(*self.keys, *keys, "output.update=null", f"corpus.path={fresh}/all.jsonl", f"output.dir={fresh}/out")
        found, right = open_table(self.out), open_table(fresh / "out")
        for name in ("rows", "documents", "status_counts", "columns", "entries"):
            assert found.manifest[name] == right.manifest[name], name
        doc_index = found.rows(["doc_index"])["doc_index"].to_pylist()
        assert doc_index == sorted(doc_index)
        found, right = (table.rows().drop_columns("doc_index").sort_by("doc_id") for table in (found, right))
        if "embedding" in found.column_names:
            assert_exact(vectors(found), vectors(right))
        inexact = [name for name in ("embedding", "score") if name in found.column_names]
        assert found.drop_columns(inexact) == right.drop_columns(inexact)
        assert stage("stage=verify", f"output.dir={self.out}") == 0


def assert_nights_work_with(keys, write, out, options=None):
    """Run two nights of upserts with some keys, such as a launcher's. `write` stores the feed's content."""
    keys = [*keys, "corpus.id_column=id", "corpus.keep_columns=[tag]", "output.update=upsert", f"output.dir={out}"]
    write("".join(json.dumps(document(number)) + "\n" for number in range(60)))
    assert stage(*keys) == 0
    before = by_id(open_table(out, storage_options=options).rows())
    now = [document(number, int(number == 7), tag="b") for number in reversed(range(0, 60, 7))]
    write("".join(json.dumps(one) + "\n" for one in now))
    assert stage(*keys) == 0
    table = open_table(out, storage_options=options)
    changed = by_id(table.rows(since=1))
    assert (changed.keys(), table.manifest["updates"][-1]["documents_embedded"]) == ({one["id"] for one in now}, 1)
    assert all(rows == [row | {"tag": "b"} for row in before[name]] for name, rows in changed.items() if name != "d7")
    assert by_id(table.rows()) == before | changed
