from html.parser import HTMLParser

import pytest

from wordtable.tokenizer_tools.whole_words.summary import share

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x.png onerror=alert(1)>',
    "</td></table><h1>",
    "&lt;b&gt;",
    "<!--",
    "</svg><style>*{display:none}",
]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.source = (folder / "report.html").read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text] if text.strip() else []

    def names(self):
        return {(tag, name) for tag, attributes in self.tags for name in [None, *attributes]}

    def after(self, text, count):
        start = self.texts.index(text) + 1
        return self.texts[start : start + count]


def test_words_pieces_and_the_name_stay_text(shop):
    source = shop.folder / "<b>&amp;.txt"
    source.write_text("[UNK]\n<\n>\n&\ncat\n##s\n")
    page = Page(shop.make("audit", f"audit.words={shop.lines(MARKUP)}", path=source))
    harmless = Page(shop.make("audit", "audit.ask=[cats,dog]", path=shop.lines(["[UNK]", "cat", "##s"])))
    assert set(MARKUP) | {source.name, "<", "&"} <= set(page.texts)
    assert page.names() == harmless.names()


def test_the_page_asks_for_nothing_outside(shop):
    page = Page(shop.make("audit", "audit.ask=[cats,dog]", path=shop.lines(["[UNK]", "cat", "##s"])))
    assert not {tag for tag, _ in page.names()} & {"script", "link", "img", "iframe", "object"}
    assert not {name for _, name in page.names()} & {"src", "href"}
    assert not any(text in page.source for text in ("url(", "@import", "http:", "https:"))


def test_figures_plot_and_pieces(shop):
    corpus = shop.lines(["cat " * 5 + "cats " * 4 + "dog"])
    page = Page(shop.make("audit", f"corpus.path={corpus}", path=shop.lines(["[UNK]", "cat", "##s"])))
    assert page.after("Pieces per word", 8) == ["1.40", "1.33", "Whole", "50.0%", "33.3%", "Unknown", "10.0%", "33.3%"]
    assert {"unknown: 100.0% of 1", "whole: 50.0% of 2", "split: 50.0% of 2"} <= set(page.texts)
    assert page.after("split: 50.0% of 2", 2) == ["1.50", "4–7"]
    *cells, reason, next_word = page.after("cats", 5)
    assert (cells, next_word) == (["4", "cat", "##s"], "dog")
    assert reason.startswith("too rare to be learned: the corpus has it 4 times")
    classes = [attributes["class"] for tag, attributes in page.tags if tag == "span"]
    assert classes == ["piece", "piece", "piece unknown"]


def test_listed_words_that_the_corpus_lacks_have_a_band_of_their_own(shop):
    keys = "audit.ask=[cat,cats]", f"corpus.path={shop.lines(['cat'])}"
    page = Page(shop.make("audit", *keys, path=shop.lines(["[UNK]", "cat", "##s"])))
    assert page.after("split: 100.0% of 1", 2) == ["2.00", "0"]


def test_a_page_without_split_words(shop):
    assert "Every word is whole" in Page(shop.make("audit", "audit.ask=[a]", path=shop.lines(["[UNK]", "a"]))).texts


@pytest.mark.parametrize(
    ("part", "shown"), [(0, "0.0%"), (1, "<0.1%"), (5000, "50.0%"), (9999, ">99.9%"), (10_000, "100.0%")]
)
def test_a_share_is_never_rounded_to_none_or_all(part, shown):
    assert share(part, 10_000) == shown
