"""Runs the tokenizer stages in one test's folder, and reads back what they wrote."""

from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
from omegaconf import OmegaConf
from tokenizers import Tokenizer

from tests.advice import follow_advice
from tests.running import stage
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
REVIEWS = EXAMPLES / "tokenizer-reviews.txt"
SUBWORD = ("wordpiece", "bpe", "unigram")
KINDS = (*SUBWORD, "wordlevel")
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TEXTS = [
    *REVIEWS.read_text().splitlines(),
    "ONLY the Café, naïve 東京 🙂 U.S. don't",
    "  spaces\tand\nlines  ",
    "the [MASK] of token_5_extra",
    "",
]


class Workshop:
    def __init__(self, folder, capsys):
        self.folder, self._capsys, self._numbers = folder, capsys, count()
        self.said = ""  # the standard output of the last run

    def fresh(self, suffix=""):
        return self.folder / f"{next(self._numbers)}{suffix}"

    def lines(self, lines, suffix=".txt"):
        path = self.fresh(suffix)
        path.write_text("".join(line + "\n" for line in lines), "utf-8")
        return path

    def saved(self, tokenizer):
        path = self.fresh(".json")
        tokenizer.save(str(path))
        return path

    def run(self, *overrides):
        return self._hear(stage(*overrides))

    def make(self, name, *overrides, **tokenizer):
        """Runs a stage into a new folder. Keywords are keys of `tokenizer`, and a list stands for its file.

        It leaves out Hydra, which takes longer to compose a config than most of these runs take.
        """
        if isinstance(tokenizer.get("keep_whole"), list):
            tokenizer["keep_whole"] = self.lines(tokenizer["keep_whole"])
        folder = self.fresh()
        values = OmegaConf.to_container(OmegaConf.from_dotlist([f"stage={name}", f"output.dir={folder}", *overrides]))
        values["tokenizer"] = {key: str(v) if isinstance(v, Path) else v for key, v in tokenizer.items()}
        self._hear(run_stage(build(Settings, values)))
        return folder

    def train(self, kind="wordpiece", *overrides, corpus=REVIEWS, **tokenizer):
        corpus = self.lines(corpus) if isinstance(corpus, list) else corpus
        return self.make("train_tokenizer", f"corpus.path={corpus}", *overrides, kind=kind, **tokenizer)

    def convert(self, path, *overrides, **tokenizer):
        return self.make("convert_tokenizer", *overrides, path=path, **tokenizer)

    def audit(self, path, words, *overrides, **tokenizer):
        """Each word's row."""
        return rows(self.make("audit", f"audit.words={self.lines(words)}", *overrides, path=path, **tokenizer))

    def follow(self, name, *overrides):
        """Run a stage that must refuse, and return the folder that each of its suggestions leads to."""

        def run(*arguments):
            self.run(*arguments, f"output.dir={(folder := self.fresh())}")
            return folder

        return follow_advice(run, f"stage={name}", *overrides)

    def _hear(self, status):
        assert status == 0
        self.said = self._capsys.readouterr().out
        return self.said


def rows(folder):
    return {row["word"]: row for row in pq.read_table(folder / "words.parquet").to_pylist()}


def load(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def pieces(tokenizer, text):
    return [tokenizer.id_to_token(number) for number in tokenizer.encode(text, add_special_tokens=False).ids]


def pieces_of(tokenizer, left, word, right):
    """The pieces that cover the word in its surroundings, but for one that is only a space."""
    encoding = tokenizer.encode(left + word + right, add_special_tokens=False)
    places = zip(encoding.ids, encoding.offsets, strict=True)
    found = [tokenizer.id_to_token(n) for n, (start, end) in places if start < len(left + word) and end > len(left)]
    return [piece for piece in found if piece not in ("▁", "Ġ")]


def ids(tokenizer, texts=TEXTS):
    """Of each text, and of a pair with its type ids."""
    pair = tokenizer.encode(texts[0], texts[1])
    return [tokenizer.encode(text).ids for text in texts], pair.ids, pair.type_ids


def transformers_ids(tokenizer, texts=TEXTS):
    pair = tokenizer(texts[0], texts[1], return_token_type_ids=True)
    return [tokenizer(text).input_ids for text in texts], pair.input_ids, pair.token_type_ids


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
