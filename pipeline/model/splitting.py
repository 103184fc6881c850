"""The splitter of a model: its tokenizer, with the BOS and the prefix that the settings ask for."""

from typing import Any

from ..checkpoint.tokenizer import stop_sampling
from ..checkpoint.vocabulary import is_fast, list_added_tokens
from ..errors import Suggestion, WordtableError
from ..pieces.fast_tokenizer import FastSplitter
from ..pieces.slow_tokenizer import SlowSplitter
from ..pieces.splitter import Splitter
from ..settings.schema import Settings


def make_splitter(tokenizer: Any, config: Any, settings: Settings, name: str) -> Splitter:
    """Make the splitter. A static run has no windows, and so neither a BOS nor a prefix."""
    wanted = settings.model
    if is_fast(tokenizer):
        stop_sampling(tokenizer.backend_tokenizer)  # it may be a caller's own
    kind = FastSplitter if is_fast(tokenizer) else SlowSplitter
    splitter: Splitter = kind(
        tokenizer, None if settings.static else wanted.prefix, special_tokens=wanted.special_tokens
    )
    if settings.static or not wanted.bos:
        return splitter
    bos = tokenizer.bos_token_id
    if bos is None and not splitter.starts_with_special:
        bos = _find_bos_stand_in(tokenizer, config, name)
    if bos is not None and splitter.head[:1] != [bos]:
        splitter.head.insert(0, bos)
    return splitter


def _find_bos_stand_in(tokenizer: Any, config: Any, name: str) -> int:
    """Find the BOS of a tokenizer that names none: the config's, else the token that ends the model's documents.

    A config may hold its class's default id, which in this vocabulary is an ordinary piece or none at all.
    """
    text = config.get_text_config()
    ends = getattr(text, "eos_token_id", None)
    ends = ends if isinstance(ends, list) else [ends]
    special = {*tokenizer.all_special_ids, *list_added_tokens(tokenizer)}
    special -= {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    for number in (getattr(text, "bos_token_id", None), tokenizer.eos_token_id, *ends):
        if number is not None and number in special:
            return int(number)
    raise WordtableError(
        f"{name} has no BOS token, and none that ends a document. In a causal model the first word of a window then "
        "gets nearly the same vector whatever it is.",
        suggestions=[Suggestion("To start each window with text", {"model.bos": False, "model.prefix": "Text: "})],
    )
