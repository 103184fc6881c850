"""Vectors of whole texts, against sentence-transformers itself."""

import json
import random
import shutil
from itertools import groupby, pairwise

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.models import MINILM
from tests.plain import Plain, assert_faithful, vectors
from tests.running import refusal, stage
from tests.texts import LINES, ROOT, awkward
from wordtable import WordEmbedder, WordtableError, open_table

TEXTS = ["bank", "We sat on the river bank.", "  Two  spaces, and\na new line. ", *LINES[:8]]


def build(tiny, folder, *after, longest=512, **options):
    transformer = modules.Transformer(str(tiny), max_seq_length=longest)
    SentenceTransformer(modules=[transformer, *after], device="cpu", **options).save(str(folder))
    return SentenceTransformer(str(folder), device="cpu")


def embed(model, texts=TEXTS, **options):
    return vectors(WordEmbedder(model, precision="fp32", **options).embed_documents(texts))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [MINILM, "sentence-transformers/all-mpnet-base-v2", "ibm-granite/granite-embedding-30m-english"]
)
def test_real_models_give_the_librarys_vectors(name):
    right = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": "float32"}).encode(TEXTS)
    np.testing.assert_allclose(embed(name), right, atol=1e-4)
    if name == MINILM:
        assert_faithful(vectors(WordEmbedder(name).embed_documents(TEXTS)), right)


