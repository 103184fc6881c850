import pytest
from scipy.stats import chi2_contingency

from wordtable.comparison.keywords import compute_log_likelihood, find_keywords
from wordtable.table.contexts import InContext


def repeat(text, times=10):
    return [InContext(*text.split("|"))] * times


@pytest.mark.parametrize(("count", "size", "other_count", "other_size"), [(9, 20, 3, 70), (5, 5, 0, 100)])
def test_the_score_is_the_g_test(count, size, other_count, other_size):
    cells = [[count, size - count], [other_count, other_size - other_count]]
    right = chi2_contingency(cells, correction=False, lambda_="log-likelihood").statistic
    assert compute_log_likelihood(count, size, other_count, other_size) == pytest.approx(right)


def test_shared_words_numbers_marks_and_the_key_are_no_keywords():
    river = repeat("The river |bank| , 1990 Bank") + repeat("The muddy River |bank|", 5)
    money = repeat("the |bank| lends") + repeat("the |bank| fails fails fails fails fails fails lends", 1)
    assert find_keywords([river, money]) == [["river", "muddy"], ["lends"]]


def test_text_without_spaces_is_divided_into_words():
    assert find_keywords([repeat("我们|打|电话"), repeat("我们|打|篮球")]) == [["电话"], ["篮球"]]


def test_no_contrast_gives_no_keywords():
    assert find_keywords([repeat("river |bank|")]) == [[]]
    assert find_keywords([repeat("|bank|"), repeat("|bank|")]) == [[], []]
    assert find_keywords(
        [repeat("a |bank|", 6) + repeat("|bank|", 4), repeat("a |bank|", 5) + repeat("|bank|", 5)]
    ) == [[], []]
