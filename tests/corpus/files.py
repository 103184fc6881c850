"""Writes records in each format, and reads corpora the way a job does: a plan first, then shard by shard."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.advice import follow_advice
from tests.running import parse_settings
from wordtable import WordtableError
from wordtable.corpus.decision.decide import open_corpus
from wordtable.corpus.plan.files import FilePlan, plan_file
from wordtable.corpus.plan.shards import Plan, ShardReader, plan_shards
from wordtable.settings.declare import changed_keys, get_value
from wordtable.settings.schema import CorpusSettings

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def put(path, content):
    """Writes text as UTF-8 with its line ends untouched, compressed if the name says so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(COMPRESSORS.get(path.suffix.lower(), bytes)(content))
    return path


def save(path, records):
    """Writes records in the format that the name says. A name without an extension is a saved data set."""
    kind = path.suffixes[0].lower() if path.suffix else None
    if kind is None:
        from datasets import Dataset

        Dataset.from_list(records).save_to_disk(path, num_shards=min(2, len(records)))
    elif kind == ".parquet":
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=len(records) // 3 + 1)
    elif kind == ".jsonl":
        put(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    elif kind == ".json":
        put(path, json.dumps(records, indent=2))
    else:
        cells = io.StringIO()
        writer = csv.writer(cells, delimiter={".csv": ",", ".tsv": "\t"}[kind])
        writer.writerow(records[0])
        writer.writerows([json.dumps(v) if isinstance(v, list) else v for v in record.values()] for record in records)
        put(path, cells.getvalue())
    return path


def planned(*paths, shard_bytes=1 << 20, output=None, **keys):
    corpus = open_corpus(CorpusSettings(path=tuple(map(os.fspath, paths)) or None, **keys), output and str(output))
    stored = {}

    def plan_files(tasks):
        for task in tasks:
            if (key := repr(task)) not in stored:
                stored[key] = plan_file(corpus, task, shard_bytes, lambda _: None).to_bytes()
            yield FilePlan.from_bytes(stored[key])

    plan = plan_shards(corpus, corpus.sources, shard_bytes, plan_files)
    return corpus, Plan.from_json(json.loads(json.dumps(plan.to_json())))


def read(*paths, **keys):
    corpus, plan = planned(*paths, **keys)
    reader = ShardReader(corpus, plan, corpus.sources)
    return [document for number in range(len(plan.shards)) for document in reader.read(number)]


def texts(*paths, **keys):
    return [document.text for document in read(*paths, **keys)]


def ids(*paths, **keys):
    return [document.id for document in read(*paths, **keys)]


def refusal(*paths, **keys):
    with pytest.raises(WordtableError) as error:
        read(*paths, **keys)
    return str(error.value)


def read_by(*arguments):
    """Read the corpus that some of the command's arguments describe."""
    settings = parse_settings(*arguments).corpus
    keys = {key.removeprefix("corpus."): get_value(settings, key) for key in changed_keys(settings)}
    return read(*keys.pop("path", ()), **keys)


def texts_by(*arguments):
    return [document.text for document in read_by(*arguments)]


def follow(path, *arguments, run=texts_by):
    """Follow each suggestion of the refusal for a path, and give the texts that it leads to."""
    return follow_advice(run, f"corpus.path={path}", *arguments)


def tuples(table, *columns):
    return list(zip(*(table[column].to_pylist() for column in columns), strict=True))
