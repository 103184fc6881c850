"""What recovering places costs beside a slow tokenizer, and whether each format streams."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import openpyxl

from wordtable.arrays import offsets
from wordtable.corpus.decision.decide import open_corpus
from wordtable.pieces.layout import STATUSES
from wordtable.pieces.preparer import Prepared, Preparer
from wordtable.pieces.slow_tokenizer import SlowSplitter
from wordtable.settings.schema import CorpusSettings, WordSettings
from wordtable.words.selection import Selection

from .scale import take_text

_READ = """import sys
from wordtable.corpus.decision.decide import open_corpus
from wordtable.settings.schema import CorpusSettings
for _ in open_corpus(CorpusSettings(path=(sys.argv[1],), format=sys.argv[2] or None)).documents(): pass
print([line for line in open("/proc/self/status") if line.startswith("VmHWM")][0].split()[1])"""


def measure_places(treebanks: list[Path]) -> dict[str, dict[str, float]]:
    """Give each tokenizer's worst figures over the treebanks. Its vocabulary is learned from each."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.slow_tokenizers import KINDS

    found = {}
    for kind in KINDS:
        shares, proved, ratios = zip(*(_try_treebank(kind, path) for path in treebanks), strict=True)
        found[kind] = {
            "% of the words that are ok": 100 * min(shares),
            "% whose pieces are all placed": 100 * min(proved),
        }
        found[kind]["our time over the tokenizer's"] = max(ratios)
    return found


def _try_treebank(kind: str, path: Path) -> tuple[float, float, float]:
    from tests.slow_tokenizers import build_slow_tokenizer

    documents = list(open_corpus(CorpusSettings(path=(str(path),))).documents())
    texts = [document.text for document in documents]
    spaced = [" ".join(document.words or ()) for document in documents]  # such models learn from tokenized text
    with tempfile.TemporaryDirectory() as folder:
        tokenizer, twin = (build_slow_tokenizer(kind, spaced, Path(folder), 8000) for _ in range(2))
    splitter = SlowSplitter(tokenizer)
    times = [time.process_time()]
    for text in texts:
        twin.convert_tokens_to_ids(twin.tokenize(text))
    times.append(time.process_time())
    splitter.split(texts, np.zeros(len(texts), np.int64))
    times.append(time.process_time())
    prepared = Preparer(splitter, None, Selection(WordSettings())).prepare(documents)
    statuses = prepared.layout.status[~prepared.rows.twin]  # the de and le of du are shared under any tokenizer
    counts = dict(zip(STATUSES, np.bincount(statuses, minlength=len(STATUSES)).tolist(), strict=True))
    bare, ours = np.diff(times)
    is_ok = counts["ok"] / (len(statuses) - counts["unknown"])
    return is_ok, _count_proved(splitter, prepared) / len(prepared.rows), ours / bare - 1


def _count_proved(splitter: SlowSplitter, prepared: Prepared) -> int:
    """Count the words each of whose pieces spells just the text at its place."""
    finder = splitter._places
    texts = [document.text for document in prepared.documents]
    pieces = splitter.split(texts, prepared.rows.text.starts[:-1])
    spelled = [part.translate(finder._of_code) for part in prepared.rows.text.slices(pieces.start, pieces.end)]
    tokens = [token for text in texts for token in splitter._tokenize(text)]
    is_open = np.array([finder._of_token[token] not in part for token, part in zip(tokens, spelled, strict=True)])
    is_open |= np.array(
        [len(part) > len(finder._of_token[token]) + 3 for token, part in zip(tokens, spelled, strict=True)]
    )
    is_open &= len(tokens) < len("".join(texts))  # else they are characters or bytes, each at its own place
    alignment = prepared.layout.alignment
    opened = offsets(is_open[alignment.solid])
    return int(np.sum((alignment.count > 0) & (opened[alignment.first + alignment.count] == opened[alignment.first])))


def _write_zip(path: Path, lines: list[str]) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "\n".join(lines))


def _write_tar(path: Path, lines: list[str]) -> None:
    content = "\n".join(lines).encode()
    entry = tarfile.TarInfo("a.txt")
    entry.size = len(content)
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        archive.addfile(entry, io.BytesIO(content))


def _write_workbook(path: Path, lines: list[str]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for line in ["text", *lines]:
        sheet.append([line])
    book.save(path)


def _list_writers() -> Iterator[tuple[str, Callable[[Path, list[str]], object]]]:
    yield from {"in.zip": _write_zip, "in.tar.gz": _write_tar, "in.xlsx": _write_workbook}.items()
    layouts: dict[str, Callable[[list[str]], str]] = {
        "records.json": lambda lines: json.dumps({"data": [{"text": line} for line in lines]}),
        "pandas.json": lambda lines: json.dumps({"text": dict(enumerate(lines))}),
        "in.vrt": lambda lines: "".join(
            "<s>\n" + "\n".join(line.replace("<", "").split()) + "\n</s>\n" for line in lines
        ),
        "in.tagged": lambda lines: "".join(f'<doc id="1">\n{line}\n</doc>\n' for line in lines),
        "in.srt": lambda lines: "".join(f"1\n00:00:01,000 --> 00:00:02,000\n{line}\n\n" for line in lines),
    }
    for name, lay_out in layouts.items():
        yield name, lambda path, lines, lay_out=lay_out: path.write_text(lay_out(lines))


def measure_streaming(texts: list[str]) -> dict[str, dict[str, float]]:
    """Give the peak memory of only reading a file of 30 MB, over that for 3 MB."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, write in _list_writers():
            peaks = []
            for size in (3_000_000, 30_000_000):
                write(Path(folder, name), take_text(texts, size).splitlines())
                command = [sys.executable, "-c", _READ, f"{folder}/{name}", "tagged" * name.endswith("tagged")]
                peaks.append(int(subprocess.run(command, capture_output=True, check=True).stdout))
            found[name] = peaks[1] / peaks[0]
    return {"memory at ten times the file": found}
