"""Class numbers are stable through `from_table` and updates, and dropped data leaves no trace in a shared file."""

import json
import shutil

import datasets
import pyarrow.parquet as pq
import pytest

from tests.job.tables import manifest
from tests.running import refusal, stage
from wordtable import open_table
from wordtable.storage.seals import seal_record

LABELS = ["corpus.keep_columns=[label]", "corpus.class_columns=[label]"]
SECRETS = ("zzfile", "ZZCLASS", "ZZDECLARED", "zzword")


def labelled(*labels, text="the old sea"):
    return [{"text": f"{text} {at}", "label": label} for at, label in enumerate(labels)]


def write_declared(path, names, numbers, text="the old sea"):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=names)})
    datasets.Dataset.from_dict({"text": [text] * len(numbers), "label": numbers}, features).to_parquet(path)


def list_classes(out):
    return open_table(out).classes["label"]


def read_labels(out):
    """List the names of the rows' classes, each once."""
    return list(dict.fromkeys(list_classes(out)[number] for number in open_table(out).rows()["label"].to_pylist()))


def find_traces(folder):
    """Search every byte of every shared file, and what a shard holds once it is decompressed."""
    found = set()
    for path in folder.rglob("*"):
        if path.is_file() and ".wordtable" not in path.parts:
            content = path.read_bytes()
            if path.suffix == ".parquet":
                content += repr(pq.read_table(path).to_pydict()).encode()
            found |= {(path.name, secret) for secret in SECRETS if secret.encode() in content}
    return found


def export_for_hub(table, folder):
    stage("stage=export", "export.format=hub", f"table.path={table}", f"output.dir={folder}", "output.overwrite=true")
    assert stage("stage=verify", f"output.dir={folder}") == 0
    return folder


def edit_manifest(out, change):
    """Change a table's manifest, to make it as an earlier release wrote it."""
    record = manifest(out)
    change(record)
    (out / "_manifest.json").write_text(json.dumps(seal_record(record)))


def forget_class_numbers(record):
    for one in record["inputs"]:
        del one["class_numbers"]


@pytest.mark.parametrize(
    ("kind", "removal"), [("extract", "output.drop=[zzfile.jsonl]"), ("documents", "output.update=sync")]
)
def test_a_removed_file_leaves_no_trace_and_its_numbers_are_not_reused(kind, removal, nights, tmp_path):
    keys = [*LABELS, f"stage={kind}", "output.max_drop=1"]
    nights.write("a.jsonl", labelled("b", "a"))
    secret = nights.write("zzfile.jsonl", labelled("ZZCLASS", "a", text="zzword"))
    secret.write_text(secret.read_text() + "{a bad record\n")
    nights.run(*keys)
    assert {"zzfile", "ZZCLASS"} <= {secret for _, secret in find_traces(export_for_hub(nights.out, tmp_path / "hub"))}
    secret.unlink()
    nights.run(*keys, removal)
    assert not find_traces(nights.out)
    assert not find_traces(export_for_hub(nights.out, tmp_path / "hub"))
    nights.write("c.jsonl", labelled("c"))
    nights.run(*keys, removal)  # the key may stay in the command
    assert not find_traces(nights.out)
    loaded = datasets.load_dataset(str(nights.out), split="train", cache_dir=str(tmp_path / "cache"))
    assert loaded.features["label"].names == list_classes(nights.out) == ["<removed 0>", "a", "b", "c"]
    assert read_labels(nights.out) == ["b", "a", "c"]
    assert "no such file" in nights.refuse(*keys, "output.drop=[other.jsonl]")


@pytest.mark.parametrize("keys", [["corpus.keep_columns=[label]"], ["stage=types", "types.by=[word,label]"]])
@pytest.mark.parametrize("is_older", [False, True])
def test_a_declared_class_stays_as_long_as_a_file_declares_it(keys, is_older, nights):
    write_declared(nights.folder / "a.parquet", ["a", "unused"], [0])
    write_declared(nights.folder / "gone.parquet", ["kept"], [0])
    write_declared(nights.folder / "zzfile.parquet", ["ZZCLASS", "ZZDECLARED", "a"], [0, 2], "zzword")
    nights.run(*keys)
    if is_older:
        edit_manifest(nights.out, forget_class_numbers)
    (nights.folder / "gone.parquet").unlink()  # append keeps its rows
    (nights.folder / "zzfile.parquet").unlink()
    nights.run(*keys, "output.drop=[zzfile.parquet]")
    assert list_classes(nights.out) == ["a", "unused", "kept", "<removed 3>", "<removed 4>"]
    assert not find_traces(nights.out)


def test_a_class_leaves_with_the_records_of_an_edited_file_and_returns_with_a_new_number(nights):
    keys = [*LABELS, "output.update=sync"]
    for labels in (["ZZCLASS", "a"], ["a", "a"]):
        nights.write("a.jsonl", labelled(*labels))
        nights.run(*keys)
    assert not find_traces(nights.out)
    nights.write("b.jsonl", labelled("ZZCLASS"))
    nights.run(*keys)
    assert list_classes(nights.out) == ["<removed 0>", "a", "ZZCLASS"]


