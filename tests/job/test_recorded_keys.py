"""Every key that changes rows is recorded: a rerun that changes a key is refused, or gives what a fresh run gives."""

import json
import re
import shutil
import tempfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from tokenizers.processors import ByteLevel
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from tests.job.tables import corpus_text, manifest
from tests.models import small_tokenizer, tiny_classifier, tiny_model
from tests.running import parse_settings, stage
from wordtable import open_table
from wordtable.job.decide import TableRefused
from wordtable.settings.declare import get_group
from wordtable.settings.schema import KEYS, reads_key
from wordtable.storage.ownership import PROJECTION

CAUSAL = "model.name=ROOT/causal"
CSV = "corpus.path=ROOT/corpus.csv"
SPANS = "corpus.spans_column=spans"
DATASET = "corpus.path=null corpus.dataset=ROOT/dataset"

# For each key: its second value, and then the keys that both runs need for it to have an effect.
SECOND_VALUES = {
    "stage": "vocab",
    "from_table": "ROOT/lender",
    "pooling": "max",
    "corpus.path": "ROOT/other.jsonl",
    "corpus.dataset": f"ROOT/other-dataset {DATASET}",
    "corpus.subset": f"second {DATASET}",
    "corpus.split": f"test {DATASET}",
    "corpus.revision": "old corpus.path=null corpus.dataset=someone/corpus",
    "corpus.splits": "{test:ROOT/corpus.jsonl}",
    "corpus.data_files": f"[other.jsonl] {DATASET} corpus.data_files=[train.jsonl]",
    "corpus.format": "jsonl",
    "corpus.unit": "file corpus.path=ROOT/long.txt",
    "corpus.encoding": "cp1252",
    "corpus.delimiter": f"';' {CSV}",
    "corpus.quoted": f"false {CSV}",
    "corpus.escape": f"'^' {CSV}",
    "corpus.skip_rows": f"1 {CSV}",
    "corpus.columns": f"[french,text] {CSV}",
    "corpus.sheet": "second corpus.path=ROOT/corpus.xlsx corpus.sheet=first",
    "corpus.json_key": "second corpus.path=ROOT/corpus.json corpus.json_key=first",
    "corpus.name_pattern": "'(?P<letter>^.)'",
    "corpus.text_column": "german",
    "corpus.id_column": "id",
    "corpus.words_column": "words",
    "corpus.spans_column": "spans",
    "corpus.span_unit": f"byte {SPANS}",
    "corpus.context": "file",
    "corpus.keep_columns": "[label] corpus.keep_columns=[]",
    "corpus.document_columns": "[words] corpus.keep_columns=[words]",
    "corpus.class_columns": "[label] corpus.keep_columns=[label]",
    "corpus.limit": "2",
    "corpus.max_bad_records": "5",
    "corpus.max_bad_files": "5",
    "corpus.storage_options": "{auto_mkdir:true}",
    "words.rule": "whitespace",
    "words.only": "ROOT/other-words.txt words.only=ROOT/words.txt",
    "words.match": "words words.only=ROOT/words.txt corpus.words_column=words",
    "words.ignore_case": "true words.only=ROOT/words.txt",
    "words.pattern": "t.*",
    "words.max_per_word": "1",
    "words.sample_by": "label words.max_per_word=1",
    "words.seed": "1 words.max_per_word=1",
    "words.max_unknown": "0.9",
    "model.name": "ROOT/other-model",
    "model.revision": "old model.name=someone/model",
    "model.layers": "[1] model.static=false",
    "model.combine": "sum model.layers=[1,2] model.static=false",
    "model.prefix": "'the ' model.static=false",
    "model.rules": "1",
    "model.prompts": "{default:a} model.static=false",
    "model.bos": f"false {CAUSAL} model.static=false",
    "model.special_tokens": "true",
    "model.tokenizer_options": "{do_lower_case:false}",
    "model.static": "true model.static=false",
    "model.precision": "auto",
    "model.backend": "reference",
    "model.batch_tokens": "600",
    "model.device": "null",
    "model.device_map": "auto model.device=null",
    "model.trust_remote_code": "false",
    "window.size": "16 model.static=false",
    "window.overlap": "2 model.static=false",
    "window.words_before": "1",
    "window.words_after": "1",
    "documents.unit": "sentence",
    "documents.chunk_size": "8 documents.unit=chunk",
    "documents.chunk_overlap": "2 documents.unit=chunk documents.chunk_size=8",
    "documents.in_context": "true documents.unit=sentence",
    "documents.text": "true",
    "align.target": "german",
    "align.method": "mutual",
    "align.threshold": "0.1 align.method=softmax",
    "output.dtype": "float16",
    "output.dim": "2",
    "output.projection": f"ROOT/other-lender/{PROJECTION} output.projection=ROOT/lender/{PROJECTION}",
    "output.vectors": f"false output.surprisal=true {CAUSAL}",
    "output.extra_vectors": "[1] model.static=false",
    "output.scores": f"[entropy] {CAUSAL}",
    "output.surprisal": f"true {CAUSAL}",
    "output.predictions": "true model.name=ROOT/tagger",
    "output.shard_bytes": "100",
    "output.context_chars": "5",
    "output.update": "sync output.update=append",
    "output.drop": "[corpus.jsonl] output.update=append",
    "output.drop_ids": "ROOT/ids.txt output.update=append corpus.id_column=id",
    "output.restore_ids": "ROOT/ids.txt output.update=append corpus.id_column=id",
    "output.max_drop": "1",
    "output.overwrite": "true",
    "output.storage_options": "{auto_mkdir:true}",
    "vocab.words": "ROOT/other-words.txt",
    "vocab.all_entries": "true vocab.words=null",
    "types.by": "[word,status]",
    "types.min_count": "2",
    "types.lowercase": "true",
    "derive.where": "{word:old}",
    "derive.columns": "[embedding_1]",
    "table.path": "ROOT/other-source",
    "table.split": "test",
    "table.column": "embedding_1",
    "table.storage_options": "{auto_mkdir:true}",
}
# Where one kind of table needs other values.
EXCEPTIONS = {
    ("documents", "from_table"): "ROOT/documents",
    ("documents", "output.predictions"): "true model.name=ROOT/classifier",
    ("documents", "output.vectors"): "false output.predictions=true model.name=ROOT/classifier",
    ("types", "corpus.keep_columns"): "[label] types.by=[label]",
    ("types", "corpus.document_columns"): "[label] types.by=[label] corpus.keep_columns=[label]",
    ("derive", "output.projection"): f"{SECOND_VALUES['output.projection']} derive.columns=[embedding]",
    ("derive", "words.sample_by"): "doc_id words.max_per_word=1",
    ("align", "corpus.unit"): "line corpus.path=ROOT/pairs.txt align.target=null",
}
# These groups say where a run works, what it logs, or what its card says. output.dir is the folder that is compared.
NO_ROWS = {"worker", "ray", "log", "card", "output.dir"}

