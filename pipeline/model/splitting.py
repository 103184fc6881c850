"""The splitter of a model: its tokenizer, with the BOS and the prefix that the settings ask for."""

from typing import Any

from ..errors import WordtableError
from ..pieces.tokenizer import Splitter
from ..settings.schema import Settings


def make_splitter(tokenizer: Any, config: Any, settings: Settings, name: str) -> Splitter:
    """Make the splitter. A static run has no windows, and so neither a BOS nor a prefix."""
    wanted = settings.model
    if settings.static:
        return Splitter(tokenizer, None, special_tokens=wanted.special_tokens, bos=None)
    bos = tokenizer.bos_token_id if wanted.bos else None
    splitter = Splitter(tokenizer, wanted.prefix, special_tokens=wanted.special_tokens, bos=bos)
    if wanted.bos and bos is None and not splitter.starts_with_special:
        raise WordtableError(f"model.bos is set, and {name} has no BOS token. Use model.prefix instead.")
    return splitter
