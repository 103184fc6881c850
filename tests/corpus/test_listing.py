"""Files, folders, globs, lists, links and URLs."""

import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from tests.corpus.files import ids, put, refusal, save, texts, tuples
from tests.running import stage
from wordtable import open_table


def fill(folder, *names):
    for name in names:
        put(folder / name, name + "\n")
    return folder


def test_a_folder_is_read_in_code_point_order(tmp_path):
    names = ["B.txt", "a-b.txt", "a.txt", "a/z.txt.gz", "a10.txt", "a2.txt", "é.txt"]
    fill(tmp_path, *reversed(names))
    assert texts(tmp_path) == texts(f"{tmp_path}/") == names
    assert ids(tmp_path) == [f"{name}:1" for name in names]


def test_a_list_is_read_in_its_own_order(tmp_path):
    fill(tmp_path, "x/b.txt", "x/a.txt", "y/a.txt")
    assert ids(tmp_path / "y/a.txt", tmp_path / "x") == ["y/a.txt:1", "x/a.txt:1", "x/b.txt:1"]
    assert ids(tmp_path / "x/b.txt", tmp_path / "x/a.txt") == ["b.txt:1", "a.txt:1"]


def test_formats_may_be_mixed_in_a_folder(tmp_path):
    for name in ("a.csv", "b.jsonl.xz", "c.parquet", "d"):
        save(tmp_path / name, [{"text": name}])
    assert texts(tmp_path) == texts(tmp_path / "*") == ["a.csv", "b.jsonl.xz", "c.parquet", "d"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", ["a.txt", "b.txt"]),
        ("[b-z].txt", ["b.txt"]),
        ("*/?.txt", ["x/c.txt"]),
        ("**/*.txt", ["a.txt", "b.txt", "x/c.txt", "x/y/d.txt"]),
        ("x*", ["x/c.txt", "x/y/d.txt"]),
    ],
)
def test_globs_below_a_folder_whose_name_has_brackets(tmp_path, pattern, expected):
    folder = fill(tmp_path / "set [1]", "a.txt", "b.txt", ".h.txt", ".git/e.txt", "x/c.txt", "x/y/d.txt")
    assert ids(folder / pattern) == [f"{name}:1" for name in expected]


def test_a_name_that_exists_is_not_a_glob(tmp_path, extract):
    fill(tmp_path, "notes [1].txt", "notes 1.txt")
    assert set(extract(f"corpus.path={tmp_path}/notes [1].txt")["doc_id"].to_pylist()) == {"notes [1].txt:1"}
    listed = extract(f"corpus.path=['{tmp_path}/notes [1].txt',{tmp_path}/notes 1.txt]")
    assert listed["doc_id"].unique().to_pylist() == ["notes [1].txt:1", "notes 1.txt:1"]


@pytest.mark.parametrize("format", [None, "text"])
def test_hidden_files_are_not_corpus(tmp_path, format):
    hidden = [".DS_Store", "._a.txt", ".ipynb_checkpoints/a.txt", "_SUCCESS", "Thumbs.db", "__MACOSX/a.txt"]
    assert texts(fill(tmp_path / ".data", "a.txt", "_b.txt", *hidden), format=format) == ["_b.txt", "a.txt"]


def test_output_inside_the_corpus_is_not_corpus(tmp_path, tiny):
    put(tmp_path / "a.txt", "one two")
    for name in ("first", "first", "second"):
        overrides = [f"corpus.path={tmp_path}", "corpus.format=text", f"output.dir={tmp_path / name}"]
        assert stage(f"model.name={tiny}", "model.static=true", *overrides) == 0
        assert tuples(open_table(tmp_path / name).rows(), "doc_id", "word") == [("a.txt:1", "one"), ("a.txt:1", "two")]