BASES = {
    "extract": "corpus.path=ROOT/corpus.jsonl",
    "documents": "corpus.path=ROOT/corpus.jsonl stage=documents",
    "types": "corpus.path=ROOT/corpus.jsonl stage=types",
    "types of a table": "stage=types table.path=ROOT/source",
    "derive": "stage=derive table.path=ROOT/source",
    "vocab": "stage=vocab vocab.words=ROOT/words.txt",
    "align": "corpus.path=ROOT/corpus.jsonl stage=align align.target=french",
}


def list_cases():
    """List each key that each kind of table reads."""
    for name, base in BASES.items():
        kind = parse_settings(*base.split())
        for key in KEYS:
            is_of_table = get_group(key) == "table" or key in ("stage", "output.dim", "output.dtype")
            fits = is_of_table or get_group(key) == "types" if kind.table.path else get_group(key) != "table"
            fits = fits or name == "derive"
            if reads_key(kind.stage, key) and fits and not {key, get_group(key)} & NO_ROWS:
                yield name, key


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny):
    """A folder with all that the second values name."""
    root = tmp_path_factory.mktemp("keys")
    sentences = ["The old man sat.  The sea, the café, was [MASK] cold.", "the old sea", 'A "man" sat by the bank']
    records = [
        {"id": f"d{number}", "text": text, "french": f"le {text}", "german": f"{text} der", "label": "ab"[number % 2]}
        | {"words": text.split(), "spans": [[0, 1]]}
        for number, text in enumerate(sentences)
    ]
    first, second = pd.DataFrame(records), pd.DataFrame(records[1:])
    for name, frame in {"corpus": first, "other": second, "dataset/train": first, "dataset/test": second}.items():
        (root / name).parent.mkdir(exist_ok=True)
        frame.to_json(root / f"{name}.jsonl", orient="records", lines=True, force_ascii=False)
    shutil.copytree(root / "dataset", root / "other-dataset")
    shutil.copy(root / "other.jsonl", root / "dataset")
    shutil.copy(root / "other.jsonl", root / "other-dataset/train.jsonl")
    configs = [{"config_name": "first", "default": True}, {"config_name": "second", "data_files": "test.jsonl"}]
    (root / "dataset/README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    (root / "corpus.csv").write_text('text,french\ntext,french\n"old man",vieux\n')
    (root / "corpus.json").write_text(json.dumps({"first": records, "second": records[1:]}))
    book = Workbook()
    for sheet, text in [(book.active, "old man"), (book.create_sheet("second"), "the sea")]:
        sheet.append(["text", "french"])
        sheet.append([text, "le"])
    book.active.title = "first"
    book.save(root / "corpus.xlsx")
    (root / "ids.txt").write_text("d1\n")
    (root / "words.txt").write_text("the\nold\nman\nsat\n")
    (root / "other-words.txt").write_text("sea\nthe\n")
    tiny_model(root / "other-model", seed=1)
    tiny_classifier(root / "tagger", "Token")
    tiny_classifier(root / "classifier", "Sequence")
    tokenizer = small_tokenizer()
    tokenizer.backend_tokenizer.post_processor = ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, bos_token="[CLS]").save_pretrained(
        root / "causal"
    )
    config = GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=2, n_head=2, bos_token_id=2, eos_token_id=2)
    GPT2LMHeadModel(config).save_pretrained(root / "causal")
    (root / "pairs.txt").write_text("old man ||| sea\nthe sea ||| man\n")
    (root / "long.txt").write_text(corpus_text(2))
    made = {
        "lender": "corpus.path=ROOT/long.txt output.dim=2 model.layers=[1]",
        "documents": "corpus.path=ROOT/long.txt stage=documents model.layers=[1]",
        "other-lender": "corpus.path=ROOT/long.txt output.dim=2",
        "source": "corpus.path=[ROOT/dataset/train.jsonl,ROOT/dataset/test.jsonl] output.extra_vectors=[1]",
        "other-source": "corpus.path=ROOT/other.jsonl",
    }
    for name, keys in made.items():
        stage(f"model.name={tiny}", "model.precision=fp32", *split(keys, root), f"output.dir={root}/{name}")
    return root


