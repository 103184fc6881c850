"""SubRip and WebVTT subtitles: a document for each cue, without its times and styling."""

import html
import re
from collections.abc import Iterator

from ..columns.wanted import Columns
from ..documents import Record, Unreadable
from .input_file import InputFile
from .lines import read_blocks

_TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[,.]\d+)?"
TIMING = re.compile(rf"\s*({_TIME}) *--> *({_TIME})")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_STYLING = re.compile(
    rf"(?i)</?(?:[biuscv]|font|lang|ruby|rt)(?:[. ][^<>]*)?>|<{_TIME}>|\{{\\[^{{}}]*\}}|\{{/?[biu]\}}"
)
_VOICE = re.compile(r"<v(?:\.[^ <>]*)? ([^<>]*)>")
_ENTITY = re.compile(r"&#?\w+;")


def read_subtitles(file: InputFile, columns: Columns) -> Iterator[Record]:
    lines = file.open_lines()
    lines.resume()
    for line, block in read_blocks(lines, blank="\n", is_last=_is_blank_between_cues):
        if _NO_CUE.match(block[0]) and not any(map(TIMING.match, block)):
            continue
        try:
            if "".join(block).strip():
                yield columns.make_document(columns.pick(_parse_cue(block)), line)
        except Unreadable as problem:
            yield problem.at(line)


def _is_blank_between_cues(block: list[str]) -> bool:
    """Tell whether a line of spaces ends a cue. Just after the times it does not: YouTube puts one there."""
    return not block[-1].strip() and not (len(block) > 1 and TIMING.match(block[-2]))


def _parse_cue(block: list[str]) -> dict[str, str | None]:
    timings = {place: match for place, row in enumerate(block) if (match := TIMING.match(row))}
    if list(timings) not in ([0], [1]):
        raise Unreadable("it is not one cue, with its times on its first or second line. Check the blank lines")
    [(place, timing)] = timings.items()
    text = "".join(block[place + 1 :])
    voice = _VOICE.search(text)
    return {
        "text": _ENTITY.sub(lambda entity: html.unescape(entity[0]), _STYLING.sub("", text)).strip(),
        "cue": block[0].strip() if place else None,
        "start_time": timing[1],
        "end_time": timing[2],
        "speaker": voice[1] if voice else None,
    }
