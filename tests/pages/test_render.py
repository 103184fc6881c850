import base64
import hashlib
import re

import pyarrow as pa

from wordtable.comparison.page import make_page
from wordtable.comparison.ranking import Comparison

MARKUP = '"><img src=x>'


def render(name):
    line = {"key": name, "first": name, "second": "b", "count_first": 1, "count_second": 1}
    ranking = pa.Table.from_pylist([line | {"apd": 0.5, "prototype": 0.5, "p_value": 0.5, "beyond_chance": False}])
    return make_page(Comparison(ranking, [name, "b"], False, 0, 0, []), {}, name, name, False).decode()


def test_the_policy_allows_the_pages_own_script():
    page = render("word")
    (script,) = re.findall(r"<script>(.*?)</script>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert "addEventListener" in script
    assert f"script-src 'sha256-{digest}'" in page


def test_keys_groups_and_column_names_stay_text():
    assert re.findall(r"<\w+", render(MARKUP)) == re.findall(r"<\w+", render("word"))
