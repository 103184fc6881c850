"""Failures that the user can mend."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

UNFINISHED = 75  # EX_TEMPFAIL: the exit status that tells a scheduler to run the same command again


class Suggestion(NamedTuple):
    """Keys that get past an error when they are added to the command. Tests follow them and check the result."""

    purpose: str  # the start of a sentence, such as "To read it as CoNLL" or "If the quotes are plain text"
    keys: Mapping[str, Any]  # dotted keys with plain values

    def list_arguments(self) -> list[str]:
        """Write the keys as the command takes them."""
        return [f"{key}={_write_value(value)}" for key, value in self.keys.items()]

    def __str__(self) -> str:
        return f"{self.purpose}, set {shlex.join(self.list_arguments())}."


class WordtableError(Exception):
    """A failure that the user can mend. The message gives the cause, and then a line for each suggestion."""

    def __init__(self, *arguments: Any, suggestions: Iterable[Suggestion] = ()) -> None:
        super().__init__(*arguments)
        self.suggestions = tuple(suggestions)

    def describe(self, quotes_corpus: bool = True) -> str:
        """Give the cause. Without `quotes_corpus`, leave out any text from the corpus, as a stored log must."""
        return super().__str__()

    def write_message(self, quotes_corpus: bool = True) -> str:
        return "\n".join([self.describe(quotes_corpus), *map(str, self.suggestions)])

    def __str__(self) -> str:
        return self.write_message()


class TemporaryError(WordtableError):
    """A failure that the same command may get past once its cause is gone, such as a full disk or a silent server."""


class TryLater(TemporaryError):
    """A failure that passes by itself, such as a hub that is down. It ends the command with the status `UNFINISHED`."""


def cause(error: BaseException) -> str:
    """Shorten a library's error message to one line that fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def _write_value(value: Any, is_item: bool = False) -> str:
    """Write a value in the grammar of Hydra's overrides, as far as settings/overrides.py does not add quotes itself."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}:{_write_value(item, True)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_write_value(item, True) for item in value) + "]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    text = str(value)
    is_ambiguous = text in ("", "null") or re.search(r"""[][,{}'"]|^\s|\s$""" if is_item else r"""^["'[]""", text)
    return '"' + text.replace('"', r"\"") + '"' if is_ambiguous else text
