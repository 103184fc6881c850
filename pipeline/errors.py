"""Failures that the user can mend."""

UNFINISHED = 75  # EX_TEMPFAIL: the exit status that tells a scheduler to run the same command again


class WordtableError(Exception):
    """Its message gives the cause and the way out, so the command line shows it without a traceback."""


def cause(error: BaseException) -> str:
    """A library's message, cut to one line that fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
