"""Upserts, takedowns and the change feed."""

import random
import shutil
from unittest.mock import patch

import pytest

from tests.advice import follow_advice
from tests.job.by_document import document
from tests.job.tables import manifest, shards
from tests.running import stage
from wordtable import WordtableError, open_table
from wordtable.job.plan import documents as matching
from wordtable.storage.store import Store

DOCUMENTS = [document(number) for number in range(6)]
UPSERT = "output.update=upsert"


def read_all_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_last_record_of_an_id_wins_and_nothing_is_deleted(feed):
    feed.write("feed.jsonl", [*DOCUMENTS, document(0, 1)])
    feed.run(UPSERT)
    feed.assert_like_fresh([document(0, 1), *DOCUMENTS[1:]])
    feed.follow()
    feed.write("feed.jsonl", [document(1, 1), document(2), document(1, 2), document(3, tag="b"), document(9)])
    feed.run(UPSERT)
    assert (feed.count(), feed.follow()) == ((1, 2, 0, 2), {"d1": "changed", "d3": "changed", "d9": "added"})
    (feed.folder / "feed.jsonl").unlink()
    assert "already up to date" in feed.run(UPSERT)
    right = [document(0, 1), document(1, 2), document(2), document(3, tag="b"), *DOCUMENTS[4:], document(9)]
    feed.assert_like_fresh(right)


def test_a_file_is_applied_once_but_a_feed_may_go_back_to_an_earlier_value(feed):
    first = feed.write("1.jsonl", DOCUMENTS[:2])
    feed.run(UPSERT)
    feed.write("2.jsonl", [document(0, 1)])
    feed.run(UPSERT)
    feed.write("1.jsonl", DOCUMENTS[:2])
    shutil.copy(first, feed.folder / "3.jsonl")
    feed.run(UPSERT)
    feed.assert_like_fresh([document(0, 1), document(1)])
    for version in (2, 1):
        feed.write("2.jsonl", [document(0, version)])
        feed.run(UPSERT)
        feed.assert_like_fresh([document(0, version), document(1)])


def test_a_run_reports_repeated_ids_and_its_advice_leaves_one_of_each(feed, logged):
    feed.write("1.jsonl", DOCUMENTS)
    feed.run("output.update=append")
    assert "upsert" not in logged.text
    feed.write("2.jsonl", [document(0, 1), document(1, 1), document(0, 2)])
    feed.run("output.update=append")
    assert "2 ids are repeated" in logged.text
    assert UPSERT in logged.text
    with pytest.raises(WordtableError, match="2 repeated ids"):
        open_table(feed.out).changes(since=1)
    feed.run(UPSERT)
    feed.assert_like_fresh([document(0, 2), document(1, 1), *DOCUMENTS[2:]])
    with pytest.raises(WordtableError, match="no record of the changes that led to version 2"):
        open_table(feed.out).changes(since=1)
    feed.run("output.update=sync")
    assert manifest(feed.out)["documents"] == 9


@pytest.mark.parametrize("keys", [["output.update=null"], ["stage=types", "corpus.keep_columns=[]"]], ids=str)
def test_any_run_with_ids_reports_those_that_repeat(feed, logged, keys):
    feed.write("1.jsonl", [*DOCUMENTS, document(0, 1)])
    feed.run(*keys)
    assert "1 id is repeated" in logged.text


def test_a_repair_brings_no_replaced_version_back(feed):
    feed.write("2.jsonl", DOCUMENTS)
    feed.run(UPSERT)
    feed.write("1.jsonl", [document(0, 1)])
    feed.run(UPSERT)
    for name in shards(feed.out):
        (feed.out / "data" / name).unlink()
    feed.run(UPSERT)
    feed.assert_like_fresh([document(0, 1), *DOCUMENTS[1:]])


def test_the_rows_of_an_overwritten_file_cannot_be_repaired_and_are_given_up_by_name(feed):
    for documents in (DOCUMENTS[:3], DOCUMENTS[3:]):
        feed.write("feed.jsonl", documents)
        feed.run(UPSERT)
    (feed.out / "data" / min(shards(feed.out))).unlink()
    assert follow_advice(stage, *feed.keys, UPSERT) == {"output.update output.drop": 0}
    feed.assert_like_fresh(DOCUMENTS[3:])


