"""Makes Hydra's override grammar take text as it was typed."""

import re

from ..errors import WordtableError
from .declare import alternatives, declared_keys, unknown_key
from .schema import Settings
from .secrets import redact

_OVERRIDE = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)
_SWEEP = re.compile(r".*,.*[^,]|(range|choice|glob|sort|shuffle)\(.*\)", re.DOTALL)
_ITEM = re.compile(r"""\s*('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^,]+?)\s*(?:,|$)""")


def quote_overrides(arguments: list[str]) -> list[str]:
    """Quote the values of keys that take text.

    Left alone, Hydra reads `007` as 7, trims the space from `passage: ` and rejects `notes [1].txt` or `café`.
    """
    sweep = "-m" in arguments or "--multirun" in arguments
    kinds = {key: alternatives(declared.type) for key, declared in declared_keys(Settings)}
    groups = {key.partition(".")[0] for key in kinds}
    typed = []
    for argument in arguments:
        if match := _OVERRIDE.fullmatch(argument):
            plus, key, value = match.groups()
            plus = "" if key == "model" and not value.startswith("{") else plus  # the group is among the defaults
            if sweep and (redact(value) != value or ".storage_options" in key):
                raise WordtableError(
                    f"{key} may hold a credential, and Hydra stores a sweep's overrides in the sweep folder.\n"
                    "Put it in the environment instead, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3."
                )
            if key not in kinds and "_options." not in key and key.partition(".")[0] in groups and "." in key:
                raise unknown_key(key, Settings)
            if not (sweep and _SWEEP.fullmatch(value)):
                argument = f"{plus}{key}={_value(key, value, kinds.get(key, ()))}"
        typed.append(argument)
    return typed


def _value(key: str, value: str, kinds: tuple[object, ...]) -> str:
    takes_list = tuple[str, ...] in kinds
    if takes_list and value.startswith("[") and value.endswith("]"):
        return "[" + ",".join(_quote(item) for item in _ITEM.findall(value[1:-1].strip())) + "]"
    if (takes_list or str in kinds) and (value != "null" or key in ("neighbors.word", "neighbors.text")):
        return _quote(value)
    return value


def _quote(text: str) -> str:
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        return text
    # In Hydra's grammar a backslash is special only before a quote, the closing one included.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + (r"\'" if match[2] else ""), text) + "'"
