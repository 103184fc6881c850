"""Follows the advice of a refusal, as a user who pastes it into a shell would."""

import shlex

import pytest

from wordtable import WordtableError


def read_advice(error):
    """Return the arguments of each suggestion, taken from the message that the user sees."""
    lines = str(error).splitlines()[-len(error.suggestions) :] if error.suggestions else []
    pairs = zip(lines, error.suggestions, strict=True)
    return [shlex.split(line.removeprefix(f"{one.purpose}, set ").removesuffix(".")) for line, one in pairs]


def follow_advice(run, *arguments):
    """Run a command that must be refused, and then again with each suggestion added.

    `run` takes the command's arguments and returns what the test compares, such as the words. The result maps the
    names of each suggestion's keys, joined by spaces, to that outcome. Compare it whole, so that a new suggestion
    fails the test until its outcome has been checked. Suggestions for the same keys give a list of outcomes.
    """
    with pytest.raises(WordtableError) as refused:
        run(*arguments)
    outcomes = {}
    for suggestion, added in zip(refused.value.suggestions, read_advice(refused.value), strict=True):
        outcomes.setdefault(" ".join(suggestion.keys), []).append(run(*arguments, *added))
    return {keys: found[0] if len(found) == 1 else found for keys, found in outcomes.items()}
