"""Which files an entry of corpus.splits takes."""

import pytest

from wordtable.corpus.listing.patterns import is_matched


@pytest.mark.parametrize(
    ("path", "entry", "right"),
    [
        ("/data/a/b/train1.txt", "/data/**/train*.txt", True),
        ("/data/train1.txt", "/data/**/train*.txt", True),
        ("/data/a/pretrain.txt", "/data/**/train*.txt", False),
        ("/data/a/train/1.txt", "/data/**/train", True),
        ("/data/a/pretrain/1.txt", "/data/**/train", False),
        ("/data/a/1.txt", "/data/*.txt", False),
        ("/data/a/1.txt", "/data/*", True),
        ("/data/[a]/1.txt", "/data/[a]/", True),
        ("/data/train1.txt", "/data/train**.txt", True),
    ],
)
def test_a_glob_matches_whole_parts_of_a_path(path, entry, right):
    assert is_matched(path, entry) is right
