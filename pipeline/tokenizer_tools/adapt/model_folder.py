"""A model folder for another tokenizer: its weights, its configs and the tokenizer's files."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from transformers.models.auto import tokenization_auto

from ...checkpoint.config import load_config
from ...checkpoint.files import ModelFiles
from ...checkpoint.layout import LIBRARY_CONFIG
from ...errors import WordtableError
from ..bundle import Bundle, count_ids
from ..load.json_file import read_json
from ..save.folder import encode_json, make_folder_files
from .configs import drop_private, renumber_token_ids
from .row_sources import RowSources, find_by_role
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
    origins = RowSources(old, new)
    if count_ids(old.tokenizer) > checkpoint.rows:
        raise WordtableError(
            f"The tokenizer of {files.name} has {count_ids(old.tokenizer)} ids and its model only {checkpoint.rows} "
            "rows, so they do not belong together.\nPut the model's own tokenizer back, and name the other in "
            "tokenizer.path."
        )
    ids = new.tokenizer.get_vocab()
    known = {entry: row for entry in ids if (row := origins.find_same_entry(entry)) is not None}
    sources = {
        number: [known[entry]] if entry in known else origins.find_old_pieces(entry) for entry, number in ids.items()
    }
    grows = old.tokenizer.get_vocab().items() <= ids.items()
    spare = checkpoint.rows if grows else 0  # some models have more rows than entries, and those stay
    rows = [
        sources.get(number, [number] if number < spare else [])
        for number in range(max(count_ids(new.tokenizer), spare))
    ]

    def renumber(key: str, number: int) -> int | None:
        entry = old.tokenizer.id_to_token(number) if number >= 0 else None
        roles = [key.removesuffix("_id"), *(role for role, name in old.roles.items() if name == entry)]
        by_role = [find_by_role(new, role) for role in roles]
        return next((ids[name] for name in [*by_role, entry] if name in ids), None)

    text = config.get_text_config()
    changes: dict[str, Any] = {} if grows else renumber_token_ids(text.to_dict(), renumber)
    notes = []
    shift = 0
    if config.model_type in _FIXED_PADDING:
        entry = new.tokenizer.id_to_token(_FIXED_PADDING[config.model_type])
        if entry != new.roles.get("pad_token"):
            notes.append(f"{config.model_type} takes id 1 for padding when it numbers positions, and that is {entry}.")
    elif checkpoint.positions_follow_padding and not grows:
        if changes["pad_token_id"] is None:
            raise WordtableError(
                f"{files.name} needs a padding token, and the new tokenizer has none.\n"
                "Add one with stage=convert_tokenizer tokenizer.template=bert."
            )
        shift = changes["pad_token_id"] - text.pad_token_id
        changes["max_position_embeddings"] = text.max_position_embeddings + shift

    saved = drop_private(read_json(files.folder / "config.json"))
    saved.pop("tokenizer_class", None)
    saved.get("text_config", saved).update(changes | {"vocab_size": len(rows)})
    small = {"config.json": encode_json(saved)}
    if (path := files.folder / "generation_config.json").is_file():
        generation = drop_private(read_json(path))
        small[path.name] = encode_json(generation | ({} if grows else renumber_token_ids(generation, renumber)))
    if library := files.read_json(LIBRARY_CONFIG):  # for its default prompt
        small[LIBRARY_CONFIG] = encode_json(drop_private(library))
    if files.trust_remote_code:
        small |= {path.name: path.read_bytes() for path in sorted(files.folder.glob("*.py"))}

    # Limits and inputs are the model's: RoBERTa and DistilBERT take no type ids, whatever the tokenizer can give.
    options = new.options | {"model_input_names": ["input_ids", "attention_mask"]} | old.options
    if getattr(text, "type_vocab_size", 0) > 1:
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    elif not grows:
        options["model_input_names"] = ["input_ids", "attention_mask"]
    if not grows and "chat_template" not in new.options:
        options.pop("chat_template", None)
    tokenizer_files, said = make_folder_files(replace(new, options=options, training=None), max_length)

    blank = sum(not found for found in sources.values())
    notes.append(
        f"Known pieces, which keep their rows: {len(known):,}. "
        f"New ones, which start as the mean of their old pieces: {len(ids) - len(known) - blank:,}."
    )
    if blank:
        notes.append(f"New ones without old pieces, which start as the mean of all rows: {blank:,}.")
    if not grows:
        notes.append("With a new tokenizer, the model needs further training before its contextual vectors are good.")
    return chain(small.items(), tokenizer_files.items(), checkpoint.rewrite(rows, shift)), said + notes


def _refuse_token_modules(files: ModelFiles) -> None:
    """Refuse a checkpoint whose word vectors go through a sentence-transformers module, which would be left behind."""
    if files.token_modules:
        kind = files.token_modules[0].type.rpartition(".")[2]
        raise WordtableError(
            f"{files.name} puts each token through a {kind} module, which the adapted model would lack.\n"
            "Set model.name to a copy without modules.json. Then copy that file and the modules' folders to the result."
        )


def _refuse_rebuilt(files: ModelFiles, model_type: str) -> None:
    fixed = tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type)
    overruled = getattr(tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ())
    if model_type in overruled and fixed not in (None, "TokenizersBackend"):
        raise WordtableError(
            f"Beside a {model_type} model, transformers rebuilds any tokenizer as a {fixed}, which would undo the "
            f"change to {files.name}.\nChoose a model of another family."
        )
