"""Columns that come from a file's name, in samples and in updates."""

from collections import Counter

from tests.corpus.files import put, tuples
from tests.running import stage
from wordtable import open_table

YEARS = ["corpus.name_pattern=(?P<year>[0-9]{4})", "corpus.keep_columns=[year,file]"]


def test_a_sample_holds_within_each_year(base, tmp_path):
    for year, times in ((1850, 2), (1900, 9), (1950, 40)):
        put(tmp_path / f"in/{year}.txt", "bank river\n" * times)
    keys = [*YEARS, "words.max_per_word=3", "words.sample_by=year"]
    stage(*base, *keys, f"corpus.path={tmp_path}/in", f"output.dir={tmp_path}/out")
    counts = Counter(tuples(open_table(tmp_path / "out").rows(), "word", "year"))
    assert counts == {
        (word, year): n for word in ("bank", "river") for year, n in (("1850", 2), ("1900", 3), ("1950", 3))
    }


def test_a_renamed_file_has_its_rows_once_with_its_new_name(base, tmp_path):
    job = [*base, *YEARS, f"corpus.path={tmp_path}/in", f"output.dir={tmp_path}/out", "output.update=append"]
    path = put(tmp_path / "in/1850.txt", "bank")
    put(tmp_path / "in/1900.txt", "river")
    stage(*job)
    path.rename(tmp_path / "in/1851.txt")
    stage(*job)
    rows = tuples(open_table(tmp_path / "out").rows(), "word", "year", "file", "doc_id")
    assert sorted(rows) == [("bank", "1851", "1851.txt", "1851.txt:1"), ("river", "1900", "1900.txt", "1900.txt:1")]
