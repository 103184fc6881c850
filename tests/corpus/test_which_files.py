"""Every file of a corpus is read once or counted as bad, and what merely lies beside it is left out."""

import gzip
import os
import random
import zipfile

import fsspec
import pytest

from tests.corpus.files import follow, ids, planned, put, refusal, save, texts
from tests.corpus.test_listing import fill
from tests.running import stage
from wordtable import WordtableError, open_table
from wordtable.corpus.decision.decide import open_corpus
from wordtable.settings.schema import CorpusSettings

COMPANIONS = [
    *("README.txt", "readme.md", "README", "README.en.txt", "LICENSE", "Licence.txt", "LICENSE-MIT", "CITATION.cff"),
    *("SHA256SUMS", "md5sums.txt", "a.txt.md5", "img/logo.PNG", "plot.svg"),
    *("b.txt.part", "c.jsonl.gz.tmp", "d.csv.crdownload", "~$a.csv", "a.txt~", "a.txt.bak"),
]


def test_a_folder_is_never_only_its_readme(tmp_path):
    fill(tmp_path, "README.txt", "AA/wiki_00")
    assert follow(tmp_path) == {"corpus.format": ["AA/wiki_00"]}
    assert texts(tmp_path, format="text") == ["AA/wiki_00"]


def test_a_file_of_no_known_format_is_a_bad_file(tmp_path, logged):
    pattern = fill(tmp_path, "part.txt", "part.txt.1") / "part.txt*"
    assert refusal(pattern).startswith("part.txt.1")
    assert follow(pattern) == {
        "corpus.format": ["part.txt", "part.txt.1"],
        "corpus.path": ["part.txt"],
        "corpus.max_bad_files": ["part.txt"],
    }
    assert texts(pattern, format="text") == ["part.txt", "part.txt.1"]
    assert texts(tmp_path / "*.txt") == texts(pattern, max_bad_files=1) == ["part.txt"]
    assert [report.partition(":")[0] for report in planned(pattern, max_bad_files=1)[1].bad_files] == ["part.txt.1"]
    assert "Skipped part.txt.1" in logged.text


def test_unknown_and_unreadable_files_count_together(tmp_path):
    fill(tmp_path, "a.txt", "b.pdf", "c.parquet")
    assert "more than corpus.max_bad_files=1" in refusal(tmp_path, max_bad_files=1)
    with pytest.raises(WordtableError, match="max_bad_files=1"):
        list(open_corpus(CorpusSettings(path=(str(tmp_path),), max_bad_files=1)).documents())
    assert len(planned(tmp_path, max_bad_files=2)[1].bad_files) == 2


@pytest.mark.parametrize("format", [None, "text"])
@pytest.mark.parametrize("pattern", ["", "*", "**/*"])
def test_companions_and_unfinished_copies_are_left_out(tmp_path, logged, format, pattern):
    fill(tmp_path, "a.txt", *COMPANIONS)
    put(tmp_path / "DONE", "")
    plan = planned(tmp_path / pattern, format=format)[1]
    assert (texts(tmp_path / pattern, format=format), plan.bad_files) == (["a.txt"], [])
    assert "SHA256SUMS" in logged.text


def test_a_name_that_only_resembles_a_companion_is_corpus(tmp_path):
    names = [
        "authors.txt",
        "checksums_of_note.txt",
        "license_plates.txt",
        "notice.txt",
        "readme_first.txt",
        "x.tmp.txt",
    ]
    tables = ["license.csv", "readme.jsonl", "readme_corpus.jsonl"]
    for name in tables:
        save(tmp_path / name, [{"text": name}])
    assert texts(fill(tmp_path, *names)) == sorted(names + tables)


def test_a_companion_that_is_asked_for_is_read(tmp_path):
    fill(tmp_path, "x/README.txt", "x/a.txt", "x/b.part", "y/README.txt", "y/a.txt")
    assert texts(tmp_path / "x/README.txt") == ["x/README.txt"]
    assert texts(tmp_path / "*/README*") == ["x/README.txt", "y/README.txt"]
    assert texts(tmp_path / "x/*.part", format="text") == ["x/b.part"]
    assert texts(tmp_path / "x", tmp_path / "x/README.txt") == ["x/a.txt", "x/README.txt"]


def test_a_collection_of_readmes_is_a_corpus(tmp_path):
    names = ["one/README.txt", "three/README.txt", "two/README.txt"]
    assert texts(fill(tmp_path, *names)) == names
    assert texts(fill(tmp_path, "index.txt", "README.txt")) == ["index.txt", *names]
    assert "only if corpus.path names them: README.txt" in refusal(tmp_path / "one")


