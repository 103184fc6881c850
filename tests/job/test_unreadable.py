"""Unreadable is not gone: an update removes a document only when it knows that the document is no longer there."""

import gzip
import io
import json
import os
import random
import tarfile

import pytest

from tests.job.nights import records
from tests.job.tables import manifest
from tests.running import stage
from wordtable import open_table
from wordtable.errors import TryLater
from wordtable.storage.store import Store


@pytest.fixture(autouse=True)
def sync(nights):
    nights.keys += ["output.update=sync", "output.max_drop=1"]


def lines(words, key="text"):
    """Write a record for each word. `a=b` has the id a and the text b, and `!x` is a broken line."""
    parts = (word.partition("=") for word in words.split())
    return "".join(
        f"{one}\n" if one.startswith("!") else json.dumps({"id": one, key: text or one}) + "\n"
        for one, _, text in parts
    )


def stored(nights):
    table = open_table(nights.out)
    assert table.manifest["documents"] == len(table)
    return " ".join(sorted(table.rows(["word"])["word"].to_pylist()))


def pack(**files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{name}.jsonl")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


DAMAGE = {
    "archive cut off": ("b.tar.gz", pack(b=lines("c d e")), pack(b=lines("c d e"))[:-40]),
    "gzip cut off": ("b.jsonl.gz", gzip.compress(lines("c d e").encode()), gzip.compress(lines("c d e").encode())[:-9]),
    "renamed field": ("b.jsonl", lines("c d e"), lines("c d e", "body")),
    "renamed column": ("b.csv", "id,text\nc,c\nd,d\ne,e\n", "id,body\nc,c\nd,d\ne,e\n"),
    "half written": ("b.jsonl", lines("c d e"), lines("c d e")[:-35]),
    "broken line": ("b.jsonl", lines("c d e"), lines("c !x e")),
}


@pytest.mark.parametrize("keys", [[], ["corpus.id_column=id"], ["stage=types"]], ids=["lines", "ids", "types"])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_the_rows_of_a_damaged_input_stay_until_it_can_be_read(nights, damage, keys):
    nights.keys += keys
    name, whole, damaged = DAMAGE[damage]
    nights.write("a.jsonl", lines("a b"))
    nights.write(name, whole)
    nights.run()
    nights.write(name, damaged)
    for _ in range(2):
        nights.run()
        assert stored(nights) == "a b c d e"
    nights.write(name, whole)
    nights.run()
    nights.assert_like_one_go()
    assert not manifest(nights.out)["waiting_for"]


@pytest.mark.parametrize("keys", [[], ["corpus.id_column=id"]])
def test_a_damaged_file_has_its_readable_records_applied_and_its_removals_wait(nights, keys, logged):
    nights.keys += keys
    nights.write("a.jsonl", lines("a b c d"))
    nights.run()
    nights.write("a.jsonl", lines("a=x b !broken") + "\n" + lines("n"))
    assert "removals wait until these can be read: a.jsonl" in nights.run()
    assert "may be in these unreadable inputs: a.jsonl" in logged.text
    assert stored(nights) == "b c d n x"
    assert "already up to date" in nights.run()
    nights.write("a.jsonl", lines("a=x b c n"))
    nights.run()
    assert stored(nights) == "b c n x"
    nights.assert_like_one_go()


def test_a_broken_line_that_only_shifts_the_others_keeps_no_second_copy(nights):
    nights.write("a.jsonl", lines("a b c"))
    nights.run()
    nights.write("a.jsonl", lines("!x a b c"))
    nights.run()
    nights.assert_like_one_go()


@pytest.mark.parametrize("keys", [[], ["corpus.id_column=id"], ["stage=types"]])
def test_a_bad_record_or_file_that_was_already_there_holds_nothing_up(nights, keys):
    nights.keys += keys
    nights.write("a.jsonl", lines("a b !x c"))
    nights.write("b.jsonl", lines("d"))
    nights.write("junk.jsonl.gz", "no gzip")
    nights.write("program.exe", "no text")
    nights.run()
    nights.write("a.jsonl", lines("b !x c"))
    (nights.folder / "b.jsonl").unlink()
    nights.run()
    assert stored(nights) == "b c"


def test_a_new_bad_record_is_not_taken_for_one_that_was_mended(nights):
    nights.keys.append("corpus.id_column=id")
    nights.write("a.jsonl", lines("a !x c"))
    nights.run()
    nights.write("a.jsonl", lines("!y b c"))
    nights.run()
    assert stored(nights) == "a b c"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("new.tar.gz", pack(b=lines("c"))[:-40]),
        ("new.jsonl.part", "{"),
        ("new.xyz", "{"),
        ("new.jsonl", lines("c")[:-5]),
    ],
    ids=["archive", "unfinished copy", "unknown extension", "half written"],
)
def test_nothing_is_removed_for_being_absent_while_a_new_file_is_unreadable(nights, name, content):
    nights.write("a.jsonl", lines("a b"))
    nights.write("b.jsonl", lines("c d"))
    nights.run()
    (nights.folder / "b.jsonl").unlink()
    nights.write("a.jsonl", lines("x"))
    nights.write(name, content)
    for _ in range(2):
        nights.run()
        assert stored(nights) == "b c d x"
        assert manifest(nights.out)["waiting_for"] == [name]
    (nights.folder / name).unlink()
    nights.run()
    nights.assert_like_one_go()


