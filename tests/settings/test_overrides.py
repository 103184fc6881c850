import dataclasses

import pytest

from tests.running import parse_settings, settings
from wordtable import WordtableError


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
