"""A table that a nightly job keeps in step with a folder."""

import json
import random
import re
import shlex

from tests.job.tables import manifest, shards
from tests.plain import assert_exact, vectors
from tests.running import refusal, stage
from tests.texts import LINES
from wordtable import open_table


def records(seed, count):
    draw = random.Random(seed)
    return "".join(
        json.dumps({"text": f"{draw.choice(LINES)} w{seed}", "day": draw.randrange(3)}) + "\n" for _ in range(count)
    )


def add_to(path, text):
    with path.open("a") as file:
        file.write(text)


def assert_like_one_go(keys, out):
    stage(*keys, f"output.dir={out}-once", "output.update=null", "output.overwrite=true")
    found, right = open_table(out), open_table(f"{out}-once")
    for name in ("rows", "documents", "status_counts", "bad_records", "columns"):
        assert found.manifest[name] == right.manifest[name]
    assert found.manifest["entries"] in (None, right.manifest["entries"])
    found, right = found.rows(), right.rows()
    if "doc_index" in found.column_names:
        places = list(zip(found["doc_index"].to_pylist(), found["word_index"].to_pylist(), strict=True))
        assert places == sorted(set(places))
        order = [("doc_id", "ascending"), ("word_index", "ascending")]
        found, right = (rows.drop_columns("doc_index").sort_by(order) for rows in (found, right))
    assert found.drop_columns("embedding") == right.drop_columns("embedding")
    assert_exact(vectors(found), vectors(right))
    assert list(shards(out)) == [shard["name"] for shard in manifest(out)["shards"]]
    assert stage("stage=verify", f"output.dir={out}") == 0


def find_advised_drop(message):
    """Take output.drop from a message, as a shell would."""
    (key,) = shlex.split(re.search(r"('?output\.drop=\[.*\]'?)\.$", message)[1])
    return key


class Nights:
    """The command of every night, with the limits of `+experiment=nightly`."""

    def __init__(self, base, root, capsys):
        self.folder = root / "in"
        self.folder.mkdir()
        self.out = root / "out"
        self.keys = [*base, f"corpus.path={self.folder}", f"output.dir={self.out}", "output.update=append"]
        self.keys += ["corpus.max_bad_records=100", "corpus.max_bad_files=2"]
        self._capsys = capsys

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *keys):
        """Run a night that must succeed, and return what it prints."""
        status, text = self._capture(*self.keys, *keys)
        assert status == 0
        return text

    def run_nights(self, count, keeps_inputs=True):
        """Add the files 1.jsonl, 2.jsonl and so on, one a night. Each makes one shard."""
        for night in range(1, count + 1):
            path = self.write(f"{night}.jsonl", records(night, 3))
            self.run()
            if not keeps_inputs:
                path.unlink()

    def refuse(self, *keys):
        return refusal(*self.keys, *keys)

    def ask(self, name, *keys):
        """Run a stage that needs only the table. Return its exit status and what it prints."""
        return self._capture(f"stage={name}", f"output.dir={self.out}", *keys)

    def read_status(self):
        status, text = self.ask("status", "status.json=true")
        return status, json.loads(text)

    def count_rows_by_file(self):
        names = [name.partition(":")[0] for name in open_table(self.out).rows(["doc_id"])["doc_id"].to_pylist()]
        return {name: names.count(name) for name in names}

    def assert_like_one_go(self, *keys):
        assert_like_one_go([*self.keys, *keys], self.out)

    def _capture(self, *keys):
        self._capsys.readouterr()
        return stage(*keys), self._capsys.readouterr().out
