"""A file with a word or phrase on each line."""

from ..errors import WordtableError, cause
from ..storage.locations import locate


def read_lines(key: str, url: str) -> list[str]:
    """Read the lines of the small UTF-8 file that a key names, without their line ends."""
    fs, path = locate(key, url)
    not_utf8 = f"{key}={url} is not UTF-8 text. Save it as UTF-8."
    try:
        with fs.open(path, "rt", encoding="utf-8-sig") as file:
            lines = [line.removesuffix("\n") for line in file]
    except UnicodeError:
        raise WordtableError(not_utf8) from None
    except FileNotFoundError:
        raise WordtableError(f"{key}={url} does not exist. This key takes the name of a file.") from None
    except OSError as error:
        raise WordtableError(f"{key}={url} cannot be read: {cause(error)}.") from None
    if lines and "\0" in lines[0]:  # UTF-16 without a byte-order mark
        raise WordtableError(not_utf8)
    return lines


def read_word_list(key: str, url: str) -> list[str]:
    """Read each entry once, in the file's order, without the spaces around it."""
    stripped = [line.strip() for line in read_lines(key, url)]
    words = list(dict.fromkeys(word for word in stripped if word))
    if not words:
        raise WordtableError(f"{key}={url} is empty. Write one word on each line.")
    return words
