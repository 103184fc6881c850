"""A model folder for another tokenizer: its weights, its configs and the tokenizer's files."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from transformers.models.auto import tokenization_auto

from ...checkpoint.config import load_config
from ...checkpoint.files import ModelFiles
from ...errors import Suggestion, WordtableError
from ..bundle import Bundle, count_ids
from ..save.folder import make_folder_files
from .configs import make_config_files, renumber_token_ids
from .row_sources import RowSources
from .weights import Checkpoint

_FIXED_PADDING = {"mpnet": 1}  # its code has the padding token's id written into it


def adapt_model(
    files: ModelFiles, old: Bundle, new: Bundle, max_length: int | None
) -> tuple[Iterator[tuple[str, bytes]], list[str]]:
    """Fit a model to a new tokenizer. Return the folder's files, made one at a time, and notes for the user."""
    config = load_config(files)
    _refuse_rebuilt(files, config.model_type)
    _refuse_token_modules(files)
    checkpoint = Checkpoint(files, config)
    if count_ids(old.tokenizer) > checkpoint.rows:
        raise WordtableError(
            f"The tokenizer of {files.name} has {count_ids(old.tokenizer)} ids and its model only {checkpoint.rows} "
            "rows, so they do not belong together.\nPut the model's own tokenizer back, and name the other in "
            "tokenizer.path."
        )
    only_adds = old.tokenizer.get_vocab().items() <= new.tokenizer.get_vocab().items()  # every old id stays
    spare_rows = checkpoint.rows if only_adds else 0  # some models have more rows than entries, and those stay
    rows, row_notes = _plan_rows(old, new, spare_rows)

    text_config = config.get_text_config()
    changes = {} if only_adds else renumber_token_ids(text_config.to_dict(), old, new)
    notes = []
    shift = 0
    if config.model_type in _FIXED_PADDING:
        entry = new.tokenizer.id_to_token(_FIXED_PADDING[config.model_type])
        if entry != new.roles.get("pad_token"):
            notes.append(f"{config.model_type} takes id 1 for padding when it numbers positions, and that is {entry}.")
    elif checkpoint.positions_follow_padding and not only_adds:
        if changes["pad_token_id"] is None:
            raise WordtableError(
                f"{files.name} needs a padding token, and the new tokenizer has none.",
                suggestions=[Suggestion("To add the special tokens that it lacks", {"tokenizer.template": "bert"})],
            )
        shift = changes["pad_token_id"] - text_config.pad_token_id
        changes["max_position_embeddings"] = text_config.max_position_embeddings + shift
    changes["vocab_size"] = len(rows)
    config_files = make_config_files(files, changes, old, new, only_adds)

    options = _choose_tokenizer_options(text_config, old, new, only_adds)
    tokenizer_files, tokenizer_notes = make_folder_files(replace(new, options=options, training=None), max_length)
    notes = [*tokenizer_notes, *notes, *row_notes]
    if not only_adds:
        notes.append("With a new tokenizer, the model needs further training before its contextual vectors are good.")
    return chain(config_files.items(), tokenizer_files.items(), checkpoint.rewrite(rows, shift)), notes


def _plan_rows(old: Bundle, new: Bundle, spare_rows: int) -> tuple[list[list[int]], list[str]]:
    """List, for each row of the new matrix, the old rows whose mean it starts as. Add notes that count them."""
    finder = RowSources(old, new)
    ids = new.tokenizer.get_vocab()
    sources = {}
    known = 0
    for entry, number in ids.items():
        row = finder.find_same_entry(entry)
        if row is None:
            sources[number] = finder.find_old_pieces(entry)
        else:
            sources[number] = [row]
            known += 1
    blank = sum(not found for found in sources.values())
    notes = [
        f"Known pieces, which keep their rows: {known:,}. "
        f"New ones, which start as the mean of their old pieces: {len(ids) - known - blank:,}."
    ]
    if blank:
        notes.append(f"New ones without old pieces, which start as the mean of all rows: {blank:,}.")
    count = max(count_ids(new.tokenizer), spare_rows)
    return [sources.get(number, [number] if number < spare_rows else []) for number in range(count)], notes


def _choose_tokenizer_options(text_config: Any, old: Bundle, new: Bundle, only_adds: bool) -> dict[str, Any]:
    """Take limits and inputs from the model: RoBERTa and DistilBERT take no type ids, whatever the tokenizer gives."""
    options = new.options | {"model_input_names": ["input_ids", "attention_mask"]} | old.options
    if getattr(text_config, "type_vocab_size", 0) > 1:
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    elif not only_adds:
        options["model_input_names"] = ["input_ids", "attention_mask"]
    if not only_adds and "chat_template" not in new.options:
        options.pop("chat_template", None)
    return options


def _refuse_token_modules(files: ModelFiles) -> None:
    """Refuse a checkpoint whose word vectors go through a sentence-transformers module, which would be left behind."""
    if files.token_modules:
        kind = files.token_modules[0].type.rpartition(".")[2]
        raise WordtableError(
            f"{files.name} puts each token through a {kind} module, which the adapted model would lack.\n"
            "Set model.name to a copy without modules.json. Then copy that file and the modules' folders to the result."
        )


def _refuse_rebuilt(files: ModelFiles, model_type: str) -> None:
    """Refuse a family for which transformers ignores the saved tokenizer's steps."""
    fixed = tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type)
    overruled = getattr(tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ())
    if model_type in overruled and fixed not in (None, "TokenizersBackend"):
        raise WordtableError(
            f"{files.name} cannot get a changed tokenizer. For every {model_type} model, transformers rebuilds the "
            f"saved tokenizer as a {fixed}, which would undo the changes.\nChoose a model of another family."
        )
