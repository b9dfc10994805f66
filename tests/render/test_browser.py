"""The page in headless Chromium. Each test also fails on a console message, and on a request for anything else."""

import pytest

import tidlcheck
from support import browser as chromium
from support.reports import HOSTILE, SEGMENTER, pooled
from support.verifying import classifier, with_weights_changed
from tidlcheck.errors import plain

pytest.importorskip("selenium")
pytestmark = pytest.mark.skipif(not (chromium.CHROMIUM and chromium.DRIVER), reason="needs chromium and chromedriver")
ENTER = "\ue007"


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as started:
        yield started


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, html):
        self.path.write_text(html)
        self.browser.get(self.path.as_uri())

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def count(self, selector):
        return self.browser.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    def chosen(self):
        """The name in the details, once its box is known to be in sight."""
        assert self.browser.execute_script("""
            const box = document.querySelector(".box.chosen rect"), { x, y, width } = box.getBoundingClientRect();
            return document.elementFromPoint(x + width / 2, y + 4).closest(".box") === box.parentNode""")
        return self.one("#details code").text


@pytest.fixture
def page(browser, tmp_path):
    browser.get("about:blank")
    chromium.requests(browser)
    yield (opened := Page(browser, tmp_path / "page.html"))
    assert browser.get_log("browser") == []
    assert chromium.requests(browser) == [opened.path.as_uri()]


@pytest.fixture(scope="module")
def large():
    return tidlcheck.html_report(pooled("first", "second", "third", blocks=125).model(), config=False)


def test_the_verdict_comes_first_and_a_finding_leads_to_its_nodes(page, large):
    page.open(large)
    assert page.one("body").text.startswith("partial: right, with nodes on the CPU")
    assert page.chosen() == "first"
    page.one("#findings .card b").click()
    assert page.chosen() == "second"
    details = page.one("#details").text
    assert all(words in details for words in ("on the CPU", "float32 [1,4,16,16]", "[5, 5]", "max-pool-chain"))
    assert page.count(".box.chosen.marked.cpu") == 1


def test_two_thousand_nodes_fold_and_unfold(page, large):
    page.open(large)

    def rows():
        return float(page.one("#drawing").get_dom_attribute("height")) / 60

    folded = rows()
    assert folded < 50
    page.one(".run").click()
    assert 400 < rows() < 600
    page.one(".refold").click()
    assert rows() == folded
    page.one("#unfold").click()
    assert rows() > 1900 and page.count(".box") < 150 and not page.count("#box2004")
    page.browser.execute_script("document.getElementById('canvas').scrollTop = 1e9")
    page.browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
    assert page.one("#box2004 .op").text.startswith("output")
    page.one("#fold").click()
    assert rows() == folded


def test_search_reaches_into_a_folded_run_at_any_zoom(page, large):
    page.open(large)
    page.one("#smaller").click()
    page.one("#search").send_keys("tanh_180")
    assert page.one("#matches").text == "3 found"
    page.one("#search").send_keys(ENTER, ENTER)
    assert (page.one("#matches").text, page.chosen()) == ("2 of 3", "Tanh_1804") and page.count(".found") == 3


def test_before_and_after(page):
    page.open(tidlcheck.html_report(SEGMENTER, tidlcheck.fix(SEGMENTER, config=False), config=False))
    assert page.one("h1").text.startswith("accelerated") and not page.count(".marked")
    page.one("#tabs button").click()
    assert page.one("h1").text.startswith("fails") and page.count(".marked.error")


def test_a_comparison_opens_at_the_first_divergence(page):
    model = classifier()
    page.open(tidlcheck.html_comparison(tidlcheck.verify(model, with_weights_changed(model, "conv1")), model))
    assert page.one("h1").text == "mismatch: the output differs" and page.chosen() == "conv1"
    assert page.count(".box.faulty") == 1 and page.count(".box.affected") and page.count(".box.agrees")


def test_an_unreadable_model(page, tmp_path):
    page.open(tidlcheck.html_report(tmp_path / "absent.onnx", config=False))
    assert page.one("h1").text.startswith("unreadable: cannot read the file")


def test_names_stay_text(page):
    page.open(tidlcheck.html_report(pooled(*HOSTILE).model(), config=False))
    for name in HOSTILE:
        page.one("#search").clear()
        page.one("#search").send_keys(plain(name), ENTER)
        assert page.chosen() == plain(name)
    assert (page.count("img"), page.count("script")) == (0, 2)
