"""SubRip and WebVTT subtitles: a document for each cue, without its times and styling."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from xxhash import xxh32_intdigest

from ..columns.wanted import Columns
from ..documents import Records, Unreadable
from .input_file import InputFile
from .lines import Lines, read_blocks
from .markup import unescape

_TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[,.]\d+)?"
TIMING = re.compile(rf"\s*({_TIME})[ \t]*-->[ \t]*({_TIME})")
_NO_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
_STYLING = re.compile(
    r"(?is)<r[tp](?:\.[^<>]*)?>.*?(?:</r[tp]>|(?=</ruby>)|$)"  # ruby text, which is shown above its word
    rf"|</?(?:[biuscv]|font|lang|ruby)(?:[. \t][^<>]*)?>|<{_TIME}>|\{{\\[^{{}}]*\}}|\{{/?[biu]\}}"
)
_VOICE = re.compile(r"<v(?:\.[^ \t<>]*)?[ \t]([^<>]*)>")


def read_subtitles(file: InputFile, columns: Columns) -> Iterator[Records]:
    for line, block in read_cues(file.open_lines()):
        try:
            cue = parse_cue(block)
            if file.reading.is_rolling:
                shown = hash_lines(cue["text"])
                repeated = count_repeated_lines(file.notes.get("shown", []), shown)
                file.notes["shown"] = shown
                cue["text"] = "\n".join(cue["text"].split("\n")[repeated:])
            if cue["text"].strip() or not file.reading.is_rolling:
                yield columns.make_document(columns.pick(cue | {"text": cue["text"].strip()}), line)
        except Unreadable as problem:
            yield problem.at(line)


def read_cues(lines: Lines) -> Iterator[tuple[int, list[str]]]:
    for line, block in read_blocks(lines, blank="\n", is_last=_is_blank_between_cues):
        if "".join(block).strip() and (any(map(TIMING.match, block)) or not _NO_CUE.match(block[0])):
            yield line, block


def hash_lines(text: str) -> list[int]:
    """Hash each line of a cue. The reader's state is stored with the plan, so it must not contain corpus text."""
    return [xxh32_intdigest(ascii(line.split()).encode()) for line in text.rstrip().split("\n")]


def count_repeated_lines(before: Sequence[int], now: Sequence[int]) -> int:
    """Count the first lines of a cue that were the last lines of the cue before it."""
    return next((count for count in range(min(len(before), len(now)), 0, -1) if before[-count:] == now[:count]), 0)


def _is_blank_between_cues(block: list[str]) -> bool:
    """Tell whether a block ends in a whitespace line that ends the cue. YouTube's, right after the times, does not."""
    return not block[-1].strip() and not (len(block) > 1 and TIMING.match(block[-2]))


def parse_cue(block: list[str]) -> dict[str, Any]:
    timings = {place: match for place, row in enumerate(block) if (match := TIMING.match(row))}
    if list(timings) not in ([0], [1]):
        raise Unreadable("it is not one cue, with its times on its first or second line. Check the blank lines")
    [(place, timing)] = timings.items()
    text = "".join(block[place + 1 :])
    voice = _VOICE.search(text)
    return {
        "text": unescape(_STYLING.sub("", text)),
        "cue": block[0].strip() if place else None,
        "start_time": timing[1],
        "end_time": timing[2],
        "speaker": unescape(voice[1]) if voice else None,
    }
