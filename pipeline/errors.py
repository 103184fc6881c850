"""Failures that the user can mend."""

UNFINISHED = 75  # EX_TEMPFAIL: the exit status that tells a scheduler to run the same command again


class WordtableError(Exception):
    """A failure that the user can mend. The message gives the cause and the way out."""


class TemporaryError(WordtableError):
    """A failure that the same command may get past once its cause is gone, such as a full disk or a silent server."""


class TryLater(TemporaryError):
    """A failure that passes by itself, such as a hub that is down. It ends the command with the status `UNFINISHED`."""


def cause(error: BaseException) -> str:
    """Shorten a library's error message to one line that fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
