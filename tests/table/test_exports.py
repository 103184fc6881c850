import numpy as np
import pytest
from gensim.models import KeyedVectors

from tests.running import stage
from tests.table.conftest import AWKWARD_WORDS
from wordtable import WordtableError, open_table

WORD2VEC = {"word2vec": "vectors.txt", "word2vec_binary": "vectors.bin"}


def export(table, form, out, *overrides):
    stage("stage=export", f"table.path={table}", f"export.format={form}", f"output.dir={out}", *overrides)
    if form in WORD2VEC:
        assert [path.name for path in out.glob("[!.]*")] == [WORD2VEC[form]]
        return KeyedVectors.load_word2vec_format(out / WORD2VEC[form], binary=form != "word2vec")
    return None


@pytest.mark.parametrize("form", WORD2VEC)
def test_gensim_loads_it_and_finds_our_neighbours(tables, tmp_path, capsys, form):
    loaded, table = export(tables / "types", form, tmp_path), open_table(tables / "types")
    rows = [row for row in table.rows().to_pylist() if row.get("status") != "unknown"]
    assert loaded.index_to_key == [row["word"] for row in rows]
    assert loaded.vectors.tolist() == [row["embedding"] for row in rows]
    capsys.readouterr()
    stage("stage=neighbors", f"table.path={tables / 'types'}", "neighbors.word=bank", "neighbors.k=7")
    ours = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    words, cosines = zip(*loaded.most_similar("bank", topn=7), strict=True)
    assert [word for word, _ in ours] == list(words)
    assert [float(cosine) for _, cosine in ours] == pytest.approx(cosines, abs=1e-4)


@pytest.mark.parametrize("form", WORD2VEC)
def test_awkward_and_repeated_words_get_keys_of_their_own(tables, tmp_path, form):
    loaded = export(tables / "awkward", form, tmp_path)
    keys = ["New_York#2", "New_York", "a_b", "c_d", "e_f", "g_h", "_", "_#2", "x", "x#3", "x#2", "\\n"]
    assert loaded.index_to_key == keys  # the last word, with its emoji, is unknown
    assert (loaded.vectors == open_table(tables / "awkward").vectors()[:-1]).all()


@pytest.mark.parametrize(
    ("form", "names", "read"),
    [
        ("npy", "words.txt", lambda out: np.load(out / "vectors.npy")),
        ("projector", "metadata.tsv", lambda out: np.loadtxt(out / "vectors.tsv", np.float32, delimiter="\t")),
    ],
)
def test_a_word_list_has_one_line_for_each_vector(tables, tmp_path, form, names, read):
    export(tables / "awkward", form, tmp_path)
    lines = (tmp_path / names).read_text(encoding="utf-8").splitlines()
    if form == "projector":
        assert lines[0].split("\t")[:3] == ["word", "doc_index", "doc_id"]
        lines = [line.split("\t")[0] for line in lines[1:]]
    spelled = [line.encode("raw_unicode_escape").decode("unicode_escape") if line != r"\e" else "" for line in lines]
    assert spelled == AWKWARD_WORDS
    assert (read(tmp_path) == open_table(tables / "awkward").vectors()).all()


def test_an_export_is_not_replaced_unasked(tables, tmp_path):
    export(tables / "types", "word2vec", tmp_path)
    with pytest.raises(WordtableError, match=r"output\.overwrite=true"):
        export(tables / "awkward", "word2vec", tmp_path)
    assert len(export(tables / "awkward", "word2vec", tmp_path, "output.overwrite=true")) == len(AWKWARD_WORDS) - 1
