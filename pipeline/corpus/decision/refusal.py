"""Combining all the problems of a corpus into one error, with only the suggestions that solve all of them."""

from collections.abc import Mapping, Sequence
from itertools import product

from ...errors import Suggestion, WordtableError
from ...runtime.logs import pluralize
from ...settings.schema import KEYS
from ..documents import BadFile, CorpusError, suggest
from ..listing.patterns import write_corpus_path
from ..reader import Corpus
from ..sources import Source
from .format_detection import is_project_file

_MAX_SHOWN = 30


class CorpusRefused(WordtableError):
    """An error that lists several others, which are its arguments."""

    def describe(self, quotes_corpus: bool = True) -> str:
        described = [error.describe(quotes_corpus).partition("\n") for error in self.args[:_MAX_SHOWN]]
        more = [f"There are {len(self.args) - _MAX_SHOWN:,} more."] if len(self.args) > _MAX_SHOWN else []
        advice = dict.fromkeys(advice for _, _, advice in described if advice)
        return "\n".join([*(problem for problem, _, _ in described), *more, *advice])


def explain_problems(
    corpus: Corpus, problems: Mapping[str, CorpusError], split_problem: WordtableError | None, is_new: bool
) -> CorpusRefused:
    """Combine the files' `problems` and `split_problem` into one error. Only a new table may change how it is read."""
    errors: list[WordtableError] = list(problems.values())
    good_files = [source for source in corpus.sources if source.name not in problems]
    suggestions = _find_common_suggestions(errors, good_files) if is_new else []
    if errors and good_files:
        suggestions += _suggest_leaving_out(corpus, errors, good_files, is_new)
    if errors and (most := corpus.settings.max_bad_files) and len(errors) > most:
        errors.append(WordtableError(f"That is more than corpus.max_bad_files={most}."))
    if split_problem:
        errors.insert(0, split_problem)
        both = [_combine(*pair) for pair in product(suggestions, split_problem.suggestions)]
        suggestions = list(filter(None, both) if problems else split_problem.suggestions)
    return CorpusRefused(*errors, suggestions=suggestions)


def _combine(first: Suggestion, second: Suggestion) -> Suggestion | None:
    if "corpus.path" in second.keys:  # that path would still include the bad files
        return None
    purpose = f"{first.purpose}, and {second.purpose[0].lower()}{second.purpose[1:]}"
    return Suggestion(purpose, {**first.keys, **second.keys})


def _find_common_suggestions(errors: Sequence[WordtableError], good_files: Sequence[Source]) -> list[Suggestion]:
    """Return the suggestions that every error makes and that affect no good file, since a key applies to all files."""
    formats = {source.format for source in good_files}

    def is_harmless(key: str, value: object) -> bool:
        return formats <= {value} if key == "corpus.format" else formats.isdisjoint(KEYS[key].formats)

    return [
        suggestion
        for suggestion in (errors[0].suggestions if errors else ())
        if all(suggestion.keys in [other.keys for other in error.suggestions] for error in errors)
        and all(is_harmless(key, value) for key, value in suggestion.keys.items())
    ]


def _suggest_leaving_out(
    corpus: Corpus, errors: Sequence[WordtableError], good_files: Sequence[Source], is_new: bool
) -> list[Suggestion]:
    """Suggest a glob for the good data files, and corpus.max_bad_files if that selects the same files."""
    data = good_files
    # In a code repository, text files are documentation.
    if is_new and any(is_project_file(source.name) for source in corpus.unknown):
        data = [source for source in good_files if source.format != "text"] or good_files
    suggestions = []
    if is_new and (globs := write_corpus_path(data, [*corpus.sources, *corpus.unknown], corpus.settings)):
        purpose = f"To read only the rest of the data, which is {pluralize(len(data), 'file')}"
        suggestions.append(suggest(purpose, path=globs))
    if len(data) == len(good_files) and all(isinstance(error, BadFile) for error in errors):
        suggestions.append(suggest(f"To skip {pluralize(len(errors), 'file')}", max_bad_files=len(errors)))
    return suggestions