def test_a_rotated_log_beside_an_unreadable_file(nights):
    nights.write("old.jsonl", lines("a"))
    nights.write("now.jsonl", lines("b"))
    nights.run()
    (nights.folder / "now.jsonl").rename(nights.folder / "old.jsonl")
    cut = nights.write("older.jsonl.gz", gzip.compress(lines("a").encode())[:-9])
    nights.run()
    assert stored(nights) == "a b"
    cut.unlink()
    nights.run()
    nights.assert_like_one_go()


def test_drop_always_acts(nights):
    for name, words in {"a": "a b", "b": "c", "c": "d", "d": "e"}.items():
        nights.write(f"{name}.jsonl", lines(words))
    nights.run()
    nights.write("a.jsonl", lines("a !x"))
    (nights.folder / "b.jsonl").unlink()
    nights.write("c.jsonl", "\0\0")
    nights.write("new.jsonl.gz", "no gzip")
    nights.run()
    assert stored(nights) == "a b c d e"
    nights.run("output.drop=[a.jsonl,b.jsonl,c.jsonl]")
    assert stored(nights) == "a e"


def test_a_table_without_an_index_leaves_a_damaged_file_as_it_has_it(nights):
    nights.write("a.jsonl", lines("a b c"))
    nights.run()
    (index,) = nights.out.glob(".wordtable/runs/*.documents.parquet")
    index.unlink()
    nights.write("a.jsonl", lines("x !y"))
    nights.run()
    assert stored(nights) == "a b c"
    nights.write("a.jsonl", lines("x y"))
    nights.run()
    nights.assert_like_one_go()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_nights_never_lose_a_document_that_the_source_still_has(nights, seed):
    nights.keys.append("corpus.id_column=id")
    draw = random.Random(seed)
    files = {name: {f"{name}{number}": "t" for number in range(5)} for name in "abc"}

    def publish(damaged=""):
        for name, documents in files.items():
            text = lines(" ".join(f"{one}={text}" for one, text in documents.items()))
            nights.write(
                f"{name}.jsonl", text[: draw.randrange(len(text))].rstrip("}\n") + "?" if name in damaged else text
            )
        nights.run()
        return open_table(nights.out).rows(["doc_id"])["doc_id"].to_pylist()

    before = publish()
    for night in range(8):
        documents = files[draw.choice("abc")]
        del documents[draw.choice(list(documents))]
        documents[draw.choice(list(documents))] = f"edit{night}"
        documents[f"new{night}"] = "t"
        after = publish("".join(draw.sample("abc", draw.randrange(3))))
        assert len(after) == len(set(after))
        assert set(after) >= set(before) & {one for documents in files.values() for one in documents}
        before = after
    publish()
    nights.assert_like_one_go()


@pytest.mark.parametrize("pattern", ["*/*.jsonl", "**/*.jsonl"])
def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(nights, pattern, monkeypatch):
    nights.keys.append(f"corpus.path={nights.folder}/{pattern}")
    nights.write("one/a.jsonl", lines("a"))
    nights.write("two/b.jsonl", lines("b"))
    nights.run()
    scandir = os.scandir

    def deny(path="."):
        if str(path).rstrip("/").endswith("/two"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny)
    assert "Permission denied" in nights.refuse()
    assert stored(nights) == "a b"


@pytest.mark.parametrize("failures", [1, 3])
def test_a_passing_error_on_the_first_write_is_retried_or_ends_the_run(nights, monkeypatch, failures):
    nights.run_nights(1)
    nights.write("2.jsonl", records(2, 3))
    write, left = Store.write, iter(range(failures))

    def fail_at_first(store, name, *arguments, **options):
        if name.endswith(".probe") and next(left, None) is not None:
            raise store.explain("write", name, OSError(5, "Input/output error"))
        return write(store, name, *arguments, **options)

    monkeypatch.setattr(Store, "write", fail_at_first)
    if failures > 1:
        with pytest.raises(TryLater):
            stage(*nights.keys)
    nights.run()
    nights.assert_like_one_go()
