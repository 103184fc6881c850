import datetime
import random

import pytest

from wordtable.comparison.order import sort_naturally

ORDERED = [
    "Jan|Feb|Mar|Apr|May|Dec",
    "january|MARCH|Sept.|Oct",
    "Mon|Tues|Wednesday|Thurs|Sun",
    "2024-9|2024-12|2025-1",
    "2024-9-3|2024-9-12|2024-10-1",
    "2024-01-05T09:30|2024-01-05T10:00|2024-02-01T08:00",
    "2024-W9|2024-W10|2025-W1",
    "9/2023|12/2023|1/2024",
    "Q3 2023|Q4 2023|Q1 2024",
    "2023Q4|2024Q1|2024Q2",
    "Nov 2023|Jan 2024|Feb 2024",
    "30th Nov 2023|1st Jan 2024|2nd Jan 2024",
    "Jan 9|Jan 10|Feb 1",
    "Wed, 3 Jan 2024|Mon, 8 Jan 2024|Thu, 1 Feb 2024",
    "25/1/2024|3/2/2024|1/3/2024",
    "1/25/2024|2/3/2024|3/1/2024",
    "Q1|Q2|Q4",
    "week 9|Week 10|week 11",
    "990s|1810s|1960s",
    "1810-1860|1860-1960|1960-2010",
    "5-17|18-25|26-40",
    "9:30|10:00|10:15",
    "-10|-2|0.25|0.5|9|1e3",
    "9007199254740992|9007199254740993",
]
UNORDERED = [
    "news|fiction|law",
    "low|medium|high",
    "Jan|Feb|total",
    "1|2|nan",
    "1|01|2",
    "1/2/2024|2/1/2024|3/1/2024",  # day or month first
    "Q4 22|Q1 23|Q2 23",
    "2024.1|2024.9|2024.12",  # fractions or months
    "v1.9|v1.10|v1.11",
]


@pytest.mark.parametrize("labels", ORDERED)
def test_labels_come_in_their_natural_order(labels):
    assert sort_naturally(set(labels.split("|"))) == labels.split("|")


@pytest.mark.parametrize("labels", UNORDERED)
def test_labels_with_no_order_or_several_have_none(labels):
    assert sort_naturally(set(labels.split("|"))) is None


@pytest.mark.parametrize(
    "form", ["{y}-{m}-{d}", "{d}.{m}.{y}", "{m}/{d}/{y}", "{name} {d}, {y}", "{d} {name} {y}", None]
)
def test_random_dates_are_never_put_in_a_wrong_order(form):
    draw = random.Random(0)
    found = 0
    for _ in range(200):
        dates = [datetime.date.fromordinal(day) for day in sorted(draw.sample(range(738000, 738600), 4))]
        labels = [form.format(y=d.year, m=d.month, d=d.day, name=f"{d:%b}") if form else d for d in dates]
        order = sort_naturally(set(labels))
        assert order in (labels, None)
        found += order is not None
    assert found > 190
