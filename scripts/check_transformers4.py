"""Checks that tokenizer folders give the same ids in transformers 4 as in the tokenizers library.

    python scripts/check_transformers4.py --text examples/sample.txt out/wordpiece out/bpe

Without folders it trains each of the four kinds on the text first. transformers 4 is installed into a virtual
environment of its own, a temporary one unless --venv names one to keep. Exit status 1 means a difference.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import venv
from itertools import pairwise
from pathlib import Path

KINDS = ("wordpiece", "bpe", "unigram", "wordlevel")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--text", type=Path, default=Path(__file__).resolve().parents[1] / "examples/sample.txt")
    parser.add_argument("--venv", type=Path)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return compare(json.loads(arguments.inside.read_text()))
    lines = [line for line in arguments.text.read_text("utf-8-sig").split("\n") if line.strip()]
    inputs = [[line] for line in lines] + [list(pair) for pair in pairwise(lines[:100])]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folders = arguments.folders or [train(kind, arguments.text, scratch / kind) for kind in KINDS]
        job = {"inputs": inputs, "expected": {str(folder): expected(folder, inputs) for folder in folders}}
        (scratch / "job.json").write_text(json.dumps(job))
        python = environment(arguments.venv or scratch / "venv")
        return subprocess.run([python, __file__, "--inside", scratch / "job.json"]).returncode


def train(kind: str, text: Path, folder: Path) -> Path:
    keys = ["stage=train_tokenizer", f"tokenizer.kind={kind}", f"corpus.path={text}", f"output.dir={folder}"]
    subprocess.run([sys.executable, "-m", "wordtable", *keys], check=True, stdout=subprocess.DEVNULL)
    return folder


def expected(folder: Path, inputs: list[list[str]]) -> list[list[list[int]]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [[encoding.ids, encoding.type_ids] for encoding in (tokenizer.encode(*texts) for texts in inputs)]


def environment(folder: Path) -> Path:
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "transformers>=4.46,<5"], check=True)
    return python


def cuts_as_bert(folder: Path) -> bool:
    spec = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    return (folder / "vocab.txt").exists() and spec["pre_tokenizer"] == {"type": "BertPreTokenizer"}


def compare(job: dict) -> int:
    """Runs under transformers 4."""
    import transformers

    transformers.logging.set_verbosity_error()
    failed = False
    for folder, wanted in job["expected"].items():
        with tempfile.TemporaryDirectory() as beside:
            for path in Path(folder).iterdir():
                if path.suffix in (".json", ".txt"):
                    shutil.copyfile(path, Path(beside, path.name))
            Path(beside, "config.json").write_text('{"model_type": "bert"}')
            loaders = {
                "as it is": transformers.AutoTokenizer.from_pretrained(folder),
                "beside a BERT config.json": transformers.AutoTokenizer.from_pretrained(beside),
            }
            if cuts_as_bert(Path(folder)):
                loaders["through BertTokenizer"] = transformers.BertTokenizer.from_pretrained(folder)
            for how, tokenizer in loaders.items():
                found = (tokenizer(*texts, return_token_type_ids=True) for texts in job["inputs"])
                wrong = sum([f.input_ids, f.token_type_ids] != w for f, w in zip(found, wanted, strict=True))
                print(f"transformers {transformers.__version__}, {folder} {how}: {wrong} of {len(wanted)} differ")
                failed |= wrong > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
