"""The page in headless Chromium at 1366x650. Each test also fails on a console message, and on any other request."""

import onnx
import pytest

import tidlcheck
from support import browser as chromium
from support.detectors import yolov8
from support.models import Net
from support.reports import CLEAN, HOSTILE, SEGMENTER, pooled, run, saved
from support.simulating import frames, joined_head, simulate, uneven_depthwise
from support.verifying import classifier, with_inner_names_changed, with_weights_changed
from tidlcheck.errors import plain
from tidlcheck.fixes.driver.batch import Batch
from tidlcheck.fixes.rewrite import Declined

pytest.importorskip("selenium")
pytestmark = pytest.mark.skipif(not (chromium.CHROMIUM and chromium.DRIVER), reason="needs chromium and chromedriver")
TAB, ENTER, ESCAPE, END, LEFT, RIGHT, DOWN = "\ue004", "\ue007", "\ue00c", "\ue010", "\ue012", "\ue014", "\ue015"


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    browser.get("about:blank")
    chromium.requests(browser)
    opened = chromium.Page(browser, tmp_path / "page.html")
    opened.resize(1366)
    opened.set_scheme("light")
    yield opened
    assert browser.get_log("browser") == []
    assert set(chromium.requests(browser)) == {opened.path.as_uri()}


def lint_page(net):
    return tidlcheck.html_report(net.model(), config=False)


@pytest.fixture(scope="module")
def large():
    return lint_page(pooled("first", "second", "third", blocks=125))


@pytest.fixture(scope="module")
def segmenter():
    return tidlcheck.html_report(SEGMENTER, config=False)


