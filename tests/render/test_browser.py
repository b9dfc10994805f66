"""The page in headless Chromium. Each test also fails on a console message, and on a request for anything else."""

import pytest

import tidlcheck
from support import browser as chromium
from support.reports import HOSTILE, SEGMENTER, pooled
from support.simulating import joined_head, simulate, uneven_depthwise
from support.verifying import classifier, with_weights_changed
from tidlcheck.api.pages import view_of_gain
from tidlcheck.errors import plain
from tidlcheck.formats import read_model
from tidlcheck.render.html.charts import Reading, before_and_after
from tidlcheck.render.html.document import render_document
from tidlcheck.render.html.view import View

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


def chart_is_in_view(page):
    return page.browser.execute_script("""
        const chart = document.querySelector("#chart svg").getBoundingClientRect();
        const points = [...document.querySelectorAll("#chart .point")];
        const inside = ({ left, right, top, bottom }) =>
            left >= chart.left && right <= chart.right && top >= chart.top && bottom <= chart.bottom;
        return chart.bottom < innerHeight && chart.width > 500 && document.getElementById("canvas").clientHeight > 150
            && points.every((point) => inside(point.getBoundingClientRect()))""")


@pytest.fixture
def laptop(page):
    size = {"width": 1366, "height": 650, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    yield page
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_simulation_opens_with_its_chart_and_at_the_worst_layer(laptop):
    model = uneven_depthwise()
    laptop.open(tidlcheck.html_simulation(simulate(model), model))
    assert laptop.one("h1").text.startswith("unusable") and chart_is_in_view(laptop)
    assert laptop.chosen() == "uneven" and "uneven-weights" in laptop.one("#details").text
    points = laptop.browser.find_elements("css selector", "#chart .line .point")
    heights = [float(point.get_dom_attribute("cy")) for point in points]
    assert len(points) == 4 and heights[-1] < heights[0]
    points[1].click()
    assert laptop.chosen() == "stem" and laptop.count("#chart .chosen") == 2


def test_the_graph_shows_16_bit_layers_and_names_stay_text(page):
    model = joined_head(HOSTILE[0])
    page.open(tidlcheck.html_simulation(simulate(model, outputs_16bit=["t0"]), model))
    assert 0 < page.count(".box.wide") < page.count(".box") and "16 bits" in page.one("#legend").text
    assert page.chosen() == plain(HOSTILE[0]) and (page.count("img"), page.count("script")) == (0, 2)


def test_a_comparison_has_the_chart_too(laptop):
    model = classifier()
    laptop.open(tidlcheck.html_comparison(tidlcheck.verify(model, with_weights_changed(model, "conv1")), model))
    assert chart_is_in_view(laptop) and laptop.count("#chart .point.marked.chosen") == 1
    laptop.one("#chart .point:nth-last-child(2)").click()
    assert laptop.chosen() == "head"


def test_a_chart_takes_a_before_and_an_after(laptop):
    before = [Reading("a", depth, 30.0 - 10 * depth, "a") for depth in range(4)]
    after = [Reading("a", depth, 200.0, "a") for depth in range(4)]
    chart = before_and_after(before, after, {}, limit=20)
    laptop.open(render_document([View(tab="", title="", verdict="usable", headline="", chart=chart)]))
    assert (
        chart_is_in_view(laptop) and laptop.count("#chart .before .point") == laptop.count("#chart .line .point") == 4
    )
    assert "exact" in laptop.one("#chart").text


def test_the_points_of_both_series_lead_to_the_changed_model(laptop):
    model = uneven_depthwise()
    graph = read_model(model)
    laptop.open(render_document([view_of_gain(simulate(model), graph, simulate(model, bits=16), graph)]))
    assert laptop.one("h1").text.startswith("usable") and chart_is_in_view(laptop)
    laptop.one("#chart .before .point:last-child").click()
    assert laptop.chosen() == "head"
