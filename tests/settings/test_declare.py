"""A key's declaration must name real stages, formats and keys, and agree with `WordEmbedder`."""

import inspect

from wordtable import WordEmbedder
from wordtable.embedder import _ARGUMENT_OF_KEY, _KEY_OF_ARGUMENT
from wordtable.settings.formats import FORMATS
from wordtable.settings.schema import KEYS, list_stage_keys
from wordtable.settings.stages import STAGES


def test_declarations_name_only_what_exists():
    for key in KEYS.values():
        assert {*key.only_in, *key.also_in, *key.not_in} <= STAGES.keys(), key.name
        assert {*key.formats, *key.harmless_in} <= FORMATS.keys(), key.name
        assert {need.key for need in key.needs} <= KEYS.keys(), key.name
        assert any(map(key.is_read_by, STAGES)), key.name
    for stage in STAGES.values():
        assert set(stage.sections) <= {key.section for key in KEYS.values()}


def test_a_stage_lists_the_keys_of_its_sections_and_those_that_name_it():
    names = [key.name for key in list_stage_keys("status")]
    output, table = ["output.dir", "output.storage_options"], ["table.path", "table.storage_options"]
    assert names == ["stage", *output, "worker.patience", "log.format", "status.json", *table]


def test_each_argument_of_the_embedder_is_one_key_with_the_same_default():
    assert len(_KEY_OF_ARGUMENT) == len(_ARGUMENT_OF_KEY)
    arguments = inspect.signature(WordEmbedder).parameters
    for name in arguments.keys() - {"tokenizer", "only"}:
        default = False if name == "static" else KEYS[_KEY_OF_ARGUMENT[name]].default
        assert arguments[name].default == default, name
