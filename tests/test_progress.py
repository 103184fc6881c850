from types import SimpleNamespace

import pytest

from wordtable.runtime import progress


@pytest.mark.parametrize(
    ("total", "line"),
    [
        (None, "Reading: 1.00MB of text so far"),
        (4_000_000, "Reading: 25% of 4.00MB, 1,500 words a second, 01:00 left"),
        (900_000, "Reading: 100% of 900kB, 1,500 words a second, 00:00 left"),
    ],
)
def test_without_a_terminal_progress_is_a_line_now_and_then(monkeypatch, logged, total, line):
    seconds = iter([0, 10, 20, 30])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    counter = progress.Progress("Reading", total, bar=True)
    counter.words = 30_000
    for _ in range(3):
        counter.advance(500_000)
    counter.close()
    assert logged.messages == [line]


def test_a_small_size_cannot_be_read_as_billions():
    assert list(map(progress.format_size, (1, 78.4, 1500))) == ["1 byte", "78 bytes", "1.50kB"]
