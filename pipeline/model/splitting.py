"""The splitter of a model: its tokenizer, with the BOS and the prefix that the settings ask for."""

from typing import Any

from ..checkpoint.tokenizer import stop_sampling
from ..errors import WordtableError
from ..pieces.tokenizer import Splitter
from ..settings.schema import Settings


def make_splitter(tokenizer: Any, config: Any, settings: Settings, name: str) -> Splitter:
    """Make the splitter. A static run has no windows, and so neither a BOS nor a prefix."""
    wanted = settings.model
    stop_sampling(tokenizer.backend_tokenizer)  # it may be a caller's own
    if settings.static:
        return Splitter(tokenizer, None, special_tokens=wanted.special_tokens)
    splitter = Splitter(tokenizer, wanted.prefix, special_tokens=wanted.special_tokens)
    if not wanted.bos:
        return splitter
    if tokenizer.bos_token_id is not None:
        splitter.start_with(tokenizer.bos_token_id)
    elif not splitter.starts_with_special:
        splitter.start_with(_find_bos_stand_in(tokenizer, config, name))
    return splitter


def _find_bos_stand_in(tokenizer: Any, config: Any, name: str) -> int:
    """Find the BOS of a tokenizer that names none: the config's, else the token that ends the model's documents.

    A config may hold its class's default id, which in this vocabulary is an ordinary piece or none at all.
    """
    text = config.get_text_config()
    ends = getattr(text, "eos_token_id", None)
    ends = ends if isinstance(ends, list) else [ends]
    special = {*tokenizer.all_special_ids, *tokenizer.backend_tokenizer.get_added_tokens_decoder()}
    special -= {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    for number in (getattr(text, "bos_token_id", None), tokenizer.eos_token_id, *ends):
        if number is not None and number in special:
            return int(number)
    raise WordtableError(
        f"{name} has no BOS token, and none that ends a document. In a causal model the first word of a window then "
        "gets nearly the same vector whatever it is.\n"
        "Set model.bos=false, and put some text before each window, as in 'model.prefix=\"Text: \"'."
    )
