"""Each kind of report, in a browser."""

import shutil

import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.reports.builder import Report, Section
from routing.reports.network_map import NetworkMap
from routing.reports.rendering import write_page

HOSTILE = "</script><b>x"
NETWORK = graphs.Network.from_edges(
    ["=1+1", "=1+1", "via"], [HOSTILE, "via", HOSTILE], delay=[1, 2, 2], directed=False
)
OVERFLOWING = "e => e.filter(x => x.scrollWidth > x.clientWidth).length"
OVERLOADED = "#map line[stroke='rgb(156, 39, 176)']"
FAILURE = {"kind": "fail", "link": ["=1+1", HOSTILE], "start": 40, "end": 60}


def make_trace():
    """With an outage, and a pause after round 79."""
    times = pd.date_range("2024-03-01", periods=130, freq="5min", name="time")
    frame = pd.DataFrame({f"=1+1->{HOSTILE}": 1.0, "=1+1->via": 2.0, f"via->{HOSTILE}": 2.0}, times)
    frame.iloc[10:20, 1] = np.inf
    return frame.drop(times[80:110])


ENDS = {"source": "=1+1", "target": HOSTILE}
KINDS = {
    "pair": ENDS,
    "pairs": {"pairs": [("via", "=1+1"), ("=1+1", HOSTILE)], "detect": 2},
    "sweep": ENDS
    | {"losses": "noise:spread=[0,0.2]", "policies": "static,tracker:switch_cost=[0,1]"},
    "trace": ENDS | {"losses": make_trace(), "events": [FAILURE | {"one_way": True}]},
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reports")
    default = {"policies": "static,ftpl", "rounds": 100, "seeds": 2, "events": [FAILURE]}
    for kind, options in KINDS.items():
        comparison = routing.Experiment(NETWORK, **default | options).run()
        assert all(chart.to_dict() for chart in routing.reports.charts(comparison).values())
        routing.reports.write_report(comparison, directory / f"{kind}.html")
    return directory


@pytest.fixture(scope="module")
def browser():
    executables = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (program := next(executables, None)) is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a file, and afterwards checks that it logged nothing and asked for nothing."""
    problems, page = [], browser.new_page(offline=True)
    page.set_default_timeout(15_000)
    page.on("console", problems.append)
    page.on("pageerror", problems.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def opened(file, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(file.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield opened
    page.close()
    assert [str(problem) for problem in problems] == []


def get_tooltip_text(page, selector):
    page.locator(selector).hover(force=True)
    return page.locator("#vg-tooltip-element.visible").inner_text()


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("kind", KINDS)
def test_report_fits_and_its_slider_and_hover_work(reports, visit, kind, width):
    page = visit(reports / f"{kind}.html", width)
    assert page.locator("html, .wide, .chart").evaluate_all(OVERFLOWING) == 0
    assert page.locator("figure").count() == page.locator("figure svg").count() >= 4
    assert page.locator("b").count() == 0
    assert HOSTILE in page.inner_text(".findings")
    assert f"2 hops): =1+1 -> via -> {HOSTILE}" in page.text_content("#map .captions")
    page.fill("#map input[type=range]", "0")
    page.get_by_text(f"1 hop): =1+1 -> {HOSTILE}").first.wait_for()
    assert page.inner_text("#map output") == ("2024-03-01 00:00" if kind == "trace" else "round 0")
    assert "via" in get_tooltip_text(page, "#map .mark-text >> text=via >> nth=-1")
    assert "static" in get_tooltip_text(page, "#latency .mark-rect >> nth=-1 >> path >> nth=50")
    assert page.locator("#undelivered").count() == (kind == "pairs")
    assert page.locator("[id^=sweep], #switches").count() == 3 * (kind == "sweep")


def test_legend_hides_a_policy_and_the_map_zooms(reports, visit):
    page = visit(reports / "pair.html")
    lines = page.locator("#latency .mark-line path, #map .mark-line path")
    assert lines.count() == 6
    page.fill("#map input[type=range]", "3")
    page.click(".legend button[value=static]")
    page.wait_for_selector("body[aria-busy=false]")
    assert lines.count() == 3 and page.input_value("#map input[type=range]") == "3"
    before = lines.last.get_attribute("d")
    page.click("[aria-label='Zoom in']")
    page.wait_for_selector(f"#map path[d='{before}']", state="detached")


def test_pauses_and_outages_are_drawn(reports, visit):
    page = visit(reports / "trace.html")
    assert page.locator("#latency .mark-line path").first.get_attribute("d").count("M") == 2
    down = page.locator("#map line[stroke-dasharray]")
    assert down.count() == 1
    assert "fails" not in down.get_attribute("aria-label")
    page.fill("#map input[type=range]", "8")
    page.wait_for_selector("#map line[aria-label*='=1+1 - via is down']", state="attached")


def test_dark_mode_is_followed_except_in_print(reports, visit):
    page = visit(reports / "pair.html")

    def brightness(selector, property_):
        style = page.locator(selector).first.evaluate(f"e => getComputedStyle(e).{property_}")
        return int(style.removeprefix("rgb(").partition(",")[0])

    for media, dark in ("screen", True), ("print", False):
        page.emulate_media(media=media, color_scheme="dark")
        assert (brightness("body", "backgroundColor") < 50) == dark
        assert (brightness("#latency .role-axis-label text", "fill") > 200) == dark
    assert not page.is_visible("#map input")


def test_map_colours_links_by_the_chosen_series_and_frame(visit, tmp_path):
    drawing, baseline = NetworkMap(NETWORK, ["night", "noon"]), np.full((2, 6), 0.1)
    series = {"calm": baseline, "busy": baseline + np.outer([0, 1], np.eye(6)[2])}
    layers = [*drawing.draw_coloured_edges(series, "load", 1), *drawing.draw_nodes()]
    charts = {"map": drawing.build_chart(layers, "Load", "")}
    report = Report("Loads", "", [], [Section("Links", [], ("map",))], lambda regret: charts)
    write_page(report, tmp_path / "loads.html")
    page = visit(tmp_path / "loads.html")
    page.select_option("#map select", label="busy")
    page.fill("#map input[type=range]", "1")
    assert "=1+1 -> via" in (text := get_tooltip_text(page, OVERLOADED))
    assert "110%" in text


@pytest.fixture(scope="module")
def load_reports(tmp_path_factory):
    """In the series' second matrix, a failure of the direct link puts 150% on the detour."""
    directory, capacity = tmp_path_factory.mktemp("loads"), np.repeat([100.0, 10, 100], 2)
    network = NETWORK.replace(edge_data={**NETWORK.edge_data, "capacity": capacity})
    steady, series = (graphs.Demands([0], [1], volumes) for volumes in ([15], [[5], [15]]))
    study = {"pairs": "demands", "rounds": 100, "events": [FAILURE], "share": [0.5, 1]}
    for kind, results in {
        "load": routing.Experiment(network, demands=steady, **study).run(),
        "failures": routing.rank_failures(network, demands=series),
        "pair": routing.rank_failures(network, rounds=10, **ENDS),
    }.items():
        assert all(chart.to_dict() for chart in routing.reports.charts(results).values())
        routing.reports.write_report(results, directory / f"{kind}.html")
    return directory


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("kind", ["load", "failures", "pair"])
def test_report_of_loads_fits_and_its_controls_work(load_reports, visit, kind, width):
    page = visit(load_reports / f"{kind}.html", width)
    assert page.locator("html, .wide, .chart").evaluate_all(OVERFLOWING) == 0
    assert page.locator("figure").count() == page.locator("figure svg").count() >= 1
    assert page.locator("b").count() == 0
    assert HOSTILE in page.inner_text(".findings")
    if kind == "pair":
        return
    assert "=1+1 -> via" in (text := get_tooltip_text(page, OVERLOADED))
    assert "150%" in text
    assert page.locator("#map line[stroke-dasharray]").count() == 2
    initial_value = page.input_value("#map input[type=range]")
    page.fill("#map input[type=range]", "0")
    page.wait_for_selector(OVERLOADED, state="detached")
    assert page.inner_text("#map output") == "round 0"
    page.fill("#map input[type=range]", initial_value)
    page.wait_for_selector(OVERLOADED, state="attached")
    if kind == "failures":
        page.select_option("#map select", label="nothing down")
        page.wait_for_selector(OVERLOADED, state="detached")
    else:
        assert "balancer" in get_tooltip_text(page, "#moved .mark-rect >> nth=-1 >> path >> nth=50")


def test_zooming_on_a_phone_keeps_a_route_in_view(visit, tmp_path):
    ring = graphs.Network.from_edges(range(24), [*range(1, 24), 0], delay=1, directed=False)
    comparison = routing.Experiment(ring, 0, 11, policies="static", rounds=5, seeds=1).run()
    routing.reports.write_report(comparison, tmp_path / "ring.html")
    page = visit(tmp_path / "ring.html")
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("document.querySelector('#map svg').clientWidth < 380")
    for _ in range(4):
        page.click("[aria-label='Zoom in']")
    count_visible_points = """path => {
        const box = path.ownerSVGElement.getBoundingClientRect(), length = path.getTotalLength();
        return Array.from({ length: 1000 }, (_, step) => path.getPointAtLength(length * step / 999))
            .map(point => point.matrixTransform(path.getScreenCTM()))
            .filter(({ x, y }) => x > box.left && x < box.right && y > box.top && y < box.bottom)
            .length;
    }"""
    assert 0 < page.eval_on_selector("#map .mark-line path", count_visible_points) < 500
