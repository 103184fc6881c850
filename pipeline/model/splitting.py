"""The splitter of a model: its tokenizer, with the BOS, the prefix and the chat template that the settings ask for."""

from copy import deepcopy
from typing import Any

from ..checkpoint.tokenizer import stop_sampling
from ..checkpoint.vocabulary import is_fast, list_added_tokens, list_special_tokens
from ..errors import Suggestion, WordtableError
from ..pieces.fast_tokenizer import FastSplitter
from ..pieces.framed import Frame, FramedSplitter
from ..pieces.slow_tokenizer import SlowSplitter
from ..pieces.splitter import Splitter
from ..settings.schema import Settings

# The usual names of the tokens that stand between two documents in pretraining, and of some that mark a chat's turns.
DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
_SEPARATORS = ("<|begin_of_text|>", "<s>", "<bos>", *DOCUMENT_ENDS)
_TURN_MARKERS = ("<|im_start|>", "<|im_end|>", "<|eot_id|>", "<start_of_turn>", "<end_of_turn>")


def make_splitter(tokenizer: Any, settings: Settings, chat_template: Frame | None = None) -> Splitter:
    """Wrap the tokenizer in a `Splitter`. Add model.prefix, except for static vectors or with a chat template."""
    wanted = settings.model
    if is_fast(tokenizer):
        stop_sampling(tokenizer.backend_tokenizer)  # it may be a caller's own
    kind = FastSplitter if is_fast(tokenizer) else SlowSplitter
    prefix = None if settings.static else wanted.prefix
    # Only for whole texts is the prefix tokenized together with the text. Otherwise it could merge with the first word.
    joins_prefix = settings.unit == "text" and not settings.documents.in_context and not wanted.is_legacy
    frame = chat_template or (Frame(prefix) if prefix and joins_prefix else None)
    if not frame:
        return kind(tokenizer, prefix, special_tokens=wanted.special_tokens)

    special = [] if wanted.special_tokens else list_special_tokens(tokenizer)
    has_special = any(token in frame.before or token in frame.after for token in special)
    reader = kind(deepcopy(tokenizer), special_tokens=True) if has_special else None
    plain = kind(tokenizer, special_tokens=wanted.special_tokens)
    if chat_template:  # the template already has all special tokens
        plain.head, plain.tail, plain.starts_with_special = [], [], False
    return FramedSplitter(plain, frame, reader, special if reader else ())


def add_bos(splitter: Splitter, tokenizer: Any, config: Any, settings: Settings, name: str) -> int | None:
    """Add a BOS token before each window, if the settings ask for one and it is missing. Return its id if added."""
    if settings.static or not settings.model.bos:
        return None
    bos = tokenizer.bos_token_id
    if not splitter.starts_with_special:
        markers = set() if settings.model.is_legacy else _list_turn_markers(tokenizer)
        if bos is None or bos in markers:
            bos = _find_bos_stand_in(tokenizer, config, markers, name)
    if bos is None or splitter.head[:1] == [bos]:
        return None
    splitter.head.insert(0, bos)
    return int(bos)


def _list_turn_markers(tokenizer: Any) -> set[int]:
    """List the tokens that open or close each turn of a chat. An instruct model often names these as BOS and EOS."""
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    try:
        chat = tokenizer.apply_chat_template(messages, tokenize=False)
    except Exception:  # there is no template, or it wants other messages
        chat = ""
    tokens = {number: token.content for number, token in list_added_tokens(tokenizer).items()}
    return {
        number
        for number, token in tokens.items()
        if token in _TURN_MARKERS or (token.strip() and chat.count(token) > 1 and token not in _SEPARATORS)
    }


def _find_bos_stand_in(tokenizer: Any, config: Any, markers: set[int], name: str) -> int:
    """Find a substitute BOS token: the config's, or else the token that ends a document.

    A config may hold its class's default id, which in this vocabulary is an ordinary token or does not exist.
    """
    text = config.get_text_config()
    ends = getattr(text, "eos_token_id", None)
    ends = ends if isinstance(ends, list) else [ends]
    added = list_added_tokens(tokenizer)
    special = {*tokenizer.all_special_ids, *added} - ({tokenizer.unk_token_id} - {tokenizer.eos_token_id})
    stated = (getattr(text, "bos_token_id", None), tokenizer.eos_token_id, *ends)
    found = [number for number in stated if number in special - markers]
    if markers:  # an instruct model names turn markers as BOS and EOS, so look for a separator by its text
        found += [number for separator in _SEPARATORS for number, token in added.items() if token.content == separator]
    if found:
        return int(found[0])
    raise WordtableError(
        f"{name} has no token that starts or ends a document. Without one, a causal model gives every word at the "
        "start of a window nearly the same vector.",
        suggestions=[Suggestion("To start each window with text", {"model.bos": False, "model.prefix": "Text: "})],
    )