@pytest.mark.parametrize("pattern", ["", "*", "**/*.txt"])
def test_output_is_left_out_but_not_a_folder_with_a_longer_name(tmp_path, pattern):
    fill(tmp_path, "out/a.txt", "outside/a.txt")
    assert texts(tmp_path / pattern, output=tmp_path / "out") == ["outside/a.txt"]


def test_a_corpus_may_lie_inside_the_output(tmp_path):
    assert texts(fill(tmp_path / "in", "a.txt"), output=tmp_path) == ["a.txt"]


def test_links_are_followed_under_their_own_names(tmp_path):
    corpus = fill(tmp_path, "corpus/a.txt", "store/blob", "store/more/c.txt") / "corpus"
    (corpus / "b.txt").symlink_to("../store/blob")
    (corpus / "linked").symlink_to("../store/more")
    (tmp_path / "latest").symlink_to("corpus")
    assert ids(corpus) == ids(tmp_path / "latest") == ["a.txt:1", "b.txt:1", "linked/c.txt:1"]
    assert texts(corpus / "*/*.txt") == ["store/more/c.txt"]


def test_links_in_a_ring_end(tmp_path):
    fill(tmp_path, "a/a.txt", "b/b.txt")
    (tmp_path / "a/next").symlink_to("../b")
    (tmp_path / "b/next").symlink_to("../a")
    (tmp_path / "a/up").symlink_to("..")
    assert texts(tmp_path / "a") == ["a/a.txt", "b/b.txt"]


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("gone")], ids=["pipe", "dead link"])
def test_what_cannot_be_read_twice_is_refused(tmp_path, make):
    make(fill(tmp_path, "a.txt") / "b.txt")
    assert "b.txt is not a regular file" in refusal(tmp_path)


def test_a_file_name_that_is_not_unicode(tmp_path):
    try:
        put(tmp_path / os.fsdecode(b"caf\xe9.txt"), "a")
    except OSError:
        pytest.skip("this file system takes only Unicode names")
    assert ids(tmp_path) == ["caf\\udce9.txt:1"]


def test_nothing_there(tmp_path):
    assert "does not exist" in refusal(tmp_path / "a.txt")
    assert "holds no file" in refusal(tmp_path)
    assert "holds no file" in refusal(tmp_path / "*.txt")
    assert "corpus.path is not set" in refusal()


def test_a_remote_folder(tmp_path):
    for name in ("a.csv", "b/c.jsonl.zst", "d.parquet", "e"):
        save(tmp_path / name, [{"text": name}, {"text": "more"}])
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    try:
        assert texts(f"memory://{tmp_path.name}", shard_bytes=1) == texts(f"file://{tmp_path}") == texts(tmp_path)
        assert ids(f"memory://{tmp_path.name}") == ids(tmp_path)
        assert ids(f"memory://{tmp_path.name}/**/*.zst") == ["b/c.jsonl.zst:1", "b/c.jsonl.zst:2"]
    finally:
        memory.rm(f"/{tmp_path.name}", recursive=True)


@pytest.mark.parametrize("inside", ["", "*", "**/*.txt"])
def test_files_in_a_zip_archive(tmp_path, inside):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.txt", ".hidden.txt", "x/b.txt"):
            archive.writestr(name, "one\ntwo\n")
    assert ids(f"zip://{inside}::{tmp_path}/a.zip", shard_bytes=1) == ["a.txt:1", "a.txt:2", "x/b.txt:1", "x/b.txt:2"]


@pytest.fixture
def site(tmp_path):
    """The address of a web server for the test's folder. Like many, it does not take ranges."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl.gz", "a.jsonl.zst", "a.parquet"])
def test_a_file_on_the_web(tmp_path, site, name):
    path = save(tmp_path / name, [{"text": f"text {number}"} for number in range(5)])
    assert texts(f"{site}/{name}", shard_bytes=1) == texts(path)
    assert ids(f"{site}/{name}?signature=a/b.c") == ids(path)


def test_a_missing_file_on_the_web(site):
    assert "does not exist" in refusal(f"{site}/a.txt?version=2")
