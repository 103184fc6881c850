"""A model's config and tokenizer, which are available without its weights, and the loading of those weights."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..arrays import Ints
from ..checkpoint.adapter import count_replicated_layers
from ..checkpoint.config import load_config
from ..checkpoint.defaults import require_stated_trust
from ..checkpoint.files import ModelFiles, reads_token_modules
from ..checkpoint.library_settings import Task, read_longest_input, refuse_unapplied_settings
from ..checkpoint.token_modules import build_token_modules, find_output_width, load_token_modules
from ..checkpoint.tokenizer import load_tokenizer, require_vocabulary
from ..checkpoint.unmerged import has_adapter_layers
from ..checkpoint.vocabulary import count_entries, list_added_tokens
from ..checkpoint.weights import (
    Weights,
    borrow_weights,
    build_skeleton,
    count_usable_positions,
    find_stored_dtype,
    load_weights,
    report_skipped,
)
from ..errors import Suggestion, WordtableError
from ..pieces.windows import WindowShape, shape_windows
from ..readouts.classifier import require_classifier
from ..readouts.interface import ClassifierKind, Layers, Needs, Readout
from ..readouts.kinds import list_readouts
from ..settings.schema import Settings
from .chat_template import find_chat_template
from .checks import choose_layers, trace_widths
from .reference import find_input_matrix
from .splitting import DOCUMENT_ENDS, add_bos, make_splitter
from .token_types import read_token_types, supply_token_types

# The special handling that some checkpoints need. A table records the keys, so that an update can tell whether its
# rows were made without one. The values are for messages.
MEASURES = {
    "token_types": "giving it its token types",
    "unmerged_adapter": "keeping its adapter apart from the weights",
}
HASHING_MODELS = ("canine",)  # they hash each character, and have no matrix with a row for it


class ModelSource:
    """Wraps a checkpoint's files, or a model and a tokenizer that the caller has already loaded."""

    def __init__(
        self, model: ModelFiles | torch.nn.Module, settings: Settings, tokenizer: Any = None, task: Task = "document"
    ) -> None:
        """`task` says whether whole texts are embedded as documents or as queries."""
        wanted = settings.model
        self._task = task if settings.unit == "text" else None
        self._is_legacy = wanted.is_legacy
        self.files = model if isinstance(model, ModelFiles) else None
        self._borrowed = None if self.files else model
        self._special_tokens = wanted.special_tokens
        self._reported = False
        if isinstance(model, ModelFiles):
            require_stated_trust(model, wanted)
            self.name = model.name
            self.config = load_config(model)
            if not wanted.is_legacy:
                wants_output = reads_token_modules(wanted) and not settings.static
                refuse_unapplied_settings(model, self._task, self.layers.depth, wants_output)
        else:
            self.name = type(model).__name__
            self.config = model.config
        if tokenizer is None:
            assert isinstance(model, ModelFiles)
            self.tokenizer = load_tokenizer(model, wanted.tokenizer_options)
        else:
            require_vocabulary(tokenizer, type(tokenizer).__name__)
            self.tokenizer = deepcopy(tokenizer)
        self._token_types = read_token_types(self.tokenizer)  # before the splitter removes the template
        # The keys of `MEASURES` that this checkpoint needs. Loading the weights may add one.
        self.measures = {"token_types"} if self._token_types else set()
        template = None
        if not (wanted.is_legacy or settings.static):
            template = find_chat_template(self.files, self.tokenizer, wanted.prefix, self._task, self.name)
        # The library pools a prompt that lies in a chat template, whatever the pooling's include_prompt says.
        self.prompt_tokens = 0 if template else _count_prompt_tokens(self.tokenizer, wanted.prefix)
        self.splitter = make_splitter(self.tokenizer, settings, template)
        self.added_bos = add_bos(self.splitter, self.tokenizer, self.config, settings, self.name)

    @cached_property
    def layers(self) -> Layers:
        config = self.config.get_text_config()
        depth = count_replicated_layers(self.files) if self.files else None
        names = getattr(self.config, "id2label", None) or {}
        labels = tuple(str(names[number]) for number in sorted(names))
        is_single = getattr(self.config, "problem_type", None) in (None, "single_label_classification")
        depth = depth or getattr(config, "num_hidden_layers", 0)
        return Layers(depth, getattr(config, "hidden_size", 0), labels, is_single and len(labels) > 1)

    @property
    def architectures(self) -> list[str]:
        """Name the classes that a checkpoint was saved from, or those of a loaded model, whose config may be older."""
        if self.files:
            return list(self.config.architectures or ())
        return [one.__name__ for one in type(self._borrowed).__mro__]

    def require_classifier(self, kind: ClassifierKind) -> None:
        is_loaded_with_adapter = isinstance(self._borrowed, torch.nn.Module) and has_adapter_layers(self._borrowed)
        if is_loaded_with_adapter or (self.files and self.files.adapters):
            raise WordtableError(
                f"output.predictions does not read a classifier from an adapter, and {self.name} has one.\n"
                "Merge it with peft's merge_and_unload(), and use the model that this gives."
            )
        require_classifier(kind, self.architectures, self.config, self.name)

    def load(self, dtype: torch.dtype | None, needs: Needs | None = None, **placing: Any) -> Weights:
        """Load the weights on the host, by default in the type that they are stored in, with the head in `needs`."""
        needs = needs or Needs()
        if self.files:
            dtype = dtype or find_stored_dtype(self.files.base or self.files, self.config)
            weights = load_weights(
                self.files, self.config, dtype, head_for=needs.head_for, classifier=needs.classifier, **placing
            )
        else:
            weights = borrow_weights(self._borrowed)
        self._check_fit(weights.text)
        if weights.has_tied_adapter:
            self.measures.add("unmerged_adapter")
        supply_token_types(weights.text, self._token_types)
        if not self._reported:
            report_skipped(weights, self.name)
            self._reported = True
        return weights

    def check_readouts(self, readouts: Sequence[Readout], settings: Settings) -> Needs:
        """Refuse readouts that the model's config rules out. Return the combined `Needs` of all the readouts."""
        if settings.static and self.config.model_type in HASHING_MODELS:
            running = Suggestion("To run the model on each word", {"model.static": False})
            raise WordtableError(f"{self.name} has no input embedding matrix to read.", suggestions=[running])
        for readout in readouts:
            readout.check_model(settings, self.config, self.name)
        needs = Needs.join(readout.needs for readout in readouts)
        if needs.classifier:
            self.require_classifier(needs.classifier)
        return needs

    def check_settings(self, settings: Settings) -> None:
        """Refuse settings that the model's config or tokenizer does not support, without loading any weights."""
        readouts = list_readouts(settings, self.layers)
        needs = self.check_readouts(readouts, settings)
        for readout in readouts:
            readout.equip(self, settings, None)
        if not self.files:
            return
        modules = build_token_modules(self.files) if self._has_token_modules(settings) else None
        skeleton = build_skeleton(self.files, self.config, head_for=needs.head_for)
        if skeleton is None:
            return
        if not self.files.adapters:  # an adapter may add tokens
            self._check_fit(skeleton)
        if settings.static:
            return
        self.shape_windows(settings, skeleton)
        if widths := trace_widths(skeleton):
            choose_layers(settings.model, widths, self.name)
            if modules:
                find_output_width(modules, widths[-1], self.name)

    def load_token_modules(self, settings: Settings) -> torch.nn.Sequential | None:
        """Load what sentence-transformers applies to each token, if the settings ask for the checkpoint's output."""
        if self.files and self._has_token_modules(settings):
            return load_token_modules(self.files)
        return None

    def shape_windows(self, settings: Settings, text: Any) -> WindowShape:
        """Return the `WindowShape` for the window.* settings, within the position limit of the text model `text`."""
        return self.fit_windows(settings, count_usable_positions(text))

    def fit_windows(self, settings: Settings, limit: int) -> WindowShape:
        """Return the `WindowShape` for the window.* settings, given that the model takes at most `limit` tokens."""
        frame = len(self.splitter.head) + len(self.splitter.tail)
        window = settings.window
        if settings.unit == "text" and not settings.documents.in_context:
            size = window.size or min(read_longest_input(self.files, self.tokenizer, self._task), limit)
            window = replace(window, size=size, overlap=window.overlap or 0)
        return shape_windows(window, limit, frame, False, self.name)

    def guess_width(self, settings: Settings) -> int:
        """Estimate the dimension of a word's vector from the config alone. The loaded model may turn out to differ."""
        width = self._guess_state_width(settings)
        for readout in list_readouts(settings):
            width = readout.find_dim(readout.equip(self, settings, None), width)
        return width

    def _guess_state_width(self, settings: Settings) -> int:
        config = self.config.get_text_config()
        model = settings.model
        if self.files and self._has_token_modules(settings):
            return find_output_width(build_token_modules(self.files), config.hidden_size, self.name)
        if settings.static or model.combine != "concat":
            return int(config.hidden_size)
        return int(config.hidden_size * len(model.list_layers(self.layers.depth)))

    def list_text_ends(self) -> list[int]:
        """List the ids of the special tokens that mark the end of a text, such as EOS and SEP."""
        stated = getattr(self.config.get_text_config(), "eos_token_id", None)
        ends = [
            self.tokenizer.eos_token_id,
            self.tokenizer.sep_token_id,
            *(stated if isinstance(stated, list) else [stated]),
        ]
        added = list_added_tokens(self.tokenizer)
        if not self._is_legacy:  # the EOS of an instruct model ends only a turn of a chat
            ends += [
                number for number, token in added.items() if number == self.added_bos and token.content in DOCUMENT_ENDS
            ]
        return [end for end in ends if end in {*self.tokenizer.all_special_ids, *added}]

    def list_weight_files(self) -> list[Path]:
        return (self.files.base or self.files).weights() if self.files else []

    @cached_property
    def ordinary_ids(self) -> Ints:
        """List the ids of the vocabulary that are neither special nor added tokens."""
        ids = np.arange(count_entries(self.tokenizer))
        return np.setdiff1d(ids, [*self.tokenizer.all_special_ids, *list_added_tokens(self.tokenizer)], True)

    def _has_token_modules(self, settings: Settings) -> bool:
        listed = self.files.token_modules if self.files else ()
        return bool(listed) and reads_token_modules(settings.model) and not settings.static

    def _check_fit(self, model: Any) -> None:
        if self.config.model_type in HASHING_MODELS:
            return
        rows = len(find_input_matrix(model))
        if not rows or getattr(model, "main_input_name", "input_ids") in ("input_features", "input_values"):
            raise WordtableError(f"{self.name} is a {self.config.model_type} model, which does not read text.")
        added = list_added_tokens(self.tokenizer)
        reachable = [number for number, token in added.items() if self._special_tokens or not token.special]
        needed = max([count_entries(self.tokenizer) - 1, *reachable, *self.splitter.head, *self.splitter.tail]) + 1
        if needed > rows:
            raise WordtableError(
                f"The tokenizer of {self.name} has {needed:,} entries, and its model only {rows:,}.\n"
                "They do not belong together. stage=adapt_model fits a model to a tokenizer."
            )


def _count_prompt_tokens(tokenizer: Any, prefix: str | None) -> int:
    """Count the tokens that sentence-transformers treats as the prompt. The tokenizer must still have its template."""
    ids = tokenizer.encode(prefix) if prefix else []
    return len(ids) - (bool(ids) and ids[-1] in tokenizer.all_special_ids)
