"""Keeps credentials out of everything that is printed or stored."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from .schema import Settings

# A password may hold a slash, as S3's secrets do, or an @. It runs to the @ before the host.
USER_IN_URL = re.compile(r"(?<=://)(?P<user>[^\s/:@]+)(?::(?P<password>(?:(?!://)[^\s@])*(?:@[^\s@/]*)*))?@")
# Outside the web a ? is usually a glob's, so there only name=value counts as a query.
_QUERY = re.compile(r"(https?://[^\s?]+|://[^\s?]+(?=\?[\w-]+=))\?[^\s'\"]+")
_SECRET_NAME = re.compile("key|secret|token|password|credential|connection_string", re.IGNORECASE)
_TYPED_VALUE = re.compile(r"[^\s{}:,'\"]++(?!\s*:)")  # in {name: value}, a word that no colon follows
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_SHORTEST = 6  # blanking a shorter secret would garble ordinary words


def redact(text: str) -> str:
    return _QUERY.sub(r"\1", USER_IN_URL.sub("", text))


def strip_credentials(settings: Settings) -> dict[str, Any]:
    """Return the settings as nested plain values that are safe to store."""
    return _clean(asdict(settings))


def find_secrets(settings: Settings) -> list[str]:
    """List the credentials in the settings and the environment, to be blanked if a library repeats them."""
    options = [section.storage_options for section in (settings.corpus, settings.output, settings.table)]
    found = [text for text in _texts(options) if "://" not in text]
    found += [os.environ.get(name, "") for name in _VARIABLES]
    for text in _texts(asdict(settings)):
        for match in USER_IN_URL.finditer(text):
            found += [form for part in match.groups() if part for form in (part, unquote(part))]
    return [secret for secret in found if len(secret) >= _SHORTEST]


def find_typed_secrets(arguments: list[str]) -> list[str]:
    """List the credentials on a command line, to be blanked if it does not parse and the error quotes it."""
    typed = [argument.partition("=") for argument in arguments]
    values = [value for key, _, value in typed if "storage_options" in key]
    found = values + [part for value in values for part in _TYPED_VALUE.findall(value)]
    return [secret for secret in found if len(secret) >= _SHORTEST and "//" not in secret]


def find_credential_keys(values: Any, key: str = "") -> Iterator[str]:
    """Yield the keys of an unresolved config that hold a literal credential, not an interpolation."""
    if isinstance(values, dict):
        for name, value in values.items():
            yield from find_credential_keys(value, f"{key}.{name}" if key else name)
    elif any(
        redact(text) != text or _SECRET_NAME.search(key.partition("storage_options")[2])
        for text in _texts(values)
        if "${" not in text
    ):
        yield key


def _clean(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clean(item) for key, item in value.items() if key != "storage_options"}
    if isinstance(value, tuple):
        return [_clean(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
