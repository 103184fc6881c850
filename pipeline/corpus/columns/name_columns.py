"""The columns that a file's name gives to its records: `file`, partitions, and the groups of `corpus.name_pattern`."""

import re
from urllib.parse import unquote

from ...runtime.logs import one_line
from ..documents import BadFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class FromName(str):
    """A value taken from a file's name. Its fixed repr keeps it out of a record's hash, so renaming changes no hash."""

    def __repr__(self) -> str:
        return "<from the name>"


def read_name_columns(name: str, pattern: str | None) -> dict[str, str | None]:
    partitions = [folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder]
    values = {"file": name} | {unquote(key): unquote(value) for key, _, value in partitions}
    if pattern:
        match = re.search(pattern, name)
        if not match:
            raise BadFile(
                f"{one_line(name)}: corpus.name_pattern is not found in this name",
                "Widen the pattern, or leave the file out of corpus.path with a glob.",
            )
        values |= match.groupdict()
    return {key: None if value in (None, _NULL_PARTITION) else FromName(value) for key, value in values.items()}