def test_all_items_of_a_record_are_replaced_and_dropped_together(feed):
    def chat(name, *texts):
        return {"id": name, "tag": "a", "messages": [{"content": text} for text in texts]}

    keys = [UPSERT, "corpus.text_column=messages.content"]
    feed.write("1.jsonl", [chat("a", "the", "old", "man"), chat("b", "the", "sea"), chat("c", "a", "bank")])
    feed.run(*keys)
    feed.write("2.jsonl", [chat("a", "a", "b", "c", "d"), chat("a", "the", "river")])
    feed.run(*keys)
    assert (sorted(feed.read()), feed.embedded) == (["a#0", "a#1", "b#0", "b#1", "c#0", "c#1"], ["river"])
    feed.run(*keys, feed.list_ids("drop_ids", ["b", "c#1"]))
    feed.assert_like_fresh([chat("a", "the", "river")], keys[1])


@pytest.mark.parametrize("update", ["append", "sync", "upsert"])
def test_a_takedown_leaves_no_trace_and_holds_until_it_is_lifted(feed, update):
    keys = ["stage=documents", "documents.text=true", f"output.update={update}", "output.max_drop=0"]
    secret = {"id": "person-4711", "text": "Kowalczyk lives by the river", "tag": "private-tag"}
    feed.write("a.jsonl", [secret, *DOCUMENTS])
    feed.run(*keys)
    feed.follow()
    vector = open_table(feed.out).vectors()[0].tobytes()
    assert any(vector in content for content in read_all_files(feed.out).values())
    (feed.root / "ids.txt").write_bytes("person-4711 \r\n\r\nnobody\r\n".encode("utf-8-sig"))
    feed.run(*keys, f"output.drop_ids={feed.root}/ids.txt")
    assert (feed.count(), feed.follow()) == ((0, 0, 1, 0), {"person-4711": "removed"})
    for path, content in read_all_files(feed.out).items():
        assert not any(trace in content for trace in (vector, b"Kowalczyk", b"private-tag")), path
        assert ".wordtable" in path.parts or b"person-4711" not in content
    feed.write("b.jsonl", [document(7), {**secret, "id": "nobody"}])
    feed.run(*keys)
    feed.run(*keys, "pooling=max", "output.overwrite=true", "output.max_drop=1")
    assert sorted(feed.read()) == sorted(one["id"] for one in [*DOCUMENTS, document(7)])
    feed.run(*keys, "pooling=max", feed.list_ids("restore_ids", ["person-4711"]))
    assert feed.embedded == [secret["text"]]
    feed.assert_like_fresh([secret, *DOCUMENTS, document(7)], *keys, "pooling=max")


