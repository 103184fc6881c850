"""Keeping credentials out of everything that is printed or stored.

They can be in three places: a URL in a key that names a location, storage options, and some of the tokenizer's options.
Any other value is the user's text, and is left as it is.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from .declare import get_group, list_texts
from .schema import KEYS, Settings

TOKENIZER_OPTIONS = "model.tokenizer_options"

# A password may hold a slash, as S3's secrets do, or an @. It runs to the @ before the host.
USER_IN_URL = re.compile(r"(?<=://)(?P<user>[^\s/:@]+)(?::(?P<password>(?:(?!://)[^\s@])*(?:@[^\s@/]*)*))?@")
# In a URL that is not HTTP, a ? is usually a wildcard, so only ?name=value counts as a query there.
_QUERY = re.compile(r"(?P<address>https?://[^\s?]+|://[^\s?]+(?=\?[\w-]+=))\?(?P<query>[^\s'\"]+)")
_SECRET_NAME = re.compile("key|secret|token|password|credential|connection_string", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(rf"(?:{_SECRET_NAME.pattern}|sig|auth)[\w-]*=", re.IGNORECASE)
# Most options with "token" in their name, such as add_bos_token, are about the vocabulary.
_SECRET_OPTION = re.compile(r"(use_auth_|auth_|hf_|access_|api_)?token|api_?key|proxies|.*(secret|password).*")
_TYPED_VALUE = re.compile(r"[^\s{}:,'\"]++(?!\s*:)")  # in {name: value}, a word that no colon follows
_TYPED_OPTION = re.compile(r"""(\w+)['"]?\s*[:=]\s*['"]?([^\s{},'"]+)""")
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_SHORTEST = 6  # blanking a shorter secret would garble ordinary words


def redact(location: str) -> str:
    """Remove the user, the password and the query from a URL."""
    return _QUERY.sub(r"\g<address>", USER_IN_URL.sub("", location))


def redact_message(text: str) -> str:
    """Remove credentials from the URLs in a message. A query without one is kept, since it may be a pattern."""

    def drop_signed_query(match: re.Match[str]) -> str:
        return match["address"] if _SECRET_PARAMETER.search(match["query"]) else match[0]

    return _QUERY.sub(drop_signed_query, USER_IN_URL.sub("", text))


def strip_value(key: str, value: Any, clean: Callable[[str], str] = redact) -> Any:
    """Return the value of one key as a plain value without credentials. `clean` is applied to each location in it."""
    if isinstance(value, tuple | list):
        return [strip_value(key, item, clean) for item in value]
    if key == TOKENIZER_OPTIONS and value is not None:
        return {name: option for name, option in value.items() if not _SECRET_OPTION.fullmatch(name)} or None
    if _is_location(key) and isinstance(value, dict):
        return {name: strip_value(key, item, clean) for name, item in value.items()}
    return clean(value) if _is_location(key) and isinstance(value, str) else value


def strip_credentials(settings: Settings) -> dict[str, Any]:
    """Return the settings as nested plain values that are safe to store."""
    values = asdict(settings)
    for group, section in values.items():
        if isinstance(section, dict):
            section.pop("storage_options", None)
            values[group] = {name: strip_value(f"{group}.{name}", value) for name, value in section.items()}
        else:
            values[group] = strip_value(group, section)
    return values


def find_secrets(settings: Settings) -> list[str]:
    """List the credentials in the settings and the environment, to be blanked if a library repeats them."""
    found = [os.environ.get(name, "") for name in _VARIABLES]
    for key, text in list_texts(asdict(settings)):
        if _is_secret_option(key) or ("storage_options" in key and "://" not in text):
            found.append(text)
        elif _may_hold_url(key):
            parts = [part for match in USER_IN_URL.finditer(text) for part in match.groups() if part]
            parts += [match["query"] for match in _QUERY.finditer(text)]
            found += [*parts, *map(unquote, parts)]
    return [secret for secret in found if len(secret) >= _SHORTEST]


def find_typed_secrets(arguments: list[str]) -> list[str]:
    """List the credentials on a command line, to be blanked if it does not parse and the error quotes it."""
    found = []
    for argument in arguments:
        key, _, value = argument.partition("=")
        if "storage_options" in key:
            found += [value, *_TYPED_VALUE.findall(value)]
        elif "tokenizer_options" in key:
            found += _find_typed_options(argument)
    return [secret for secret in found if len(secret) >= _SHORTEST and "//" not in secret]


def has_typed_credential(key: str, value: str) -> bool:
    """Tell whether an override, as it was typed, may hold a credential."""
    if ".storage_options" in key:
        return True
    if key.startswith(TOKENIZER_OPTIONS):
        return any("${" not in secret and secret != "$" for secret in _find_typed_options(f"{key}={value}"))
    return _may_hold_url(key) and redact(value) != value


def find_credential_keys(values: Any) -> Iterator[str]:
    """Yield the keys of an unresolved config that hold a literal credential, not an interpolation."""
    for key, text in list_texts(values):
        _, _, storage_option = key.partition("storage_options")
        is_secret = _is_secret_option(key) or _SECRET_NAME.search(storage_option)
        if "${" not in text and (is_secret or (_may_hold_url(key) and redact(text) != text)):
            yield key


def _is_location(key: str) -> bool:
    return key in KEYS and KEYS[key].is_location


def _may_hold_url(key: str) -> bool:
    return _is_location(key) or key.startswith("corpus.splits.") or "storage_options" in key


def _is_secret_option(key: str) -> bool:
    prefix = f"{TOKENIZER_OPTIONS}."
    return key.startswith(prefix) and bool(_SECRET_OPTION.fullmatch(get_group(key.removeprefix(prefix))))


def _find_typed_options(argument: str) -> list[str]:
    return [value for name, value in _TYPED_OPTION.findall(argument) if _SECRET_OPTION.fullmatch(name)]
