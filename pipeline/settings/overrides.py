"""Quoting command-line overrides, so that Hydra reads text exactly as it was typed."""

import re

from ..errors import WordtableError
from .declare import explain_unknown_key, get_group
from .schema import KEYS
from .secrets import has_typed_credential

_OVERRIDE = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)
_SWEEP_FUNCTION = re.compile(r"(range|choice|glob|sort|shuffle)\(.*\)", re.DOTALL)
_QUOTED = "|".join(rf"{quote}(?:\\.|[^{quote}\\])*{quote}" for quote in "'\"")
# Hydra reads a simple name or path as the text that it is. Quotes would show in ${hydra:job.override_dirname}.
_PLAIN = re.compile(r"(?!(?:true|false|null|inf|nan)$)(?:\.*/|[a-z_])[\w./-]*", re.ASCII | re.IGNORECASE)
_ITEM = re.compile(rf"\s*({_QUOTED}|(?:\$\{{[^{{}}]*\}}|[^,])+?)\s*(?:,|$)", re.DOTALL)
_SWEEP_TOKEN = re.compile(rf"(?:^|(?<=[,\[]))(?:{_QUOTED})|\\.|.", re.DOTALL)
_GROUPS = {key.section for key in KEYS.values()}


def quote_overrides(arguments: list[str]) -> list[str]:
    """Quote the values of keys that take text.

    Left alone, Hydra reads `007` as 7, trims the space from `passage: `, rejects `notes [1].txt` or `café`, and takes
    the `${` of a pattern for an interpolation.
    """
    is_sweep = "-m" in arguments or "--multirun" in arguments
    return [_quote_override(argument, is_sweep) for argument in arguments]


def _quote_override(argument: str, is_sweep: bool) -> str:
    match = _OVERRIDE.fullmatch(argument)
    if not match:
        return argument
    plus, key, value = match.groups()
    if key == "model" and not value.startswith("{"):
        plus = ""  # the group is among the defaults, so Hydra would refuse to add it
    if is_sweep and has_typed_credential(key, value):
        raise WordtableError(
            f"{key} may hold a credential, and Hydra stores a sweep's overrides in the sweep folder.\n"
            "Put it in the environment instead, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3."
        )
    if key.startswith(("vars.", "corpus.splits.")):  # any name may follow
        plus = "++"
    if key.startswith("vars.") and not value.isascii() and not is_sweep:
        return f"{plus}{key}={_quote_value('output.dir', value, True)}"
    if key == "corpus.splits" and value.startswith("{") and not is_sweep:
        return f"{plus}{key}={_quote_mapping(key, value)}"
    if key.startswith("corpus.splits."):
        return f"{plus}{key}={value if is_sweep else _quote_value('corpus.splits', value, True)}"
    if key not in KEYS and "." in key and get_group(key) in _GROUPS and "_options." not in key:
        raise explain_unknown_key(key, KEYS)
    types = KEYS[key].types if key in KEYS else ()
    takes_list = tuple[str, ...] in types
    if (takes_list or str in types) and not (is_sweep and _SWEEP_FUNCTION.fullmatch(value)):
        choices = _split_sweep(key, value) if is_sweep else [value]
        value = ",".join(_quote_value(key, choice, takes_list) for choice in choices)
    return f"{plus}{key}={value}"


def _split_sweep(key: str, value: str) -> list[str]:
    """Split a value at the commas outside brackets and quotes. Spaces are trimmed, except in model.prefix."""
    choices = [""]
    depth = 0
    for token in _SWEEP_TOKEN.findall(value):
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth = max(depth - 1, 0)
        if token == "," and not depth:
            choices.append("")
        else:
            choices[-1] += token
    if len(choices) == 1 or not all(choices):  # a comma at an end is part of the text
        return [value]
    return [
        choice if key == "model.prefix" and not _is_quoted(choice.strip()) else choice.strip() for choice in choices
    ]


def _quote_mapping(key: str, value: str) -> str:
    """Quote the paths in `{name:path,name:[path,path]}`."""
    items = [item.partition(":") for item in _split_sweep(key, value[1:].removesuffix("}"))]
    return "{" + ",".join(f"{name}:{_quote_value(key, paths.strip(), True)}" for name, _, paths in items) + "}"


def _quote_value(key: str, value: str, takes_list: bool) -> str:
    if not (KEYS[key].is_location or KEYS[key].is_interpolated):
        # In OmegaConf's grammar a backslash is special only before an interpolation.
        value = re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", value)
    if takes_list and value.startswith("[") and value.endswith("]"):
        items = _ITEM.findall(value[1:-1].strip())
        return "[" + ",".join(item if _is_quoted(item) else _quote(item) for item in items) + "]"
    if not KEYS[key].is_nullable and value in ("null", "''", '""'):
        return _quote(value)
    return value if value == "null" or _is_quoted(value) else _quote(value)


def _is_quoted(text: str) -> bool:
    return bool(re.fullmatch(_QUOTED, text, re.DOTALL))


def _quote(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    # In Hydra's grammar a backslash is special only before a quote, the closing one included.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + (r"\'" if match[2] else ""), text) + "'"