def test_a_dropped_document_is_no_longer_the_context_of_others(feed):
    documents = [document(number, group=number // 3) for number in range(9)]
    feed.write("a.jsonl", documents)
    feed.run("corpus.context=group", feed.list_ids("drop_ids", ["d3"]))
    feed.run("corpus.context=group", feed.list_ids("drop_ids", ["d3", "d7"]))
    assert feed.embedded == [documents[6]["text"], documents[8]["text"]]
    feed.assert_like_fresh([one for one in documents if one["id"] not in ("d3", "d7")], "corpus.context=group")


def test_a_table_of_types_notices_a_takedown_in_its_source(feed):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run()
    keys = ["stage=types", f"table.path={feed.out}", f"output.dir={feed.root}/types"]
    stage(*keys)
    feed.run(feed.list_ids("drop_ids", ["d3"]))
    with pytest.raises(WordtableError, match="made with other"):
        stage(*keys)


def test_a_lost_list_of_dropped_ids_stops_updates_until_it_is_given_again(feed):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run(feed.list_ids("drop_ids", ["d0"]))
    shutil.rmtree(feed.out / ".wordtable")
    feed.write("a.jsonl", DOCUMENTS[::-1])
    assert "could come back" in feed.refuse()
    feed.run(feed.list_ids("drop_ids", ["d0"]))
    feed.run()
    feed.assert_like_fresh(DOCUMENTS[1:])


def test_ids_that_differ_in_one_bit_are_told_apart(feed):
    feed.write("a.jsonl", [document(number) for number in range(40)])
    feed.run("stage=documents", feed.list_ids("drop_ids", [f"d{number}" for number in range(0, 40, 2)]))
    assert feed.read().keys() == {f"d{number}" for number in range(1, 40, 2)}


def test_a_treebank_is_dropped_from_by_sent_id(nights, tmp_path):
    nights.write("a.conllu", "".join(f"# sent_id = s{n}\n1\tbank\t_\t_\t_\t_\t0\troot\t_\t_\n\n" for n in range(2)))
    nights.run()
    (tmp_path / "ids").write_text("s0\n")
    nights.run(f"output.drop_ids={tmp_path}/ids")
    assert open_table(nights.out).rows()["doc_id"].to_pylist() == ["s1"]


@pytest.mark.parametrize(
    ("records", "keys", "message"),
    [
        ([document(7), document(8, id=None)], [UPSERT], "missing in 1 of them. The first is record 2 of train-2.jsonl"),
        ([document(1, 1)], [UPSERT], "needs each id to be in one split"),
        ([], ["output.drop_ids=ROOT/none"], "does not exist"),
        ([], ["output.drop_ids=ROOT/ids", "output.restore_ids=ROOT/ids"], "both list 1 id"),
        ([], ["output.drop_ids=ROOT/ids", "output.update=null"], "without output.update"),
        ([], [UPSERT, "corpus.id_column=null", "output.dir=ROOT/new"], "Set corpus.id_column"),
        ([], [UPSERT, "corpus.context=tag", "output.dir=ROOT/new"], "cannot be combined with corpus.context"),
        ([], ["output.drop_ids=ROOT/ids", "corpus.id_column=null", "output.dir=ROOT/new"], "ids of their own"),
        ([], [UPSERT, "stage=types", "corpus.keep_columns=[]"], "cannot replace single documents"),
        ([], ["output.drop_ids=ROOT/ids", "stage=types", "corpus.keep_columns=[]"], "output.drop_ids"),
    ],
)
def test_bad_input_changes_nothing(feed, records, keys, message):
    feed.write("train.jsonl", DOCUMENTS)
    feed.write("test.jsonl", [document(20)])
    feed.run()
    before = manifest(feed.out), shards(feed.out)
    feed.write("test.jsonl" if "one split" in message else "train-2.jsonl", records or [document(7)])
    (feed.root / "ids").write_text("d1\n")
    assert message in feed.refuse(*(key.replace("ROOT", str(feed.root)) for key in keys))
    assert (manifest(feed.out), shards(feed.out)) == before


def test_the_changes_are_the_net_effect(feed):
    nights = [
        DOCUMENTS[:3],
        [document(0, tag="b"), document(1, 1), document(4), document(5)],
        [document(0), document(1, 1), document(5, 1), {"id": "empty", "text": "", "tag": "a"}],
    ]
    for documents in nights:
        feed.write("a.jsonl", documents)
        feed.run("output.max_drop=1")
    feed.write("b.jsonl", [{"id": "also empty", "text": " ", "tag": "a"}])
    feed.run()
    feed.ask("compact")
    table = open_table(feed.out)
    assert (table.version, len(table.manifest["updates"])) == (3, 4)
    changes = table.changes(since=1).sort_by("doc_id").to_pydict()
    assert changes == {"doc_id": ["d1", "d2", "d5"], "change": ["changed", "removed", "added"]}
    assert {one for rows, _ in table.batches(3, since=1) for one in rows["doc_id"].to_pylist()} == {"d1", "d5"}
    assert (len(table.changes(since=3)), len(table.rows([], since=3)), len(table.rows(since=0))) == (0, 0, len(table))
    for since in (4, -1, "1", True):
        with pytest.raises(WordtableError, match="is not a version"):
            table.rows(since=since)
    shutil.rmtree(feed.out / ".wordtable")
    with pytest.raises(WordtableError, match="lacks the folder"):
        table.changes(since=1)


def test_a_wider_type_changes_every_document_that_has_a_value(feed):
    feed.write("a.jsonl", [document(0, tag=1), document(1, tag=None)])
    feed.run()
    feed.write("b.jsonl", [document(2, tag=0.5)])
    feed.run()
    assert open_table(feed.out).changes(since=1).to_pydict() == {"doc_id": ["d0", "d2"], "change": ["changed", "added"]}


def test_a_replaced_table_is_not_taken_for_the_old_one(feed):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run()
    feed.run("pooling=max", "output.overwrite=true")
    with pytest.raises(WordtableError, match="Start over from since=0"):
        open_table(feed.out).changes(since=1)
    feed.follow()


def test_documents_without_ids_have_a_version_and_no_changes(nights):
    nights.run_nights(2)
    assert open_table(nights.out).version == 2
    with pytest.raises(WordtableError, match="6 documents without an id"):
        open_table(nights.out).changes(since=1)


class Killed(BaseException):
    pass


def run_with_a_kill(feed, draw, keys):
    """Stop the run before one of its writes, and then run it again."""
    left = draw.randrange(40)

    def writing(*arguments, real=Store.writing, **options):
        nonlocal left
        left -= 1
        if left == -1 and "/workers/" not in arguments[1]:
            raise Killed
        return real(*arguments, **options)

    with patch.object(Store, "writing", writing), pytest.raises((Killed, StopIteration)):  # noqa: PT012
        feed.run(*keys)
        raise StopIteration
    feed.run(*keys)


@pytest.mark.parametrize("name", ["extract", "documents"])
@pytest.mark.parametrize("update", ["sync", "upsert"])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_random_nights_equal_a_fresh_build(feed, name, update, seed, monkeypatch):
    monkeypatch.setattr(matching, "_LEAST_RUN", 3)
    draw = random.Random(f"{name} {update} {seed}")
    keys = [f"stage={name}", f"output.update={update}", "output.max_drop=1", "output.shard_bytes=300"]
    files = {"a.jsonl": [document(number) for number in range(24)]}
    latest, dropped, embedded = {}, set(), set()
    for night in range(12):
        ids = draw.sample(sorted(latest), min(len(latest), 3))
        event = draw.choice(["edit", "edit", "move", "export", "drop", "restore", "compact"]) if night else "first"
        edits = [
            document(int(one[1:]), night) if draw.random() < 0.6 else latest[one] | {"tag": f"t{night}"} for one in ids
        ]
        if update == "upsert" and event in ("edit", "export"):
            records = [*edits, document(100 + night), *draw.sample(list(latest.values()), 2)]
            files.pop(target := draw.choice(["feed.jsonl", f"{night}.jsonl"]), None)
            files[target] = draw.sample(records, len(records))
            latest |= {one["id"]: one for one in files[target]}
        elif event == "edit":
            edited = {one["id"]: one for one in edits[1:]}
            files = {
                file: [edited.get(one["id"], one) for one in own if one["id"] != ids[0]] for file, own in files.items()
            }
            draw.choice(list(files.values())).insert(draw.randrange(5), document(100 + night))
        elif event == "export":
            everything = draw.sample(list(latest.values()), len(latest)) if draw.random() < 0.5 else [*latest.values()]
            files = {
                f"{night}-{part}.jsonl": everything[start:end] for part, (start, end) in enumerate([(0, 9), (9, 99)])
            }
        elif event == "move":
            files[f"moved-{night}.jsonl"] = files.pop(draw.choice(sorted(files)))
        elif event == "compact":
            feed.ask("compact", "compact.max_bytes=100000")
        if update == "sync" or not night:
            latest = {one["id"]: one for own in files.values() for one in own}
        asked = []
        if event == "drop":
            dropped |= set(ids[:2])
            asked = [feed.list_ids("drop_ids", ids[:2])]
        elif event == "restore":  # under upsert, only a version that the corpus still has can come back
            back = {one for one in dropped if any(latest.get(one) in own for own in files.values())}
            dropped -= back
            asked = [feed.list_ids("restore_ids", back)]
        for path in feed.folder.iterdir():
            path.unlink()
        for file, own in files.items():
            feed.write(file, own)
        run_with_a_kill(feed, draw, [*keys, *asked]) if draw.random() < 0.4 else feed.run(*keys, *asked)
        surviving = [one for one in latest.values() if one["id"] not in dropped]
        assert not embedded & set(feed.embedded), (night, event)
        embedded = {one["text"] for one in surviving}
        assert feed.read().keys() == {one["id"] for one in surviving}, (night, event)
        feed.assert_like_fresh(surviving, *keys)
        assert_places_name_the_records(feed, files)
        if draw.random() < 0.6:
            feed.follow()
    feed.follow()


def assert_places_name_the_records(feed, files):
    """The ranges of each input give the doc_index of its records, as a recipe in docs/reference/tables.md has it."""
    table = open_table(feed.out)
    ids = dict(zip(*table.rows(["doc_index", "doc_id"]).to_pydict().values(), strict=True))
    placed = 0
    for file in table.manifest["inputs"]:
        for record, at in enumerate(at for first, count in file["ranges"] for at in range(first, first + count)):
            placed += at in ids
            if at in ids and file["name"] in files:
                assert files[file["name"]][record]["id"] == ids[at]
    assert placed == len(ids)
