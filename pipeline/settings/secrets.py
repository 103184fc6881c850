"""Keeps credentials out of everything that is printed or stored."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from .schema import Settings

# An S3 secret may hold a slash, so the password runs to the @ whatever it holds.
USER_IN_URL = re.compile(r"(?<=://)(?P<user>[^\s/:@]+)(?::(?P<password>[^\s@]*))?@")
_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s'\"]+")


def redact(text: str) -> str:
    return _QUERY.sub(r"\1", USER_IN_URL.sub("", text))


def recorded(settings: Settings) -> dict[str, Any]:
    """The settings as nested plain values that are safe to store."""
    return _cleaned(asdict(settings))


def secrets_in(settings: Settings) -> list[str]:
    """Values to blank in messages, because a library may repeat them outside a URL."""
    options = [section.storage_options for section in (settings.corpus, settings.output, settings.table)]
    found = [text for text in _texts(options) if "://" not in text]
    for text in _texts(asdict(settings)):
        for match in USER_IN_URL.finditer(text):
            found += [form for part in match.groups() if part for form in (part, unquote(part))]
    return [secret for secret in found if len(secret) >= 6]  # blanking a shorter one would garble ordinary words


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items() if key != "storage_options"}
    if isinstance(value, tuple):
        return [_cleaned(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
