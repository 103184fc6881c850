"""Loading a model's config, and reading from it what kind of model it is."""

import contextlib
from collections.abc import Iterator
from typing import Any

import transformers

from ..errors import Suggestion, WordtableError, cause
from .files import ModelFiles

TRUST_CODE = Suggestion("If you have read the code and trust it", {"model.trust_remote_code": True})
_ADVICE = "model.name must be a text model that transformers can load, with its config, tokenizer and weights."
_BIDIRECTIONAL_WITH_CAUSAL_HEAD = ("bert-generation", "cpmant", "xlnet")


class LoadError(WordtableError):
    """transformers cannot load a part of a checkpoint. Its one argument states the problem without the advice."""

    def describe(self, quotes_corpus: bool = True) -> str:
        return f"{self.args[0]}\n{_ADVICE}"


@contextlib.contextmanager
def loading(files: ModelFiles, part: str) -> Iterator[dict[str, Any]]:
    """Keep transformers quiet, and turn its failures into WordtableError. Yield the options for `from_pretrained`."""
    logs = transformers.logging
    verbosity = logs.get_verbosity()
    bars = logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield {"trust_remote_code": files.trust_remote_code}
    except (WordtableError, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):  # transformers raises a plain ValueError, so only its text tells
            problem = f"{files.name} needs its own Python code, which wordtable does not run without your permission."
            raise WordtableError(problem, suggestions=[TRUST_CODE]) from None
        raise LoadError(f"The {part} of {files.name} cannot be loaded: {cause(error)}.") from None
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()


def load_config(files: ModelFiles) -> Any:
    with loading(files, "config") as options:
        return transformers.AutoConfig.from_pretrained((files.base or files).folder, **options)


def is_causal(config: Any, *, own_code: bool = False) -> bool:
    """Tell whether the config shows a model that reads from left to right only. model/probe.py tests that later."""
    from transformers.models.auto import modeling_auto

    text = config.get_text_config()
    if getattr(config, "is_encoder_decoder", False) or not getattr(text, "is_causal", True):
        return False
    if getattr(text, "use_bidirectional_attention", None) in (True, "all"):
        return False
    own_classes = (getattr(config, "auto_map", None) or {}) if own_code else {}
    if "AutoModel" in own_classes:  # such code often turns a decoder into an encoder, and the config does not show it
        return False
    if "AutoModelForCausalLM" in own_classes:
        return True
    kind = text.model_type
    if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind in _BIDIRECTIONAL_WITH_CAUSAL_HEAD:
        return bool(getattr(text, "is_decoder", False) or getattr(text, "causal", False))
    return not {kind, config.model_type}.isdisjoint(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def is_masked_model(config: Any) -> bool:
    """Tell whether transformers has a masked language model for this config, and it reads in both directions."""
    has_class = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return has_class and not (getattr(config, "is_encoder_decoder", False) or is_causal(config))
