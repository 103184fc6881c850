"""A file with a word or phrase on each line."""

import io

from ..errors import WordtableError, cause
from ..storage.locations import locate
from .formats.lines import choose_encoding


def read_lines(key: str, url: str) -> list[str]:
    """Read the lines of a small file, without their line ends. Error messages name the setting `key`."""
    fs, path = locate(key, url)
    try:
        content = fs.cat_file(path)
        text = io.StringIO(content.decode(choose_encoding(content)).removeprefix("\ufeff"), newline=None)
        return [line.removesuffix("\n") for line in text]
    except UnicodeError:
        raise WordtableError(f"{key}={url} is not UTF-8 text. Save it as UTF-8.") from None
    except FileNotFoundError:
        raise WordtableError(f"{key}={url} does not exist. This key takes the name of a file.") from None
    except OSError as error:
        raise WordtableError(f"{key}={url} cannot be read: {cause(error)}.") from None


def read_word_list(key: str, url: str) -> list[str]:
    """Return the distinct, non-empty lines of a file in order, stripped of surrounding whitespace."""
    stripped = [line.strip() for line in read_lines(key, url)]
    words = list(dict.fromkeys(word for word in stripped if word))
    if not words:
        raise WordtableError(f"{key}={url} is empty. Write one word on each line.")
    return words