def many_cuts():
    """16 subgraphs, with two cuts of one node between each and the next."""
    net = Net()
    x = net.conv(net.input(1, 4, 16, 16), 4, 4, 1)
    for _ in range(15):
        pools = [net("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4) for _ in range(2)]
        x = net.conv(net("Add", *pools), 4, 4, 1)
    return net


# Findings and the graph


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
        return float(page.one("#drawing").get_dom_attribute("height")) / 63

    folded = rows()
    assert folded < 50
    page.one(".run").click()
    assert 400 < rows() < 600
    page.one(".refold").click()
    assert rows() == folded
    page.one("#unfold").click()
    assert rows() > 1900 and page.count(".box") < 150
    page.one("#canvas").send_keys(END)
    assert page.chosen() == "t2002" and page.count(".box") < 150
    page.one("#fold").click()
    assert rows() == folded


def test_every_cut_is_listed_and_leads_to_its_node(page):
    page.open(lint_page(many_cuts()))
    page.one("#contents button", "Cuts 30").click()
    assert page.count("#findings .card.cut") == 30 and page.is_in_sight("#findings .card.cut")
    page.one("#findings .card.cut:last-child .label").click()
    assert page.chosen() == "MaxPool_58"
    page.one("#findings .card.note .label").click()
    assert page.chosen() == "MaxPool_58" and "most to gain" in page.one("#details .card").text
    # A list of links says how many it leaves out.
    page.one("#findings .more", "27 more").click()
    assert page.count("#findings .card.fallback .links button") == 30


def test_a_finding_on_an_input_leads_to_the_input(page):
    net = Net()
    net.conv(net.input("batch", 3, 8, 8, name="image"), 3, 4, name="stem")
    page.open(lint_page(net))
    page.search("stem")
    page.one("#findings .card b", "dynamic-input").click()
    assert page.chosen() == "image" and page.count(".box.border.marked.chosen") == 1
    assert "dynamic-input" in page.one("#details .card").text


def test_a_finding_on_no_node_leads_to_what_it_names_or_shows_itself(page):
    net = Net(opset=21, ir_version=9)
    net.conv(net.conv(net.input(1, 3, 8, 8), 3, 4, name="stem"), 4, 4)
    page.open(tidlcheck.html_report(net.model(shapes=False), config=False, release="9.2"))
    page.one("#findings .card b", "shapes-not-stored").click()
    assert page.chosen() == "stem" and "shapes-not-stored" in page.one("#details .card").text
    page.one("#findings .card:not(:has(.links)) b").click()
    assert "This is about no single node." in page.one("#details").text and not page.count(".box.chosen")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_sixteen_subgraphs_differ_in_colour_and_in_their_tags(page, scheme):
    page.set_scheme(scheme)
    page.open(lint_page(many_cuts()))
    assert page.texts("#legend .swatch") == ["CPU", *(f"S{number}" for number in range(16))]
    colours = page.run("""
        const pixel = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
        return [...document.querySelectorAll("#legend .swatch b")].map((tag) => {
            pixel.fillStyle = getComputedStyle(tag).backgroundColor;
            pixel.fillRect(0, 0, 1, 1);
            return [...pixel.getImageData(0, 0, 1, 1).data];
        })""")

    def distance(colour, other):
        return sum(abs(a - b) for a, b in zip(colour, other, strict=True))

    cpu, *subgraphs = colours
    assert min(distance(colour, other) for at, colour in enumerate(colours) for other in colours[:at]) > 20
    assert min(map(distance, subgraphs, subgraphs[1:])) > 60 and min(distance(cpu, one) for one in subgraphs) > 40
    page.one("#legend button", "S12").click()
    assert page.texts(".box.chosen .tag") == ["S12"]


@pytest.mark.parametrize("width", [1366, 768])
def test_long_names_stay_inside_their_boxes_and_panes(page, width):
    page.resize(width)
    names = ["W" * 200, "/backbone/stage" * 12 + "/MaxPool", "\N{CJK UNIFIED IDEOGRAPH-7D75}" * 40]
    page.open(lint_page(pooled(*names, blocks=3)))
    for name in names:
        page.search(name[-30:])
        assert page.chosen() == name
        spilling = page.run("""
            const spills = (text) => {
                const inner = text.getBoundingClientRect();
                const outer = text.parentNode.querySelector(".frame").getBoundingClientRect();
                return inner.left < outer.left || inner.right > outer.right;
            };
            const panes = [...document.querySelectorAll("html, #findings, #details, #verdict, #tools, #legend")];
            return [
                ...[...document.querySelectorAll(".box .op, .box .line")].filter(spills),
                ...panes.filter((pane) => pane.scrollWidth > pane.clientWidth),
            ].map((element) => element.id || element.textContent)""")
        assert spilling == []


def test_an_unreadable_model_says_why_and_has_no_empty_graph(page, tmp_path):
    page.open(tidlcheck.html_report(tmp_path / "absent.onnx", config=False))
    assert page.one("h1").text.startswith("unreadable: cannot read the file")
    assert "could not be read" in page.one("#no-graph").text and page.is_in_sight("#findings .card")
    assert not any(page.one(part).is_displayed() for part in ("#canvas", "#tools", "#legend"))


def test_names_stay_text(page):
    page.open(lint_page(pooled(*HOSTILE)))
    for name in HOSTILE:
        page.search(plain(name))
        assert page.chosen() == plain(name)
    assert (page.count("img"), page.count("script")) == (0, 2)


# Search


def test_search_lands_on_the_whole_name_first_however_it_is_quoted(page, segmenter):
    page.open(segmenter)
    for typed in ("stem.act", "'stem.act'", '"stem.act"', "PRelu 'stem.act'", " STEM.ACT "):
        page.search(typed)
        assert page.chosen() == "stem.act", typed
    page.one("#search").send_keys(ENTER)
    assert page.chosen() == "stem.act.unsqueeze"


def test_search_finds_tensors_placements_codes_and_rewrites(page, segmenter):
    page.open(segmenter)
    expected = {
        "'stem.act.weight'": ("1 of 2", "stem.act.unsqueeze"),
        "cpu": ("1 of 3", "stem.act"),
        "subgraph 1": ("1 of 5", "sample.pad"),
        "W606": ("1 of 1", "stem.pad"),
        "fold-pad": ("1 of 2", "stem.pad"),
    }
    assert {typed: (page.search(typed), page.chosen()) for typed in expected} == expected
    assert page.search("nowhere") == "0 found"


def test_search_reaches_into_a_folded_run_at_any_zoom(page, large):
    page.open(large)
    page.one("#smaller").click()
    page.one("#search").send_keys("tanh_180")
    assert page.one("#matches").text == "3 found"
    page.one("#matches").click()
    page.one("#search").send_keys(ENTER)
    assert (page.one("#matches").text, page.chosen()) == ("2 of 3", "Tanh_1804") and page.count(".found") == 3


# The keyboard, and a narrow window


def test_the_keyboard_alone_reaches_a_finding_its_details_and_the_graph(page):
    page.open(lint_page(many_cuts()))
    stops = []
    for _ in range(20):
        page.press(TAB)
        stops.append(page.run("return document.activeElement.id || document.activeElement.className"))
    # However many cards and nodes there are.
    first_card = next(at for at, stop in enumerate(stops) if stop.startswith("card"))
    assert stops.index("details") - first_card <= 5 and "canvas" in stops

    page.one("#findings .card").send_keys(RIGHT)
    assert page.chosen() == "MaxPool_2"
    page.press(DOWN, DOWN, DOWN, ENTER)
    assert page.has_focus("#details") and page.chosen() == "MaxPool_5"
    page.press(ESCAPE)
    assert page.has_focus(".card.cut.current")
    page.press("/", "Conv_60", ENTER)
    page.one("#canvas").send_keys(DOWN)
    assert page.chosen() == "t60"


@pytest.mark.parametrize("width", [768, 400])
def test_in_a_narrow_window_a_click_shows_its_effect(page, segmenter, width):
    page.resize(width)
    page.open(segmenter)
    page.one("#findings .card b", "pad-merge").click()
    assert page.chosen() == "stem.pad"
    page.one(".box", "stem.conv").click()
    assert page.chosen() == "stem.conv"


# Several models


@pytest.fixture
def several(page, tmp_path, capsys):
    for number in range(9):
        saved(pooled(*"abcdef"), tmp_path / "models" / f"a_network_with_a_long_name_{number}.onnx")
    onnx.save(onnx.load(SEGMENTER), str(tmp_path / "models" / "segmenter.onnx"))
    onnx.save(onnx.load(CLEAN), str(tmp_path / "models" / "clean.onnx"))
    assert run(capsys, "lint", tmp_path / "models", "-o", page.path)[0] == 1
    page.open()
    return page


def test_several_models_open_at_an_overview_whose_rows_lead_to_them(several):
    assert several.one("h1").text == "failed: 1 of 11 models pass"
    rows = several.texts("tbody tr")
    assert len(rows) == 11 and rows[0].startswith("segmenter.onnxfails") and rows[-1].startswith("clean.onnxaccel")
    several.one("tbody tr").send_keys(ENTER)
    assert several.one("h1").text.startswith("fails") and several.has_focus(".card")
    assert several.tab() == "segmenter.onnx" and several.is_in_sight("#tabs [aria-current=true]")
    assert several.is_in_sight("#tabs button")
    several.browser.back()
    assert several.tab() == "overview"


def test_another_model_starts_at_its_top_and_a_reload_keeps_the_place(several):
    several.one("tbody tr", "name_0").click()
    several.run("document.getElementById('findings').scrollTop = 200")
    assert several.run("return document.getElementById('findings').scrollTop") == 200
    several.one("#tabs button", "name_8").click()
    assert several.run("return document.getElementById('findings').scrollTop") == 0
    several.search("d")
    several.browser.execute_async_script("setTimeout(arguments[0], 200)")
    several.browser.refresh()
    assert several.tab().endswith("name_8.onnx") and several.is_in_sight("#tabs [aria-current=true]")
    assert several.chosen() == "d"
    several.press(TAB, RIGHT, ENTER)
    assert several.tab() == "clean.onnx"


# fix


def test_a_dry_run_does_not_call_the_untouched_file_accelerated(page, capsys):
    assert run(capsys, "fix", SEGMENTER, "--dry-run", "--report", page.path)[0] == 0
    page.open()
    assert page.one("h1").text.startswith("would be accelerated")
    assert page.browser.title.endswith("segmenter.onnx, once fixed: would be accelerated - tidlcheck")
    assert all(words in page.one(".alert").text for words in ("nothing was written", "'fails'"))
    assert page.is_in_sight(".alert")


def test_changed_nodes_are_marked_and_each_rewrite_leads_to_them(page, tmp_path, capsys):
    assert run(capsys, "fix", SEGMENTER, "-o", tmp_path / "out.onnx", "--report", page.path)[0] == 0
    page.open()
    assert page.one("h1").text.startswith("accelerated") and page.one("#verdict code").text.endswith("out.onnx")
    assert not page.count(".marked") and not page.count(".alert")
    changed = {"stem.conv", "stem.act", "sample.pool", "join.act", "classifier"}
    assert set(page.texts(".box.changed .line")) == changed
    page.one("#findings .card b", "fold-batch-norm").click()
    assert page.chosen() == "stem.conv" and "fold-batch-norm" in page.one("#details .card").text
    assert page.search("fold-pad") == "1 of 2"

    page.one("#findings .links button", "stem.bn").click()
    assert (page.tab(), page.chosen(), page.texts(".box.chosen text.change")) == ("before", "stem.bn", ["replaced"])
    assert page.one("h1").text.startswith("fails") and page.count(".marked.error")


def test_a_cure_that_was_declined_is_not_offered_again(page, monkeypatch):
    """The pool's rewrite is planned, so `lint` promises it, and it then fails to build."""
    model = pooled("pool").model()
    assert "[fix: max-pool-chain]" in tidlcheck.html_report(model, config=False)

    def decline(*_):
        raise Declined("its result would be too large")

    monkeypatch.setattr(Batch, "build", decline)
    page.open(tidlcheck.html_report(model, tidlcheck.fix(model, config=False), config=False))
    assert (page.tab(), page.chosen()) == ("after", "pool")
    assert "max-pool-chain was not applied: its result would be too large" in page.one("#details .card").text
    page.search("Tanh")
    page.one("#findings .card.declined b").click()
    assert page.chosen() == "pool"
    assert not any(offer in page.path.read_text() for offer in ("[fix", "has an exact cure", "most to gain"))


def test_a_cut_names_its_second_model_and_draws_it(page, tmp_path, capsys):
    onnx.save(yolov8(), str(tmp_path / "yolo.onnx"))
    run(
        capsys,
        "fix",
        tmp_path / "yolo.onnx",
        "-o",
        tmp_path / "out.onnx",
        "--cut-postprocessing",
        "--report",
        page.path,
    )
    page.open()
    tail = str(tmp_path / "out.tail.onnx")
    assert tail in page.texts("#verdict")[0] and tail in page.texts("#findings .card.applied")[0]
    page.one("#findings .links button", "Show the second model").click()
    assert page.tab() == "second model" and page.texts("#verdict code") == [tail] and page.count(".box.cpu")
    page.one("#tabs button", "before").click()
    page.one("#legend button", "cut off").click()
    assert "cut-postprocessing" in page.one("#details").text


# The charts


def chart_is_in_view(page):
    return page.run("""
        const chart = document.querySelector("#chart svg").getBoundingClientRect();
        const points = [...document.querySelectorAll("#chart .point")];
        const inside = ({ left, right, top, bottom }) =>
            left >= chart.left && right <= chart.right && top >= chart.top && bottom <= chart.bottom;
        return chart.bottom < innerHeight && chart.width > 500 && document.getElementById("canvas").clientHeight > 200
            && points.every((point) => inside(point.getBoundingClientRect()))""")


def places(page, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map(one => [one.cx.baseVal.value, one.cy.baseVal.value])"
    )
    return page.run(script, selector)


def test_a_comparison_opens_with_its_chart_at_the_first_divergence(page):
    model = classifier()
    page.open(tidlcheck.html_comparison(tidlcheck.verify(model, with_weights_changed(model, "conv1")), model))
    assert page.one("h1").text == "mismatch: the output differs" and page.chosen() == "conv1"
    assert page.count(".box.faulty") == 1 and page.count(".box.affected") and page.count(".box.agrees")
    assert chart_is_in_view(page) and page.count("#chart .point.marked.chosen") == 1
    assert "exact" in page.one("#chart svg").text
    page.click_at(page.one("#chart .point:nth-last-child(2)"))
    assert page.chosen() == "head" and "'head' passes one on" in page.one(".readout").text
    page.press(LEFT)
    assert page.chosen() == "add2"
    page.one("#tabs button", "layers").click()
    page.one("tbody tr", "act0").click()
    assert page.chosen() == "act0"


def test_two_models_with_other_inner_names_are_not_told_to_give_two_models(page):
    model = classifier()
    other = with_inner_names_changed(with_weights_changed(model, "conv1"))
    page.open(tidlcheck.html_comparison(tidlcheck.verify(model, other), model))
    advice = page.one("#findings").text
    assert "share no inner tensor's name" in advice and "give two models" not in advice


def test_a_simulation_opens_with_its_chart_and_at_the_worst_layer(page):
    model = uneven_depthwise()
    page.open(tidlcheck.html_simulation(simulate(model), model))
    assert page.one("h1").text.startswith("unusable") and chart_is_in_view(page)
    assert page.chosen() == "uneven" and "uneven-weights" in page.one("#details").text
    assert page.texts(".box.faulty .tag") == ["8b"] and "dB" in page.texts(".box.faulty .op")[0]
    heights = [y for _, y in places(page, "#chart .line .point")]
    assert len(heights) == 4 and heights[-1] < heights[0]
    page.click_at(page.one("#chart .line .point:nth-of-type(2)"))
    assert page.chosen() == "stem" and page.count("#chart .chosen") == 2


def test_the_graph_shows_16_bit_layers_and_names_stay_text(page):
    model = joined_head(HOSTILE[0])
    page.open(tidlcheck.html_simulation(simulate(model, outputs_16bit=["t0"]), model))
    assert set(page.texts(".box.wide .tag")) == {"16b"} and "8b" in page.texts(".box .tag")
    assert "16 bits" in page.one("#legend").text and page.chosen() == plain(HOSTILE[0])
    page.one("#tabs button", "layers").click()
    assert plain(HOSTILE[0]) in page.texts("td .name") and (page.count("img"), page.count("script")) == (0, 2)


def test_a_calibrated_fix_charts_before_and_after_and_colours_both_graphs(page):
    model = uneven_depthwise()
    result = tidlcheck.fix(model, calibration=frames(8), calibration_iterations=1, config=False)
    page.open(tidlcheck.html_report(model, result, config=False))
    assert page.one("h1").text.startswith("goal met") and chart_is_in_view(page)
    before, after = places(page, "#chart .before .point"), places(page, "#chart .line .point")
    assert [x for x, _ in before] == [x for x, _ in after] and before[-1][1] < after[-1][1]
    assert page.count(".card.step") > 1 and not page.count(".box.faulty, .box.affected")
    page.click_at(page.one("#chart .before .point:last-child"))
    assert page.chosen() == "head"

    page.one("#tabs button", "accuracy before").click()
    assert page.one("h1").text.startswith("goal missed") and page.count(".box.faulty, .box.affected")
    page.one("#tabs button", "after").click()
    page.one("#findings .card b", "equalize").click()
    assert page.count(".box.chosen.changed") == 1 and "was not simulated" not in page.one("#verdict").text


# profile


def test_a_profile_has_the_costs_of_cpu_nodes_and_cuts_and_leads_to_them(page, capsys):
    assert run(capsys, "profile", SEGMENTER, "-o", page.path)[0] == 0
    page.open()
    cpu_row = page.one("#tables section:nth-child(3) tbody tr")
    assert "Nodes on the CPU 3" in page.one("#tables section:nth-child(3) h2").text
    assert cpu_row.text.split()[:5] == ["classifier", "Conv", "[1,11,16,16]", "30,976", "132"]
    assert page.one("#tables section:nth-child(2) tr", "stem.act").text.split()[-4:] == ["8", "KB", "8", "KB"]
    page.one("#tables section:nth-child(4) th button", "Parameters").click()
    assert page.texts("#tables section:nth-child(4) td .name")[0] == "stem.conv"
    cpu_row.click()
    assert page.chosen() == "classifier" and page.count(".box.chosen.cpu .share") == 1
    assert "30,976 multiply-accumulates" in page.one("#details").text


def test_a_long_table_says_how_many_rows_it_leaves_out(page):
    model = many_cuts().model()
    page.open(tidlcheck.html_profile(tidlcheck.profile(model, config=False), model))
    cuts = "#tables section:nth-child(2)"
    assert page.count(f"{cuts} tbody tr") == 12
    page.one(f"{cuts} .all", "Show the other 18").click()
    assert page.count(f"{cuts} tbody tr") == 30