def test_a_data_set_of_plain_files_leaves_out_the_same(tmp_path):
    fill(tmp_path, "LICENSE.txt", "a.txt")
    put(tmp_path / "a.txt.gz", "a.txt\n")
    assert texts(dataset=str(tmp_path)) == ["a.txt"]


def test_a_file_beside_its_copies_and_links_is_read_once(tmp_path):
    path = put(tmp_path / "in/m.txt", "one\ntwo\n")
    for name in ("m.txt.gz", "m.txt.xz", "m.txt.zst"):
        put(tmp_path / "in" / name, "one\ntwo\n")
    for name in ("a.txt", "latest"):
        (tmp_path / "in" / name).symlink_to(path)
    os.link(path, tmp_path / "in/z.txt")
    assert ids(tmp_path / "in") == ids(tmp_path / "in/*") == ids(path, path, path.parent) == ["m.txt:1", "m.txt:2"]
    assert ids(f"{path}.gz", path) == ["m.txt:1", "m.txt:2"]


def test_a_linked_folder_is_read_under_its_real_name(tmp_path):
    fill(tmp_path, "v2/a.txt")
    (tmp_path / "current").symlink_to("v2")
    assert ids(tmp_path) == ["v2/a.txt:1"]


def test_equal_content_does_not_make_two_files_one(tmp_path):
    for name in ("a.txt", "b.txt", "x/a.txt.gz"):
        put(tmp_path / name, "same")
    assert texts(tmp_path) == ["same"] * 3


@pytest.mark.parametrize("packed", ["other\n", "one\nmore\n"])
def test_a_compressed_file_with_records_of_its_own_is_never_lost(tmp_path, packed):
    plain, other = put(tmp_path / "a.txt", "one\n"), put(tmp_path / "a.txt.gz", packed)
    assert refusal(tmp_path).startswith(
        "a.txt and a.txt.gz look like copies of one file by their names, but their contents differ"
    )
    assert texts(plain, other) == ["one", *packed.split()]
    other.rename(tmp_path / "b.txt.gz")
    assert texts(tmp_path) == ["one", *packed.split()]


def test_a_file_that_is_being_compressed_is_read(tmp_path):
    lines = [str(random.Random(number).random()) for number in range(2000)]
    packed = gzip.compress(put(tmp_path / "a.txt", "\n".join(lines)).read_bytes())
    for length in (0, 5, len(packed) // 2):
        (tmp_path / "a.txt.gz").write_bytes(packed[:length])
        assert texts(tmp_path) == lines


def test_a_growing_table_is_not_changed_by_a_copy_and_reports_what_it_cannot_read(tmp_path, tiny):
    def night():
        keys = [f"model.name={tiny}", "model.static=true", "output.update=append", "corpus.max_bad_files=2"]
        assert stage(*keys, f"corpus.path={tmp_path}/in", f"output.dir={tmp_path}/out") == 0
        table = open_table(tmp_path / "out")
        return table.rows()["doc_id"].to_pylist(), [report.split()[0] for report in table.manifest["bad_files"]]

    put(tmp_path / "in/a.txt", "one")
    assert night() == (["a.txt:1"], [])
    put(tmp_path / "in/a.txt.gz", "one")
    (tmp_path / "in/0.txt").symlink_to("a.txt")
    assert night() == (["a.txt:1"], [])
    put(tmp_path / "in/a.txt.gz", "another")
    fill(tmp_path / "in", "b.txt", "c.dat")
    rows, bad_files = night()
    assert (sorted(set(rows)), bad_files) == (["a.txt:1", "b.txt:1"], ["c.dat:", "a.txt"])


def test_roots_that_share_no_folder_give_no_absolute_name(tmp_path):
    memory = fsspec.filesystem("memory")
    files = ["/home/ann/private/news/a.txt", "/mnt/disk/blogs/a.txt", "/mnt/old/news/a.txt"]
    memory.pipe(dict.fromkeys(files, b"text"))
    ann, blogs, old = (f"memory://{file}".removesuffix("/a.txt") for file in files)
    try:
        assert ids(ann, blogs) == ["news/a.txt:1", "blogs/a.txt:1"]
        assert ids(ann, old) == ["private/news/a.txt:1", "old/news/a.txt:1"]
        assert ids(blogs, old) == ["disk/blogs/a.txt:1", "old/news/a.txt:1"]
        assert ids(ann, fill(tmp_path / "mine", "a.txt")) == ["news/a.txt:1", "mine/a.txt:1"]
    finally:
        memory.rm(["/home", "/mnt"], recursive=True)


def test_a_local_root_beside_an_archive_gives_no_absolute_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.txt", "text")
    assert ids(fill(tmp_path / "mine", "a.txt"), f"zip://*::{tmp_path}/b.zip") == ["mine/a.txt:1", "b.txt:1"]