@pytest.mark.parametrize("includes_prompt", [True, False])
@pytest.mark.parametrize(
    "mode", ["mean", "cls", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens", ("cls", "max", "mean")]
)
def test_each_pooling_with_a_default_prompt(tiny, tmp_path, mode, includes_prompt):
    pooling = modules.Pooling(32, mode, include_prompt=includes_prompt)
    library = build(tiny, tmp_path, pooling, prompts={"old": "the old man: "}, default_prompt_name="old")
    np.testing.assert_allclose(embed(tmp_path), library.encode(TEXTS), atol=1e-4)
    np.testing.assert_allclose(embed(tmp_path, prefix="sea "), library.encode(TEXTS, prompt="sea "), atol=1e-4)
    np.testing.assert_allclose(embed(tmp_path, prefix=""), library.encode(TEXTS, prompt=""), atol=1e-4)


def test_the_modules_after_the_pooling(tiny, tmp_path):
    torch.manual_seed(0)
    dense = modules.Dense(32, 16), modules.Dropout(0.5), modules.Dense(16, 8, False, torch.nn.Identity())
    library = build(tiny, tmp_path, modules.Pooling(32), modules.LayerNorm(32), *dense, modules.Normalize())
    np.testing.assert_allclose(embed(tmp_path), library.encode(TEXTS), atol=1e-4)


def test_a_plain_checkpoint_gets_the_mean(tiny):
    np.testing.assert_allclose(embed(tiny), SentenceTransformer(str(tiny), device="cpu").encode(TEXTS), atol=1e-4)


def test_an_unknown_module_is_refused_by_name_for_texts_alone(tiny, tmp_path):
    build(tiny, tmp_path, modules.Pooling(32), modules.Normalize())
    listed = (tmp_path / "modules.json").read_text()
    (tmp_path / "modules.json").write_text(listed.replace('.Normalize"', '.Whiten"'))
    embedder = WordEmbedder(tmp_path)
    with pytest.raises(WordtableError, match="Whiten"):
        embedder.embed_documents(TEXTS)


def test_a_long_text_is_read_in_windows_that_are_averaged_before_the_later_modules(tiny, tmp_path):
    build(tiny, tmp_path / "whole", modules.Pooling(32, "cls"), modules.Normalize(), longest=10)
    pooled = build(tiny, tmp_path / "pooled", modules.Pooling(32, "cls")).encode(["a b c d e f g h", "i j k"])
    right = pooled.T @ [8, 3]
    found = embed(tmp_path / "whole", ["a b c d e f g h i j k"])
    np.testing.assert_allclose(found[0], right / np.linalg.norm(right), atol=1e-4)


@pytest.fixture(scope="module")
def embedder(tiny):
    return WordEmbedder(tiny, precision="fp32")


@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize(("unit", "size"), [("document", None), ("sentence", None), ("chunk", 1), ("chunk", 12)])
def test_parts_cover_every_text_once(embedder, unit, size, in_context):
    texts = ["", " \n", *awkward(3, 80), " ".join(LINES)]
    rows = embedder.embed_documents(texts, unit=unit, chunk_size=size, in_context=in_context, text=True).to_pylist()
    words = embedder.embed(texts).select(["doc_index", "start", "end"]).to_pylist()
    documents = {number: list(parts) for number, parts in groupby(rows, lambda row: row["doc_index"])}
    assert list(documents) == list(range(len(texts)))
    for number, parts in documents.items():
        assert [part["part_index"] for part in parts] == list(range(len(parts)))
        assert [part["text"] for part in parts] == [texts[number][part["start"] : part["end"]] for part in parts]
        edges = [edge for part in parts for edge in (part["start"], part["end"])]
        assert edges == sorted(edges)
        own = [word for word in words if word["doc_index"] == number]
        counts = [sum(part["start"] <= one["start"] and one["end"] <= part["end"] for one in own) for part in parts]
        assert sum(counts) == len(own)
        assert all(part["n_pieces"] <= (size or 1e9) or count == 1 for part, count in zip(parts, counts, strict=True))
    assert all((row["status"] == "no_pieces") == (not any(row["embedding"])) for row in rows)
    assert [row["status"] for row in rows[:2]] == ["no_pieces"] * 2


@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_overlapping_chunks_cover_every_word_and_advance(embedder, seed, in_context):
    draw = random.Random(seed)
    size = draw.randint(2, 30)
    overlap = draw.randrange(1, size)
    texts = ["", *awkward(seed, 30), " ".join(LINES), "他来了她走了" * 20]
    options = {"chunk_size": size, "chunk_overlap": overlap, "in_context": in_context}
    rows = embedder.embed_documents(texts, unit="chunk", text=True, **options).to_pylist()
    words = embedder.embed(texts).select(["doc_index", "start", "end", "n_pieces", "status"]).to_pylist()
    assert {row["doc_index"] for row in rows} == set(range(len(texts)))
    for number, group in groupby(rows, lambda row: row["doc_index"]):
        chunks = list(group)
        assert [one["text"] for one in chunks] == [texts[number][one["start"] : one["end"]] for one in chunks]
        own = [word for word in words if word["doc_index"] == number]
        if not own:
            continue
        starts, ends, pieces = ([word[name] for word in own] for name in ("start", "end", "n_pieces"))
        spans = [(starts.index(one["start"]), ends.index(one["end"]) + 1) for one in chunks]  # so between words
        assert (spans[0][0], spans[-1][1]) == (0, len(own))
        assert all(one["n_pieces"] <= size or b - a == 1 for one, (a, b) in zip(chunks, spans, strict=True))
        for (first, stop), (next_first, next_stop) in pairwise(spans):
            assert first < next_first <= stop < next_stop
            repeated = sum(pieces[next_first:stop])
            shared = sum(word["status"] in ("shared", "unknown") for word in own[next_first:stop])  # counted twice
            assert repeated - shared <= overlap
            if number >= len(texts) - 2:  # here no piece is shared between words, so their counts add up
                room = min(overlap, size - pieces[stop], sum(pieces[first + 1 : stop]))
                assert 2 * repeated > room - max(pieces[first:stop])


@pytest.mark.parametrize("options", [{}, {"static": True}, {"window_size": 8}], ids=str)
def test_an_overlapping_chunk_is_read_as_if_it_stood_alone(tiny, options):
    embedder = WordEmbedder(tiny, precision="fp32", **options)
    texts = ["", *awkward(1, 10), *LINES[:5]]
    chunks = embedder.embed_documents(texts, unit="chunk", chunk_size=12, chunk_overlap=5, text=True)
    alone = embedder.embed_documents(chunks["text"].to_pylist())
    assert chunks.select(["n_pieces", "status"]) == alone.select(["n_pieces", "status"])
    np.testing.assert_allclose(vectors(chunks), vectors(alone), atol=1e-5)


def test_an_overlap_is_recorded_and_changes_no_count_of_words(embedder, tiny, tmp_path):
    text = "a b c d e f g h i j k"
    (tmp_path / "a.txt").write_text(text)
    job = ["stage=documents", f"corpus.path={tmp_path}/a.txt", f"output.dir={tmp_path}/out", f"model.name={tiny}"]
    job += ["model.precision=fp32", "documents.text=true", "documents.in_context=true", "documents.chunk_overlap=2"]
    with pytest.raises(WordtableError, match=r"without documents\.unit=chunk"):
        stage(*job)
    with pytest.raises(WordtableError, match="must be below"):
        stage(*job, "documents.unit=chunk", "documents.chunk_size=2")
    stage(*job, "documents.unit=chunk", "documents.chunk_size=5")
    table = open_table(tmp_path / "out")
    assert table.rows()["text"].to_pylist() == ["a b c d e", "d e f g h", "g h i j k"]
    assert table.manifest["runs"][0]["words"] == 11
    words = vectors(embedder.embed([text]))
    np.testing.assert_allclose(table.vectors(), [words[at : at + 5].mean(axis=0) for at in (0, 3, 6)], atol=1e-5)
    again = WordEmbedder.from_table(tmp_path / "out")
    np.testing.assert_allclose(vectors(again.embed_documents([text])), table.vectors(), atol=1e-5)
    assert len(again.embed_documents([text], unit="document")) == 1
    with pytest.raises(WordtableError, match="must be below"):
        again.embed_documents([text], chunk_size=2)
    with pytest.raises(WordtableError, match="chunk_overlap applies only to chunks"):
        embedder.embed_documents([text], chunk_overlap=2)


def test_sentences_and_chunks_end_where_a_reader_expects(embedder):
    text = "Dr. Old sat by\nthe sea. It was cold!\n\nA title\n\nThe end."
    sentences = embedder.embed_documents([text], unit="sentence", text=True)
    assert sentences["text"].to_pylist() == ["Dr. Old sat by\nthe sea.", "It was cold!", "A title", "The end."]
    np.testing.assert_allclose(
        vectors(sentences), vectors(embedder.embed_documents(sentences["text"].to_pylist())), atol=1e-5
    )
    chunks = embedder.embed_documents(["A b. C d. E f g h i j k l."], unit="chunk", chunk_size=7, text=True)
    assert chunks["text"].to_pylist() == ["A b. C d.", "E f g h i j k", "l."]


@pytest.mark.parametrize(
    "marked",
    [
        "i went home. |it was late. |we ate soup. |then we slept.",
        'it was 1990 . |mr. old ate soup etc. and bread , e.g. rye . |he said "go." |we went',
        "он пришёл. |она ушла.",
        "It weighs 3 lbs. and is old. |Take it.",
        "Pick a city, e.g. Oslo or Bergen. |Or none.",
        "The U.S. Army came. |He left the U.S. |The rest stayed.",
        "J.K. Rowling wrote it, cf. Smith. |😀 So.",
        "Wir kommen am 3. Mai nach Ulm, z.B. Montag. |Er ist 25. |Sie auch.",
        "Steps:\n|1. Boil the\nwater\r\n|  2. Add rice",
        "It is on page\n12. |Read it.",
        "他来了。|她走了！",
    ],
)
def test_a_sentence_ends_at_each_mark(embedder, marked):
    rows = embedder.embed_documents(["lower case. 1. a", marked.replace("|", "")], unit="sentence", text=True)
    found = [row["text"] for row in rows.to_pylist() if row["doc_index"] == 1]
    assert found == [sentence.strip() for sentence in marked.split("|")]


def test_sentences_lose_no_text_and_do_not_depend_on_other_documents(embedder):
    draw = random.Random(0)
    parts = [
        "ab",
        "Cd",
        ".",
        ". ",
        " ",
        "\n",
        "\n\n",
        "\r\n",
        "\n1. ",
        "\n2. ",
        "e.g. ",
        "3. Mai",
        "😀",
        "。",
        '"',
        "Mr.",
    ]
    texts = ["".join(draw.choices(parts, k=draw.randint(0, 25))) for _ in range(200)]

    def divide(texts):
        rows = embedder.embed_documents(texts, unit="sentence", text=True).to_pylist()
        return [[row["text"] for row in own] for _, own in groupby(rows, lambda row: row["doc_index"])]

    sentences = divide(texts)
    assert ["".join("".join(own).split()) for own in sentences] == ["".join(text.split()) for text in texts]
    assert divide(texts[::-1]) == sentences[::-1]


def test_sentences_are_found_at_least_as_well_as_by_the_alternatives(data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from check_sentences import SPLITTERS, measure_f1, read_paragraphs

    for path in (data / "ud").glob("*.conllu"):
        paragraphs = list(read_paragraphs(path))
        scores = {name: measure_f1(paragraphs, path.name[:2], one) for name, one in SPLITTERS.items()}
        assert scores["wordtable"] == max(scores.values()), path.name


def test_late_chunking_takes_the_mean_within_the_whole_document(embedder, tiny):
    text = " ".join(LINES[:3])
    rows = embedder.embed_documents([text], unit="sentence", in_context=True)
    assert len(rows) >= 3
    np.testing.assert_allclose(vectors(rows), Plain(tiny).vectors([text], rows), atol=1e-4)


@pytest.fixture
def job(tiny, tmp_path):
    (tmp_path / "corpus").mkdir()
    for split, lines in {"train": [*LINES, ""], "test": LINES[:3]}.items():
        records = [json.dumps({"text": line, "tags": ["a", "b"], "year": 1990 + n % 2}) for n, line in enumerate(lines)]
        (tmp_path / "corpus" / f"{split}.jsonl").write_text("\n".join(records) + "\n")
    keys = [f"corpus.path={tmp_path}/corpus", f"model.name={tiny}", "model.precision=fp32", "output.shard_bytes=300"]
    return ["stage=documents", *keys, "corpus.keep_columns=[tags,year]", f"output.dir={tmp_path}/out"]


def test_a_table_has_splits_and_kept_columns_and_grows(job, embedder, tmp_path):
    stage(*job, "output.update=sync")
    table = open_table(tmp_path / "out", split="train")
    places = ["doc_index", "doc_id", "part_index", "start", "end", "n_pieces", "status"]
    assert table.schema.names == [*places, "embedding", "tags", "year"]
    assert table.rows()["tags"].to_pylist() == [["a", "b"]] * (len(LINES) + 1)
    np.testing.assert_allclose(table.vectors(), vectors(embedder.embed_documents([*LINES, ""])), atol=1e-5)
    (tmp_path / "corpus/test.jsonl").write_text('{"text": "the sea", "tags": [], "year": 2000}\n')
    stage(*job, "output.update=sync")
    found = open_table(tmp_path / "out", split="test").vectors()
    np.testing.assert_allclose(found, vectors(embedder.embed_documents(["the sea"])), atol=1e-5)
    assert stage("stage=verify", job[-1]) == 0
    assert f"parts      {len(LINES) + 2}" in (tmp_path / "out/README.md").read_text()


def test_a_shrunk_table_is_its_own_recipe_and_answers_a_query(job, tmp_path, capsys):
    stage(*job, "output.dim=4", "output.dtype=int8", "documents.unit=sentence", "documents.text=true")
    table = open_table(tmp_path / "out", split="train")
    again = WordEmbedder.from_table(tmp_path / "out", dtype="float32").embed_documents([*LINES, ""])
    np.testing.assert_allclose(vectors(again), table.vectors(), atol=np.abs(table.vectors()).max() / 100)
    asked = table.rows().to_pylist()[5]
    reading = ["stage=neighbors", f"table.path={tmp_path}/out"]
    capsys.readouterr()
    stage(*reading, f"neighbors.text={asked['text']}", "neighbors.k=1")
    header, line = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    found = dict(zip(header, line, strict=True))
    assert found["text"] == asked["text"]
    assert float(found["cosine"]) > 0.999
    assert "neighbors.text" in refusal(*reading, "neighbors.word=river")


@pytest.mark.parametrize("keys", [["stage=types"], ["stage=compare", "compare.by=year"], ["stage=senses"]])
def test_a_stage_that_needs_words_says_so(job, tmp_path, keys):
    stage(*job)
    found = refusal(*keys, f"table.path={tmp_path}/out", f"output.dir={tmp_path}/next")
    assert "needs a row for each occurrence of a word" in found


@pytest.mark.parametrize("kind", ["npy", "tsv", "word2vec", "projector", "hub"])
def test_every_row_is_exported(job, tmp_path, kind, capsys):
    stage(*job)
    capsys.readouterr()
    stage("stage=export", f"export.format={kind}", f"table.path={tmp_path}/out", f"output.dir={tmp_path}/files")
    assert capsys.readouterr().out.startswith(f"{len(LINES) + 4} ")


def test_a_changed_pooling_does_not_go_on_with_a_table(job, tiny, tmp_path):
    build(tiny, tmp_path / "model", modules.Pooling(32))
    stage(*job, f"model.name={tmp_path}/model")
    shutil.rmtree(tmp_path / "model")
    build(tiny, tmp_path / "model", modules.Pooling(32, "cls"))
    assert "1_Pooling" in refusal(*job, f"model.name={tmp_path}/model")
