"""Recognising files that accompany a corpus but are not part of it, such as READMEs and checksums."""

import posixpath
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ..sources import UNFINISHED_COPY, detect_format, strip_compression

_DESCRIPTION = "they describe the corpus"
# Each pattern must match the whole name, so that license_plates.txt and readme.jsonl are still read.
_COMPANIONS = {
    _DESCRIPTION: re.compile(
        r"""(?i:(0*readme|licen[cs]e)([._-]([a-z]{2}|mit|apache|bsd|gpl|cc[-.\dbyncsad]*))?(\.(txt|text|md|rst|html?|pdf))?)
          | (AUTHORS|CHANGELOG|CHANGES|CITATION|CODE_OF_CONDUCT|CONTRIBUTING|CONTRIBUTORS|COPYING|COPYRIGHT|NOTICE
            |SECURITY|([A-Z]+[_-])*(LICEN[CS]E|README)([_-][A-Z]+)*)(\.(txt|md|rst|cff|bib))?
        """,
        re.VERBOSE,
    ),
    "they are checksums": re.compile(
        r"(?i)((md5|sha\d+)(sums?)?|checksums?)(\.txt)?|.+\.(md5|sha\d+|crc|sfv|sig)(sum)?"
    ),
    "they are images or sound": re.compile(r"(?i).+\.(png|jpe?g|gif|svg|webp|bmp|tiff?|ico|wav|flac|mp3|mp4|ogg)"),
    UNFINISHED_COPY: re.compile(r"(?i).+\.(part|partial|filepart|tmp|temp|crdownload|_copying_)|~\$.+"),
}
_BACKUP = re.compile(r"(~|\.bak|\.orig)$")
_TREEBANK_REPORTS = ("stats.xml", "eval.log")  # in each folder of a Universal Dependencies release


def find_companions(paths: Collection[str], pattern: str = "") -> dict[str, str]:
    """Return the paths that are not part of the corpus, each with the reason.

    If the glob `pattern` explicitly asks for one kind of file, as `*/README.md` does, that kind is not excluded.
    """
    asked = {_classify(pattern.replace("*", filler)) for filler in ("", "x")}
    reasons = {path: _classify(path) for path in paths}
    found = {path: reason for path, reason in reasons.items() if reason and reason not in asked}
    found |= {path: "they are backups" for path in paths if _BACKUP.search(path) and _BACKUP.sub("", path) in paths}
    treebanks = {posixpath.dirname(path) for path in paths if detect_format(path) == "conllu"}
    reports = (f"{folder}/{name}" for folder in treebanks for name in _TREEBANK_REPORTS)
    found |= {path: _DESCRIPTION for path in reports if path in paths}
    for path in _find_corpus_of_readmes(paths, found):
        del found[path]
    return found


def _classify(path: str) -> str | None:
    """Return the reason why a file of this name is a companion, or None."""
    name = posixpath.basename(strip_compression(path))
    return next((reason for reason, pattern in _COMPANIONS.items() if pattern.fullmatch(name)), None)


def _find_corpus_of_readmes(paths: Collection[str], companions: dict[str, str]) -> list[str]:
    """Find READMEs and licences that are themselves the corpus.

    That is so if they are the majority of the files, and are in several folders that contain no other corpus file.
    """
    descriptions = [path for path, reason in companions.items() if reason == _DESCRIPTION]
    other_files = len(paths) - len(companions)
    if len(descriptions) <= other_files:
        return []
    used = {folder for path in paths if path not in companions for folder in PurePosixPath(path).parents}
    alone = [path for path in descriptions if PurePosixPath(path).parent not in used]
    is_corpus = len(alone) > other_files and len(set(map(posixpath.dirname, alone))) > 1
    return alone if is_corpus else []
