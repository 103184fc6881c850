import dataclasses
import random

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from tests.running import parse_settings, settings
from wordtable import WordtableError
from wordtable.settings.overrides import quote_overrides


@pytest.mark.parametrize(
    "text", ["007", "passage: ", "notes [1].txt", "café", "a,b", "it's", "C:\\dir\\", "true", "a=b"]
)
def test_text_is_taken_as_typed(text):
    found = settings(f"model.prefix={text}", f"corpus.path={text}")
    assert (found.model.prefix, found.corpus.path) == (text, (text,))


def test_lists_and_single_values():
    found = settings("corpus.path=[a b.txt, 'c,d.txt']", "model.layers=-2", "corpus.keep_columns=[2024,id as key]")
    assert found.corpus.path == ("a b.txt", "c,d.txt")
    assert found.model.layers == (-2,)
    assert found.corpus.keep_columns == ("2024", "id as key")


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["stage=types", "corpus.path=[a b.txt,007]", "model.layers=[-1,2]", "model.prefix=passage: ", "output.dim=8"],
        ["pooling=max", "pooling=first", "+model.tokenizer_options.do_lower_case=false", "corpus.limit=null"],
        ["model=gpt2", "+experiment=nightly"],
    ],
)
def test_the_settings_of_stages_in_tests_are_those_that_hydra_composes(overrides):
    assert parse_settings(*overrides) == settings(*overrides)


def test_settings_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings().model.name = "other"


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("model.layer=3", r"Did you mean model\.layers"),
        ("+model.colour=red", r"no key model\.colour"),
        ("model.layers=[]", "at least one layer"),
        ("model.layers=[last]", "whole number"),
        ("corpus.limit=0", "from 1"),
        ("corpus.limit=true", "whole number"),
        ("output.dtype=int4", "one of float32, float16"),
        ("corpus.encoding=klingon", "is unknown"),
        ("stage=embed", "one of extract"),
        ("worker.rank=1", "go together"),
    ],
)
def test_a_wrong_value_is_refused_at_the_door(override, says):
    with pytest.raises(WordtableError, match=says):
        settings(override)


LITERALS = ["${oc.env:HOME}", "???", r"\???", r"\${1,2}\d+", r"\\${x}", "${", "a${b}c\\", '"[^"]*"', "$", "${a} ${b}"]


@pytest.mark.parametrize("text", LITERALS)
def test_words_patterns_and_prefixes_are_not_interpolated(text):
    found = settings(f"neighbors.word={text}", f"model.prefix={text}", f"corpus.text_column={text}")
    assert (found.neighbors.word, found.model.prefix, found.corpus.text_column) == (text, text, text)


def test_a_pattern_keeps_its_backslashes_and_a_list_its_items():
    found = settings(r"words.pattern=\${1,2}\d+", "audit.ask=[???,${x},'${a,b}']", "corpus.path=???")
    assert (found.words.pattern, found.audit.ask) == (r"\${1,2}\d+", ("???", "${x}", "${a,b}"))
    assert found.corpus.path == ("???",)


def test_any_text_comes_through_as_typed():
    draw = random.Random(0)
    for _ in range(300):
        text = "x" + "".join(draw.choices(["${", "}", "\\", "$", "'", '"', "?", ",", " ", "a", "[", ":"], k=6))
        assert parse_settings(f"neighbors.text={text}").neighbors.text == text


def test_paths_are_interpolated_and_the_error_says_how_to_escape(monkeypatch):
    monkeypatch.setenv("CORPORA", "/data")
    found = settings("corpus.path=[${oc.env:CORPORA}/a,${oc.env:ABSENT,b}]", "output.dir=out/${pooling}")
    assert (found.corpus.path, found.output.dir) == (("/data/a", "b"), "out/mean")
    with pytest.raises(WordtableError, match=r"in output\.dir(?s:.*)write \\\$\{"):
        settings("output.dir=out/${year}")
    assert settings(r"output.dir=out/\${year}").output.dir == "out/${year}"


@pytest.mark.parametrize(
    ("override", "choices"),
    [
        (r"words.pattern=\d{1,2},[a,b]+", [r"\d{1,2}", "[a,b]+"]),
        ("model.prefix=query: ,'a, b: '", ["query: ", "a, b: "]),
        ("corpus.path=café.txt, c.txt", ["café.txt", "c.txt"]),
        ("corpus.path=[a,é],[c]", [["a", "é"], ["c"]]),
        ("neighbors.word=007,null", ["007", "null"]),
    ],
)
def test_each_text_of_a_sweep_is_taken_as_typed(override, choices):
    (parsed,) = OverridesParser.create().parse_overrides(quote_overrides(["-m", override])[1:])
    again = [f"x={one}" for one in parsed.sweep_string_iterator()]
    assert [one.value() for one in OverridesParser.create().parse_overrides(again)] == choices