def split(keys, root):
    return re.findall(r"(?:'[^']*'|\S)+", keys.replace("ROOT", str(root)))


@cache
def make_table_once(root, *keys):
    folder = tempfile.mkdtemp(dir=root)
    stage(*keys, f"output.dir={folder}")
    return folder


def read_table(folder):
    table = open_table(folder)
    return table.rows(), {shard["split"] for shard in table.manifest["shards"]}


@pytest.mark.parametrize(("kind", "key"), list(list_cases()))
@pytest.mark.slow
def test_a_changed_key_is_refused_or_gives_the_table_of_a_fresh_run(kind, key, root, tiny, tmp_path, request):
    value, *both = split(EXCEPTIONS.get((kind, key)) or SECOND_VALUES[key], root)
    model = [] if "table.path" in BASES[kind] else [f"model.name={tiny}", "model.precision=fp32", "model.device=cpu"]
    before = [*model, *split(BASES[kind], root), *both]
    if key.endswith(".revision"):
        hub = request.getfixturevalue("hub")
        value = hub.commit("someone/model", root / "other-model") if key == "model.revision" else None
        value = value or hub.commit("someone/corpus", root / "other-dataset")
        hub.commit("someone/model", tiny)
        hub.commit("someone/corpus", root / "dataset")
    after = [*before, f"{key}={value}"]
    if key == "stage":  # it decides which other keys may be given
        after = [f"model.name={tiny}", *split(BASES["extract" if kind == value else value], root)]
    shutil.copytree(make_table_once(root, *before), tmp_path / "out")
    try:
        stage(*after, f"output.dir={tmp_path}/out")
    except TableRefused:
        return
    stage(*after, f"output.dir={tmp_path}/fresh")
    (found, found_splits), (right, right_splits) = read_table(tmp_path / "out"), read_table(tmp_path / "fresh")
    assert found_splits == right_splits
    assert found.schema == right.schema
    for name in set(found.column_names) - {"doc_index" if key == "output.drop" else ""}:
        if name in ("embedding", "score"):
            np.testing.assert_allclose(found[name].to_pylist(), right[name].to_pylist(), atol=1e-4)
        else:
            assert found[name] == right[name]


@pytest.mark.parametrize("update", [[], ["output.update=append"]])
def test_another_column_of_translations_needs_a_new_table(root, tiny, tmp_path, update):
    keys = [f"model.name={tiny}", *split(BASES["align"], root), f"output.dir={tmp_path}", *update]
    stage(*keys)
    with pytest.raises(TableRefused, match=r'align\.target was "french" and is now "german"'):
        stage(*keys, "align.target=german")
    stage(*keys, "align.target=german", "output.overwrite=true")
    assert manifest(tmp_path)["settings"]["align.target"] == "german"
    assert "le" not in open_table(tmp_path).rows()["target"].to_pylist()