def test_the_traces_that_an_earlier_release_left_are_not_exported_and_go_with_the_next_update(nights, tmp_path):
    nights.write("a.jsonl", labelled("a", "a"))
    secret = nights.write("zzfile.jsonl", labelled("ZZCLASS"))
    nights.run(*LABELS)
    before = manifest(nights.out)
    secret.unlink()
    drop = "output.drop=[zzfile.jsonl]"
    nights.run(*LABELS, drop)

    def leave_traces(record):
        forget_class_numbers(record)
        record.update(classes=before["classes"], features=before["features"])
        record["updates"][0]["dropped_by_name"] = ["zzfile.jsonl"]

    edit_manifest(nights.out, leave_traces)
    shutil.rmtree(nights.out / ".wordtable")
    nights.run(*LABELS, drop)
    assert ("README.md", "ZZCLASS") in find_traces(nights.out)
    assert not find_traces(export_for_hub(nights.out, tmp_path / "hub"))
    nights.write("b.jsonl", labelled("b"))
    nights.run(*LABELS, drop)
    assert not find_traces(nights.out)
    nights.run(*LABELS, drop)


def test_an_export_does_not_name_a_split_that_is_gone(nights, tmp_path):
    nights.write("data/train-00000-of-00001.jsonl", labelled("a", "b"))
    secret = nights.write("data/zzfile-00000-of-00001.jsonl", labelled("a"))
    nights.run(*LABELS)
    assert open_table(nights.out).splits == ["train", "zzfile"]
    secret.unlink()
    nights.run(*LABELS, "output.update=sync")
    assert not find_traces(export_for_hub(nights.out, tmp_path / "hub"))


def test_an_update_may_not_pass_the_limit(nights, monkeypatch):
    monkeypatch.setattr("wordtable.corpus.columns.kept.MOST_CLASSES", 3)
    nights.write("a.jsonl", labelled("a", "b", "c", "d"))  # an earlier release let a table pass it
    nights.run(*LABELS)
    nights.write("b.jsonl", labelled("b"))
    nights.run(*LABELS)
    nights.write("c.jsonl", labelled("e"))
    assert "has 4 classes already, and these files would bring it to 5" in nights.refuse(*LABELS)


@pytest.fixture
def lender(base, tmp_path):
    """Add a file with these labels to the table `lender`, and return the key that borrows from it."""

    def grow(*labels):
        path = tmp_path / f"lender-in/{labels[0]}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in labelled(*labels)))
        stage(*base, *LABELS, f"corpus.path={path.parent}", "output.update=append", f"output.dir={tmp_path}/lender")
        return f"from_table={tmp_path}/lender"

    return grow


def test_from_table_lends_its_classes_and_new_ones_go_at_the_end(lender, nights):
    keys = [*LABELS, lender("LOC", "O", "PER"), "output.update=sync", "output.max_drop=1"]
    nights.write("a.jsonl", labelled("O"))
    nights.run(*keys)
    assert "up to date" in nights.run(*keys)
    lender("ORG")
    nights.write("b.jsonl", labelled("ART"))
    nights.run(*keys)
    assert list_classes(nights.out) == ["LOC", "O", "PER", "ORG", "ART"]
    lender("MISC")  # its number is taken by now
    (nights.folder / "a.jsonl").unlink()
    nights.write("c.jsonl", labelled("PER"))
    nights.run(*keys)
    assert list_classes(nights.out) == ["LOC", "O", "PER", "ORG", "ART"]
    assert read_labels(nights.out) == ["ART", "PER"]


def test_a_source_that_numbers_its_classes_otherwise_gets_the_lent_numbers(lender, base, out, tmp_path):
    write_declared(tmp_path / "a.parquet", ["PER", "NEW", "O"], [2, 0, 1])
    keys = [*base, f"corpus.path={tmp_path}/a.parquet", "corpus.keep_columns=[label]", f"output.dir={out}"]
    stage(*keys, lender("LOC", "O", "PER"))
    assert list_classes(out) == ["LOC", "O", "PER", "NEW"]
    assert read_labels(out) == ["O", "PER", "NEW"]
    assert stage(*keys) == 0


@pytest.mark.parametrize("update", ["append", "null"])
def test_a_table_that_is_numbered_otherwise_is_refused_and_can_be_remade(update, lender, nights):
    nights.write("a.jsonl", labelled("O", "PER"))
    nights.run(*LABELS)
    keys = [*nights.keys, *LABELS, lender("LOC", "O", "PER"), f"output.update={update}"]
    message = refusal(*keys)
    assert "class numbering" in message
    assert "output.overwrite=true" in message
    stage(*keys, "output.overwrite=true")
    assert list_classes(nights.out) == ["LOC", "O", "PER"]
    assert read_labels(nights.out) == ["O", "PER"]
